import { api, apiUrl, owns } from "../api.js";
import { deploy } from "../components/deploy.js";
import { confirm } from "../components/dialog.js";
import { inputLink, JOB_COLUMNS } from "../components/job-summary.js";
import { origin } from "../components/ownership.js";
import * as page from "../components/page.js";
import { playground } from "../components/playground.js";
import { table } from "../components/table.js";
import { element } from "../dom.js";
import { bytes, count, title } from "../format.js";
import { fits, KINDS } from "../forms/draft.js";
import { scores } from "../metrics.js";

function header(version, report) {
  async function remove() {
    const erase = () => api.delete(`/versions/${version.id}`);
    if (await confirm(`Delete ${version.name}?`, "Its weights go. This cannot be undone.", "Delete", erase)) {
      page.go("#/models");
    }
  }
  const actions = [
    owns(version) && page.button("Delete", remove, "quiet"),
    report && page.linkButton("Read the report", `#/jobs/${report.id}`),
    page.downloadButton("Download", apiUrl(`/versions/${version.id}/download`)),
    page.button("Deploy", () => deploy(version), "primary"),
  ];
  const back = page.link("models", { id: version.model, name: "All versions" });
  return page.pageHeader(version.name, {
    back,
    about: [title(version.task), bytes(version.bytes), origin(version)],
    actions,
  });
}

function lineage(version) {
  const stage = (own) =>
    element(
      "li",
      element("strong", own.version.id === version.id ? own.version.name : page.link("versions", own.version)),
      page.facts([
        [title(own.kind), page.link("jobs", own.job)],
        ["Base model", own.base],
        ...Object.entries(own.inputs)
          .filter(([role, input]) => input && role.endsWith("dataset"))
          .map(([role, input]) => [
            title(role),
            element("span", { title: `SHA-256 ${input.sha256}` }, inputLink(role, input)),
          ]),
      ]),
    );
  return page.card("Lineage", element("ol.lineage", version.lineage.map(stage)));
}

function tools(version) {
  const kinds = Object.keys(KINDS).filter((kind) => kind !== "script" && fits(kind, version.task));
  const tool = (kind) =>
    element(
      "a.choice",
      { href: `#/jobs/new?kind=${kind}&version=${version.id}` },
      element("strong", title(kind)),
      element("small", kind === "finetune" ? "Train it further." : KINDS[kind].about),
    );
  return [element("h2", "Do more with it"), element("div.choices", kinds.map(tool))];
}

function labels(names) {
  const chips = names.map((name) => element("li", name));
  return names.length > 0 && page.card(count(names.length, "label"), element("ul.chips", chips));
}

export async function versionPage({ id }) {
  const [version, jobs, reports] = await Promise.all([
    api.get(`/versions/${id}`),
    api.get("/jobs", { version: id, limit: 10 }),
    api.get("/jobs", { version: id, kind: "inspect", status: "succeeded", limit: 1 }),
  ]);
  return [
    header(version, reports.items[0]),
    page.tiles(scores(version.metrics)),
    element(
      "div.split",
      playground(version, `/versions/${id}/predict`),
      element("div.stack", lineage(version), labels(version.labels)),
    ),
    tools(version),
    jobs.total > 0 && page.card("Latest jobs that used it", table(JOB_COLUMNS, jobs.items)),
  ];
}

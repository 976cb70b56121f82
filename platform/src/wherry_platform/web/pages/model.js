import { api } from "../api.js";
import { deploy } from "../components/deploy.js";
import { origin, ownerActions } from "../components/ownership.js";
import * as page from "../components/page.js";
import { table } from "../components/table.js";
import { redraw, region } from "../dom.js";
import { bytes, count, title } from "../format.js";
import { headline } from "../metrics.js";
import { watch } from "../watch.js";

const COLUMNS = [
  ["Version", (version) => page.link("versions", version)],
  ["Made by", (version) => title(version.kind), "wide"],
  ["Score", headline],
  ["Size", (version) => bytes(version.bytes), "figure wide"],
  ["Created", (version) => page.time(version.created_at), "wide"],
  ["", (version) => page.button("Deploy", () => deploy(version), "quiet"), "tight"],
];

export async function modelPage({ id, signal }) {
  const body = region();

  function draw(model) {
    const jobs = model.versions
      .map((version) => version.job)

      .slice(0, 8);
    const actions = [
      ownerActions("models", model, () => refresh(), "Every version of it goes."),
      jobs.length > 1 && page.linkButton("Compare their jobs", `#/jobs/compare?jobs=${jobs}`),
    ];
    const about = [count(model.versions.length, "version"), origin(model)];
    redraw(
      body,
      page.pageHeader(model.name, { back: page.backTo("models"), about, actions }),
      page.card("Versions", table(COLUMNS, model.versions)),
    );
  }

  const refresh = await watch(signal, { load: () => api.get(`/models/${id}`), draw });
  return body;
}

import { api, apiUrl, owns } from "../api.js";
import { curves, withCurves } from "../components/curves.js";
import {
  inputLink,
  isActive,
  jobStatus,
  progressBar,
  runTime,
  settingFacts,
  settingsOf,
} from "../components/job-summary.js";
import { log } from "../components/log.js";
import { origin, ownerActions } from "../components/ownership.js";
import * as page from "../components/page.js";
import { table } from "../components/table.js";
import { element, redraw, region } from "../dom.js";
import { bytes, capital, number, title } from "../format.js";
import { metric, scores } from "../metrics.js";
import { watch } from "../watch.js";

const RESUMABLE = ["cancelled", "failed", "stopped"];
const REPORT = "report.html";

const fileUrl = (job, name) => apiUrl(`/jobs/${job.id}/files/${encodeURIComponent(name)}`);

function header(job, refresh) {
  const act = (verb) => () => api.post(`/jobs/${job.id}/${verb}`).then(refresh);
  const actions = [
    ownerActions("jobs", job, refresh, "Its log, curves, files and checkpoint go. A model that it made stays."),
    page.linkButton("Clone", `#/jobs/new?from=${job.id}`),
    owns(job) && isActive(job) && !job.stopping && page.button("Cancel", act("cancel")),
    owns(job) && RESUMABLE.includes(job.status) && page.button("Resume", act("resume"), "primary"),
    job.output_version && page.linkButton("Open the model", `#/versions/${job.output_version}`, "primary"),
  ];
  const sweep = job.sweep && page.link("sweeps", { id: job.sweep, name: "Its sweep" });
  const about = [title(job.kind), job.task && title(job.task), origin(job)];
  return page.pageHeader(job.name, { back: sweep || page.backTo("jobs"), badge: jobStatus(job), about, actions });
}

function state(job) {
  const steps = job.total_steps ? `step ${number(job.step)} of ${number(job.total_steps)}` : null;
  switch (job.status) {
    case "queued":
      return page.notice(page.waiting(job.waiting_for ? `Waiting for ${job.waiting_for}` : "Waiting to start"));
    case "running": {
      const doing = job.stopping ? "stopping" : (steps ?? "working");
      return element("div.running", element("strong", capital(doing)), element("span", runTime(job)), progressBar(job));
    }
    case "failed":
      return page.problem(job.error);
    case "cancelled":
      return page.notice(
        steps ? `Cancelled at ${steps}. ` : "It was cancelled. ",
        job.checkpoint ? "Resuming goes on from its checkpoint." : "Resuming starts it again.",
      );
    case "stopped":
      return page.notice(`Its sweep stopped it at ${steps}, because it was behind the other trials.`);
  }
}

function beforeAndAfter(result) {
  const [before, after] = [result.before, result.after].map(({ scores, ...costs }) => ({ ...scores, ...costs }));
  const cell = (side) => (name) => metric(name, side[name]);
  const columns = [
    ["Measure", title],
    ["Before", cell(before), "figure"],
    ["After", cell(after), "figure"],
  ];
  return page.card("Before and after", table(columns, Object.keys(after)));
}

function outputs(job) {
  const file = ({ name, bytes: size }) =>
    element("li", `${name}, ${bytes(size)}`, page.downloadButton("Download", fileUrl(job, name)));
  const src = fileUrl(job, REPORT);
  const hasReport = job.kind === "inspect" && job.files.some(({ name }) => name === REPORT);
  const isComparison = job.kind !== "script" && job.result?.after;
  const open = element("a.button", { href: src, target: "_blank" }, "Open in a tab");
  return [
    !hasReport && page.tiles(scores(job.metrics)),
    isComparison && beforeAndAfter(job.result),
    hasReport && page.card("Report", element("iframe.report", { sandbox: true, src, title: "Report" }), open),
    job.files.length > 0 && page.card("Files", element("ul.rows", job.files.map(file))),
  ];
}

function details(job) {
  const inputs = Object.entries(job.inputs).filter(([, input]) => input);
  return page.card("Settings", [
    page.facts([
      ...inputs.map(([role, input]) => [title(role), inputLink(role, input)]),
      ...settingFacts(settingsOf(job)),
      ["CPUs", job.cpus],
      ["GPUs", job.gpus || null],
      ["Ranks", job.ranks > 1 && job.ranks],
      ["Attempts", job.attempts > 1 && job.attempts],
      ["Ran for", runTime(job)],
    ]),
    job.request.script && element("details", element("summary", "Script"), element("pre", job.request.script)),
  ]);
}

export async function jobPage({ id, signal }) {
  const [top, side, charts, lines] = [region(), region(), curves(), log(id)];

  // The job first: once it has ended, its curves and log are whole.
  async function load() {
    const job = await withCurves(await api.get(`/jobs/${id}`));
    await lines.read();
    return job;
  }

  function draw(job) {
    redraw(
      top,
      header(job, () => refresh()),
      state(job),
      outputs(job),
    );
    redraw(side, details(job));
    charts.update([job]);
  }

  const refresh = await watch(signal, { load, draw, isBusy: isActive });
  return [top, charts.view, element("div.split", lines.view, side)];
}

import { api, owns } from "../api.js";
import { curves, withCurves } from "../components/curves.js";
import { isActive, jobStatus, progressBar, settingsOf } from "../components/job-summary.js";
import { origin, ownerActions } from "../components/ownership.js";
import * as page from "../components/page.js";
import { table } from "../components/table.js";
import { element, redraw, region } from "../dom.js";
import { number, setting, title } from "../format.js";
import { metric } from "../metrics.js";
import { watch } from "../watch.js";

const MOST_CURVES = 8;

function trialTable(sweep, trials) {
  const score = (job) =>
    element(job.id === sweep.best_job ? "strong.best" : "span", metric(sweep.metric, job.metrics[sweep.metric]));
  return table(
    [
      ["Trial", (job) => page.link("jobs", { id: job.id, name: `Trial ${trials.indexOf(job) + 1}` })],
      ...Object.keys(sweep.space).map((name) => [title(name), (job) => setting(settingsOf(job)[name]), "figure"]),
      [title(sweep.metric ?? "score"), score, "figure"],
      ["Status", jobStatus],
      ["Steps", (job) => (job.status === "running" ? progressBar(job) : number(job.step)), "figure wide"],
    ],
    trials,
  );
}

function summary(sweep, trials, refresh) {
  const winner = trials.find((job) => job.id === sweep.best_job);
  const cancel = () => api.post(`/sweeps/${sweep.id}/cancel`).then(refresh);
  const actions = [
    ownerActions("sweeps", sweep, refresh, "Its trials go with it. The models that they made stay."),
    owns(sweep) && sweep.status === "running" && page.button("Cancel", cancel),
    winner?.output_version && page.linkButton("Open the best model", `#/versions/${winner.output_version}`, "primary"),
  ];
  const about = [sweep.early_stopping && "Stops poor trials early", origin(sweep)];
  return [
    page.pageHeader(sweep.name, { back: page.backTo("sweeps"), badge: page.status(sweep.status), about, actions }),
    page.tiles([
      [`Best ${sweep.metric}`, winner && metric(sweep.metric, sweep.best_score)],
      ...Object.entries(sweep.counts).map(([status, amount]) => [title(status), amount]),
    ]),
    page.card("Trials", trialTable(sweep, trials)),
  ];
}

export async function sweepPage({ id, signal }) {
  const [body, charts] = [region(), curves()];

  async function load() {
    const sweep = await api.get(`/sweeps/${id}`);
    const trials = (await api.all("/jobs", { sweep: id })).reverse();
    const urgency = (job) => 2 * (job.id === sweep.best_job) + isActive(job);
    const shown = trials
      .filter((job) => job.step)
      .sort((one, other) => urgency(other) - urgency(one))
      .slice(0, MOST_CURVES);
    return { sweep, trials, drawn: await Promise.all(trials.filter((job) => shown.includes(job)).map(withCurves)) };
  }

  function draw({ sweep, trials, drawn }) {
    redraw(
      body,
      summary(sweep, trials, () => refresh()),
    );
    charts.update(drawn.map((job) => ({ ...job, name: job.name.replace(`${sweep.name}: `, "") })));
  }

  const refresh = await watch(signal, { load, draw, isBusy: ({ sweep }) => sweep.status === "running" });
  return [body, charts.view];
}

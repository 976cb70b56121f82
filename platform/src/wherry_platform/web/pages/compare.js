import { api } from "../api.js";
import { swatch } from "../components/chart.js";
import { curves, withCurves } from "../components/curves.js";
import { isActive, jobStatus, runTime, settingsOf } from "../components/job-summary.js";
import { backTo, card, emptyState, link, linkButton, notice, pageHeader } from "../components/page.js";
import { table } from "../components/table.js";
import { element, redraw, region } from "../dom.js";
import { count, setting, title } from "../format.js";
import { best, metric } from "../metrics.js";
import { watch } from "../watch.js";

const namesIn = (records) => [...new Set(records.flatMap(Object.keys))];

function scoreRows(jobs) {
  return namesIn(jobs.map((job) => job.metrics)).map((name) => {
    const values = jobs.map((job) => job.metrics[name]);
    const cell = (value) =>
      element(value !== undefined && value === best(name, values) ? "strong.best" : "span", metric(name, value));
    return [title(name), ...values.map(cell)];
  });
}

function differingRows(jobs) {
  const inputs = (job) => Object.fromEntries(Object.entries(job.inputs).map(([role, input]) => [role, input?.name]));
  const settings = jobs.map((job) => ({
    ...inputs(job),
    ...settingsOf(job),
    cpus: job.cpus,
    gpus: job.gpus,
    ranks: job.ranks,
  }));
  return namesIn(settings)
    .map((name) => [title(name), ...settings.map((own) => setting(own[name]))])
    .filter(([, ...cells]) => new Set(cells).size > 1);
}

function comparison(jobs) {
  const column = (job, index) => [element("span.keyed", swatch(index), link("jobs", job)), (row) => row[index + 1]];
  const rows = [
    ["Status", ...jobs.map(jobStatus)],
    ...scoreRows(jobs),
    ["Ran for", ...jobs.map(runTime)],
    ...differingRows(jobs),
  ];
  return card("Scores, and the settings that differ", table([["", ([name]) => name], ...jobs.map(column)], rows));
}

/** A version outlasts its job, and may be shared without it. */
async function jobIfAny(id) {
  try {
    return await withCurves(await api.get(`/jobs/${id}`));
  } catch (error) {
    if (error.status !== 404) throw error;
  }
}

export async function comparePage({ query, signal }) {
  const ids = query.jobs?.match(/[0-9a-f]{12}/g);
  if (!ids) return emptyState("Nothing to compare", "Tick two jobs or more in the list.", linkButton("Jobs", "#/jobs"));
  const [body, charts] = [region(), curves()];
  await watch(signal, {
    load: async () => (await Promise.all(ids.map(jobIfAny))).filter(Boolean),
    isBusy: (jobs) => jobs.some(isActive),
    draw(jobs) {
      const missing = ids.length - jobs.length;
      const gone = missing > 0 && notice(`Left out: ${count(missing, "job")}, deleted or not shared with you.`);
      redraw(body, gone, jobs.length > 0 && comparison(jobs));
      charts.update(jobs);
    },
  });
  return [pageHeader(`Compare ${count(ids.length, "job")}`, { back: backTo("jobs") }), body, charts.view];
}

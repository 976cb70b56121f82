import { api, apiUrl } from "../api.js";
import { isActive, JOB_COLUMNS } from "../components/job-summary.js";
import { origin, ownerActions } from "../components/ownership.js";
import * as page from "../components/page.js";
import { table } from "../components/table.js";
import { element, redraw, region } from "../dom.js";
import { bytes, count, number, title } from "../format.js";
import { watch } from "../watch.js";

const LONG_CELL = 30;

function sample({ columns, rows, images }) {
  if (images.length) {
    const figure = (src, index) =>
      element("figure", element("img", { src, alt: "" }), element("figcaption", rows[index].at(-1)));
    return element("div.gallery", images.map(figure));
  }
  const cell = (index) => (row) =>
    element(row[index].length > LONG_CELL ? "div.cell.long" : "div.cell", { dir: "auto" }, row[index]);
  return table(
    columns.map((name, index) => [name, cell(index)]),
    rows,
  );
}

function distribution([column, counts]) {
  const entries = Object.entries(counts).sort(([, one], [, other]) => other - one);
  const most = entries[0]?.[1];
  const rows = entries.map(([value, amount]) => [value, amount / most, number(amount)]);
  return entries.length > 1 && page.card(`${column}: ${count(entries.length, "value")}`, page.bars(rows));
}

function contents(dataset, preview) {
  if (dataset.status === "failed") return page.problem(dataset.error);
  if (dataset.status === "checking") return page.card("Preview", page.waiting("Reading and checking the file"));
  const rows = page.card("Preview", sample(preview));
  const distributions = Object.entries(preview.values).map(distribution).filter(Boolean);
  const tasks = Object.keys(dataset.tasks).map(title);
  return [
    page.tiles([
      ["Rows", number(dataset.rows)],
      ["Columns", dataset.kind === "table" && dataset.columns.length],
      ["Size", bytes(dataset.bytes)],
      ["Suits", tasks[0]],
    ]),
    !tasks.length && page.notice("Its columns have none of the usual names. Choose them when you train."),
    distributions.length ? element("div.split", rows, element("div.stack", distributions)) : rows,
  ];
}

export async function datasetPage({ id, signal }) {
  const body = region();
  let preview;

  async function load() {
    const [dataset, jobs] = await Promise.all([
      api.get(`/datasets/${id}`),
      api.get("/jobs", { dataset: id, limit: 10 }),
    ]);
    if (dataset.status === "ready") preview ??= await api.get(`/datasets/${id}/preview`);
    return { dataset, jobs: jobs.items };
  }

  function draw({ dataset, jobs }) {
    const actions = [
      ownerActions("datasets", dataset, () => refresh(), "The file goes. Models that were trained on it stay."),
      page.downloadButton("Download", apiUrl(`/datasets/${id}/download`)),
      dataset.status === "ready" && page.linkButton("Train a model", `#/jobs/new?dataset=${id}`, "primary"),
    ];
    const about = [dataset.filename !== dataset.name && dataset.filename, origin(dataset)];
    redraw(
      body,
      page.pageHeader(dataset.name, {
        back: page.backTo("datasets"),
        badge: page.status(dataset.status),
        about,
        actions,
      }),
      contents(dataset, preview),
      jobs.length > 0 && page.card("Latest jobs that used it", table(JOB_COLUMNS, jobs)),
    );
  }

  const isBusy = ({ dataset, jobs }) => dataset.status === "checking" || jobs.some(isActive);
  const refresh = await watch(signal, { load, draw, isBusy });
  return body;
}

import { api } from "../api.js";
import { element } from "../dom.js";
import { title } from "../format.js";
import { metric } from "../metrics.js";
import { chart } from "./chart.js";
import { card } from "./page.js";

export const withCurves = async (job) => ({ ...job, curves: await api.get(`/jobs/${job.id}/curves`) });

/** A chart for each thing that has been measured twice or more, with a line for each job. Hidden while there is none. */
export function curves() {
  const charts = new Map();
  const grid = element("div.charts");
  const view = card("Curves", grid);

  function chartFor(key) {
    if (!charts.has(key)) {
      const name = key.replace("eval/", "");
      const caption = name === key ? `Training ${name}` : `${title(name)}, held out`;
      charts.set(
        key,
        chart(caption, (value) => metric(name, value)),
      );
      grid.append(charts.get(key).view);
    }
    return charts.get(key);
  }

  function update(jobs) {
    const keys = new Set(jobs.flatMap((job) => Object.keys(job.curves)));
    for (const key of keys) {
      const series = jobs
        .map((job, colour) => ({
          name: jobs.length > 1 ? job.name : "",
          colour,
          points: job.curves[key] ?? [],
        }))
        .filter((own) => own.points.length);
      if (series.some((own) => own.points.length > 1)) chartFor(key).update(series);
    }
    view.hidden = !charts.size;
  }
  return { view, update };
}

// How a job is shown wherever it appears.

import { element } from "../dom.js";
import { duration, setting, title } from "../format.js";
import { headline } from "../metrics.js";
import { link, status } from "./page.js";

const OWN_SETTINGS = ["base", "layers", "heads", "channels", "temperature", "teacher_share", "bits", "group_size"];

export const isActive = (job) => job.status === "queued" || job.status === "running";

export const jobStatus = (job) => status(job.stopping && isActive(job) ? "stopping" : job.status);

export function runTime({ started_at, finished_at }) {
  return started_at && duration((new Date(finished_at ?? Date.now()) - new Date(started_at)) / 1000);
}

export function progressBar(job) {
  const value = job.total_steps ? job.step / job.total_steps : null;
  return element("progress", { value, "aria-label": "Progress" });
}

export const inputLink = (role, input) => link(role.endsWith("dataset") ? "datasets" : "versions", input);

/** What was chosen for it, apart from its inputs and resources, by name. */
export function settingsOf({ request }) {
  const chosen = [...OWN_SETTINGS.map((name) => [name, request[name]]), ...Object.entries(request.options ?? {})];
  return Object.fromEntries(chosen.filter(([, value]) => value !== undefined && value !== null));
}

export const settingFacts = (settings) =>
  Object.entries(settings).map(([name, value]) => [title(name), setting(value)]);

export const JOB_COLUMNS = [
  ["Name", (job) => link("jobs", job)],
  ["Kind", (job) => title(job.kind), "wide"],
  ["Status", jobStatus],
  ["Result", (job) => (job.status === "running" ? progressBar(job) : headline(job)), "wide"],
];

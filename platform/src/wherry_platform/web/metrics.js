// What is known of the scores that jobs and versions carry.

import { bytes, number, percent, title } from "./format.js";

const HIGHER_IS_BETTER = ["accuracy", "f1", "micro_f1", "precision", "recall", "mrr", "spearman", "pearson"];
const LOWER_IS_BETTER = ["perplexity", "mae", "loss"];
const SHARES = ["accuracy", "f1", "micro_f1", "precision", "recall"];

export function metric(name, value) {
  if (typeof value !== "number") return "–";
  if (name === "bytes") return bytes(value);
  return SHARES.includes(name) ? percent(value) : number(value);
}

/** The best of these values, if the metric has a direction. */
export function best(name, values) {
  const known = values.filter((value) => typeof value === "number");
  if (HIGHER_IS_BETTER.includes(name)) return Math.max(...known);
  if (LOWER_IS_BETTER.includes(name)) return Math.min(...known);
}

/** The one score that stands for a job or a version in a list. */
export function headline({ task, metrics }) {
  const preferred = { "token-classification": ["f1"], embedding: ["mrr"] }[task] ?? [];
  const name = [...preferred, ...HIGHER_IS_BETTER, ...LOWER_IS_BETTER].find((own) => own in metrics);
  return name ? `${title(name)} ${metric(name, metrics[name])}` : "–";
}

export const scores = (metrics) => Object.entries(metrics).map(([name, value]) => [title(name), metric(name, value)]);

// Numbers, times and the API's names, as people read them.

const WORDS = new Map(
  Object.entries({
    finetune: "Fine-tune",
    inspect: "Report",
    export: "ONNX export",
    "causal-lm": "Language model",
    lr: "Learning rate",
    f1: "F1",
    micro_f1: "Micro F1",
    mrr: "MRR",
    mae: "MAE",
    ms: "Milliseconds",
    ms_for_1_row: "Milliseconds for 1 row",
    ms_for_64_rows: "Milliseconds for 64 rows",
    tokens_per_s: "Tokens a second",
    flops: "FLOPs",
    bytes: "Size",
    cpus: "CPUs",
    gpus: "GPUs",
    lora_rank: "LoRA rank",
    lora_alpha: "LoRA alpha",
    base: "Base model",
    dataset: "Data",
    eval_dataset: "Scored on",
    eval_fraction: "Share held out",
    version: "Model",
    eval_every: "Score every",
    keep_best: "Keep the best",
    storage_bytes: "Storage",
  }),
);

const OPENING = /^(an?|each|give|its?|no|only|that|the|there|this|too|wrong|your?) /;

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The server's messages begin in lower case. One that may begin with a user's word, such as a file's name, stays so. */
export const sentence = (message) => (OPENING.test(message) ? capital(message) : message);

/** For a task, a kind of job, an option or a metric. */
export const title = (name) => WORDS.get(name) ?? capital(name.replaceAll(/[-_]/g, " "));

export function number(value) {
  if (typeof value !== "number") return "–";
  if (Number.isInteger(value) || Math.abs(value) >= 1000) return Math.round(value).toLocaleString();
  return Math.abs(value) < 0.001 ? Number(value.toPrecision(3)).toExponential() : String(Number(value.toPrecision(4)));
}

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function bytes(amount) {
  const power = [1e3, 1e6, 1e9, 1e12].filter((limit) => amount >= limit * 0.9995).length;
  return `${Number((amount / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

export const date = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
}

/** The value of an option. */
export function setting(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return value.map(setting).join(", ");
  return typeof value === "number" ? number(value) : (value ?? "–");
}

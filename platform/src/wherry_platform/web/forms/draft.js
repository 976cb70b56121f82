// A job as it is being filled in: what each kind asks for, and the request that the answers make.

import { api } from "../api.js";
import { allVersions } from "../components/deploy.js";

const CLASSIFIERS = ["text-classification", "image-classification"];
const SEVERAL = ["gpus", "ranks"];
const ENCODERS = ["text-classification", "token-classification", "embedding"];

/**
 * `version` and `dataset` say whether a kind takes one, and `resources` what it takes beside CPUs. `numbers` are its own
 * settings, each with a line of help.
 */
export const KINDS = {
  finetune: {
    about: "Train a pretrained model on your data.",
    dataset: "required",
    trains: true,
    base: true,
    resources: SEVERAL,
  },
  evaluate: { about: "Score a model on other data.", version: "required", dataset: "required", resources: SEVERAL },
  inspect: { about: "Chart a model's mistakes, layers and speed.", version: "required", dataset: "optional" },
  quantize: {
    about: "Make a model smaller and faster with integer weights.",
    version: "required",
    dataset: "optional",
    numbers: { bits: "Of a weight: 8, the default, or 4.", group_size: "Inputs that share a scale." },
  },
  prune: {
    about: "Cut out a model's least useful parts, and retrain it.",
    version: "required",
    dataset: "required",
    trains: true,
    tasks: ENCODERS,
    resources: ["gpus"],
    numbers: {
      layers: "How many to keep.",
      channels: "Feed-forward channels to keep in each layer.",
      heads: "To keep in each layer. Only Wherry opens the result.",
    },
  },
  distill: {
    about: "Have a model teach a smaller one.",
    version: "required",
    dataset: "required",
    trains: true,
    base: true,
    tasks: CLASSIFIERS,
    resources: ["gpus"],
    numbers: { temperature: "Softens the teacher's answers.", teacher_share: "Its part of the loss, from 0 to 1." },
  },
  export: { about: "Write a model as an ONNX file.", version: "required" },
  script: { about: "Run your own Python program.", version: "optional", dataset: "optional", resources: SEVERAL },
};

export const HOLD_OUT = "hold-out";
export const fits = (kind, task) => KINDS[kind].tasks?.includes(task) ?? true;
export const makesModel = (kind) => KINDS[kind].trains || kind === "quantize" || kind === "script";

const NEED_SCORES = ["eval_every", "keep_best", "patience"];
const OWN_VERSION = "version:";

/**
 * `values` has what the controls hold, by their names: the request's fields, and options as "options.NAME". Two are the
 * form's own: `scoring` is a dataset's id, HOLD_OUT or nothing, and `start` is a base model or one's own version.
 */
export class Draft {
  /** The query may name a `kind`, `dataset` or `version` to begin with, or a job to copy `from`. */
  static async load(query) {
    const [catalogue, cluster, datasets, versions, original] = await Promise.all([
      api.get("/catalogue"),
      api.get("/cluster"),
      api.all("/datasets"),
      allVersions(),
      query.from && api.get(`/jobs/${encodeURIComponent(query.from)}`),
    ]);
    const draft = Object.assign(new Draft(), { catalogue, cluster, versions });
    draft.datasets = datasets.filter((dataset) => dataset.status === "ready");
    if (original) draft.#copy(original);
    else draft.#begin(query);
    return draft;
  }

  #begin({ kind, dataset, version }) {
    kind = Object.hasOwn(KINDS, kind) ? kind : "finetune";
    this.values = { kind, version, scoring: HOLD_OUT, "options.eval_fraction": 0.1 };
    if (this.kind.version === "required") this.values.version ??= this.versionChoices[0]?.id;

    // A model is offered the data that it was last trained on, or scored on.
    const inputs = this.version?.lineage.findLast((stage) => stage.inputs.dataset)?.inputs ?? {};
    const [trained, scored] = [inputs.dataset, inputs.eval_dataset].map(
      (input) => this.datasets.find(({ id }) => id === input?.id)?.id,
    );
    const newest = kind === "finetune" ? this.datasets[0]?.id : undefined;
    const calibrates = kind === "quantize" && scored; // with no other data, it would be scored on what it has learned
    this.set("dataset", dataset ?? (this.kind.trains || calibrates ? (trained ?? newest) : scored));
    if (scored) Object.assign(this.values, { scoring: scored, eval_dataset: scored });
    if (kind === "finetune" && this.version) {
      this.set("task", this.version.task);
      this.values.start = OWN_VERSION + version;
    }
  }

  #copy(job) {
    const { options = {}, base, eval_dataset, arguments: words, ...request } = job.request;
    this.values = {
      "options.eval_fraction": 0.1,
      ...request,
      ...Object.fromEntries(Object.entries(options).map(([name, value]) => [`options.${name}`, value])),
      name: undefined,
      eval_dataset,
      arguments: words?.join("\n"),
      start: base ?? OWN_VERSION + request.version,
      scoring: eval_dataset ?? (options.eval_fraction ? HOLD_OUT : undefined),
    };
  }

  /** Also resets what no longer fits the new value. */
  set(name, value) {
    this.values[name] = value;
    if (name === "dataset" && !(this.values.task in (this.dataset?.tasks ?? {}))) {
      this.values.task = Object.keys(this.dataset?.tasks ?? {})[0] ?? this.catalogue.tasks[0].name;
    }
    if (!["kind", "dataset", "task", "version"].includes(name)) return;
    if (this.values.scoring === this.values.dataset) this.values.scoring &&= HOLD_OUT;
    if (name === "kind" && !this.version && this.kind.version === "required") {
      this.values.version = this.versionChoices[0]?.id;
    }
    const columns = this.#likelyColumns();
    for (const role of this.task?.roles ?? []) this.values[`options.${role}_column`] = columns[`${role}_column`];
    if (!this.starts.some(([start]) => start === this.values.start)) this.values.start = this.starts[0]?.[0];
  }

  /** Those that the model was trained on, if the data has them all; or else those with the usual names. */
  #likelyColumns() {
    const known = Object.entries((this.kind.version && this.version?.columns) || {});
    const hasThem = known.length && known.every(([, name]) => this.dataset?.columns.includes(name));
    if (hasThem) return Object.fromEntries(known.map(([role, name]) => [`${role}_column`, name]));
    return this.dataset?.tasks[this.task?.name] ?? {};
  }

  get kind() {
    return KINDS[this.values.kind];
  }

  get dataset() {
    return this.datasets.find(({ id }) => id === this.values.dataset);
  }

  get versionChoices() {
    return this.versions.filter(({ task }) => fits(this.values.kind, task));
  }

  get version() {
    return this.versionChoices.find(({ id }) => id === this.values.version);
  }

  /** The catalogue's entry for it. */
  get task() {
    const name = this.kind.version ? this.version?.task : this.values.task;
    return this.catalogue.tasks.find((task) => task.name === name);
  }

  /** What training can start from: a value, its label and a description. */
  get starts() {
    const bases = this.catalogue.models.filter(({ task }) => !task || task === this.task?.name);
    const own = this.values.kind === "finetune" ? this.versions.filter(({ task }) => task === this.task?.name) : [];
    const describe = ({ millions, note, licence }) => [millions && `${millions} M parameters`, note, licence];
    return [
      ...bases.map((base) => [base.model, base.model, describe(base).filter(Boolean).join(" · ")]),
      ...own.map(({ id, name }) => [OWN_VERSION + id, name, "Goes on from a model that was trained here."]),
    ];
  }

  get columnOptions() {
    const isRead = this.kind.trains || ["evaluate", "quantize"].includes(this.values.kind);
    const found = this.dataset?.tasks[this.task?.name];
    const isChoice = this.dataset?.kind === "table" && (!found || Object.keys(found).length > 0); // CoNLL has none
    return isRead && isChoice ? (this.task?.roles ?? []).map((role) => `${role}_column`) : [];
  }

  /** The catalogue's options that apply, but for the columns and the share to hold out. */
  get trainingOptions() {
    const applies = ({ name }) =>
      this.task?.options.includes(name) &&
      !name.endsWith("_column") &&
      name !== "eval_fraction" &&
      (this.values.scoring || !NEED_SCORES.includes(name));
    return this.kind.trains ? this.catalogue.options.filter(applies) : [];
  }

  request() {
    const { values, kind } = this;
    const names = [
      ...["kind", "name", "cpus", ...(kind.resources ?? []), ...Object.keys(kind.numbers ?? {})],
      ...[kind.version ? "version" : "task", kind.dataset && "dataset", makesModel(values.kind) && "model_name"],
      ...({ inspect: ["against"], quantize: ["eval_dataset"], script: ["script"] }[values.kind] ?? []),
    ];
    const request = Object.fromEntries(names.filter(Boolean).map((name) => [name, values[name] ?? undefined]));

    const options = [...this.columnOptions, ...this.trainingOptions.map(({ name }) => name)];
    if (kind.trains && values.scoring === HOLD_OUT) options.push("eval_fraction");
    else if (kind.trains) request.eval_dataset = values.scoring;
    if (options.length) request.options = Object.fromEntries(options.map((name) => [name, values[`options.${name}`]]));

    if (kind.base && values.start?.startsWith(OWN_VERSION)) request.version = values.start.slice(OWN_VERSION.length);
    else if (kind.base) request.base = values.start;
    if (values.kind === "script") request.arguments = values.arguments?.split("\n").filter(Boolean);
    return request;
  }
}

// The cards of the form for a job. Each is drawn from the draft, again whenever that changes.

import { api } from "../api.js";
import {
  checkbox,
  choicesOf,
  field,
  fields,
  input,
  nameInput,
  select,
  valueOf,
  wholeNumber,
} from "../components/form.js";
import { button, card, hint, notice, problem } from "../components/page.js";
import { element, redraw } from "../dom.js";
import { capital, count, title } from "../format.js";
import { HOLD_OUT, makesModel } from "./draft.js";

const MAIN_OPTIONS = ["epochs", "lr", "batch_size", "eval_every", "keep_best"];

/** Gives a control the draft's value. */
const held = (draft, name, attributes) => ({ value: draft.values[name] ?? "", ...attributes });

function picker(draft, name, choices, need) {
  const required = need === "required";
  return select(name, [["", required ? "Choose" : "None"], ...choices], held(draft, name, { required }));
}

/** The server's help names options as the command line does. */
const inWords = (help) => help.replaceAll(/--([a-z-]+)/g, (_, name) => name.replaceAll("-", " "));

function optionField(draft, option) {
  const name = `options.${option.name}`;
  const [label, help] = [title(option.name), inWords(option.help)];
  if (option.type === "boolean") return checkbox(label, name, draft.values[name] ?? option.default === "on", help);
  if (option.choices) {
    const choices = [["", capital(option.default)], ...option.choices.map((choice) => [choice, choice])];
    return field(label, select(name, choices, held(draft, name)), help);
  }
  const type = { integer: { type: "number" }, number: { type: "number", step: "any" } }[option.type];
  return field(label, input(name, held(draft, name, { ...type, placeholder: option.default })), help);
}

export function sourceSection(draft) {
  const { kind, values, versionChoices } = draft;
  if (!kind.version) return null;
  const others = versionChoices.filter(({ id, task }) => id !== values.version && task === draft.task?.name);
  return card("Model", [
    fields(
      field(
        values.kind === "distill" ? "Teacher" : "Version",
        picker(draft, "version", choicesOf(versionChoices), kind.version),
      ),
      values.kind === "inspect" && field("Compared with", picker(draft, "against", choicesOf(others))),
      Object.entries(kind.numbers ?? {}).map(([name, help]) =>
        field(title(name), input(name, held(draft, name, { type: "number", min: 0, step: "any" })), help),
      ),
    ),
    !versionChoices.length && kind.version === "required" && hint("You have no model that this works on yet."),
  ]);
}

function scoringFields(draft) {
  const others = draft.datasets.filter(({ id }) => id !== draft.values.dataset);
  const choices = [[HOLD_OUT, "Rows held out of the data"], ...choicesOf(others), ["", "Nothing"]];
  const share = held(draft, "options.eval_fraction", { type: "number", min: 0, max: 1, step: "any", required: true });
  return fields(
    field("Score it on", select("scoring", choices, held(draft, "scoring"))),
    draft.values.scoring === HOLD_OUT && field("Share held out", input("options.eval_fraction", share)),
  );
}

function dataCheck(draft, refresh) {
  async function check() {
    const request = draft.request();
    const [{ value, reason }] = await Promise.allSettled([api.post("/jobs/check", request)]);
    draft.checked = { request: JSON.stringify(request), found: value, failure: reason };
    refresh();
  }
  const { found, failure } = draft.checked?.request === JSON.stringify(draft.request()) ? draft.checked : {};
  return [
    element("div.actions", button("Check the data", check)),
    failure && problem(failure.message),
    found && notice(`Fit to train on: ${found.train}.`, found.eval && `\nFit to score on: ${found.eval}.`),
  ];
}

export function dataSection(draft, refresh) {
  const { kind, values, dataset } = draft;
  if (!kind.dataset) return null;
  const tasks = draft.catalogue.tasks.map(({ name }) => [name, title(name)]);
  const columns = [["", "Not chosen"], ...(dataset?.columns ?? []).map((name) => [name, name])];
  const column = (name) => field(title(name), select(`options.${name}`, columns, held(draft, `options.${name}`)));
  return card("Data", [
    fields(
      field(
        "Dataset",
        picker(draft, "dataset", choicesOf(draft.datasets), kind.dataset),
        dataset && count(dataset.rows, "row"),
      ),
      !kind.version && field("Task", select("task", tasks, held(draft, "task"))),
      values.kind === "quantize" &&
        field(
          "Score it on",
          picker(draft, "eval_dataset", choicesOf(draft.datasets)),
          "With none, it is scored on the dataset that calibrates it.",
        ),
    ),
    draft.columnOptions.length > 0 && fields(draft.columnOptions.map(column)),
    kind.trains && scoringFields(draft),
    !draft.datasets.length && hint("There is no dataset yet. ", element("a", { href: "#/datasets" }, "Upload one.")),
    values.kind === "finetune" && dataset && dataCheck(draft, refresh),
  ]);
}

export function trainingSection(draft) {
  const { kind, values, starts, trainingOptions } = draft;
  if (!kind.trains || !draft.task) return null;
  const start = select("start", starts, held(draft, "start", { required: true }));
  const about = starts.find(([value]) => value === values.start)?.[2];
  const isMain = ({ name }) => MAIN_OPTIONS.includes(name);
  const controls = (options) => fields(options.map((option) => optionField(draft, option)));
  const groups = Map.groupBy(
    trainingOptions.filter((option) => !isMain(option)),
    ({ group }) => group,
  );
  return card("Training", [
    kind.base && field(values.kind === "distill" ? "Student" : "Base model", start, about),
    controls(trainingOptions.filter(isMain)),
    element(
      "details",
      element("summary", "More options"),
      [...groups].map(([group, options]) => element("fieldset", element("legend", group), controls(options))),
    ),
  ]);
}

export function scriptSection(draft) {
  if (draft.values.kind !== "script") return null;
  const text = (name, attributes) =>
    element("textarea.code", held(draft, name, { name, spellcheck: "false", ...attributes }));
  return card("Script", [
    field(
      "Python source",
      text("script", { rows: 14, required: true }),
      "WHERRY_DATASET and WHERRY_VERSION hold the paths of what is chosen below. What it writes into WHERRY_OUTPUT is kept.",
    ),
    field("Arguments", text("arguments", { rows: 2 }), "One on each line."),
  ]);
}

export function runSection(draft, noun) {
  const { kind } = draft.values;
  const text = (name) => nameInput(name, held(draft, name, { placeholder: "Automatic" }));
  const amount = (name) => field(title(name), wholeNumber(name, held(draft, name, { placeholder: "Automatic" })));
  const total = (name) => draft.cluster.nodes.reduce((sum, node) => sum + node[name], 0);
  return card("Names and resources", [
    fields(
      field(`${noun} name`, text("name")),
      makesModel(kind) && field("Model name", text("model_name"), "A name that you have used gets a new version."),
    ),
    fields(["cpus", ...(draft.kind.resources ?? [])].map(amount)),
    hint(`The cluster has ${count(total("cpus"), "CPU")} and ${count(total("gpus"), "GPU")}.`),
  ]);
}

/** Keeps the draft and the controls that `draw` makes of it in step. `draw` is given the function that draws again. */
export function editor(draft, draw) {
  const view = element("div.stack");
  const refresh = () => redraw(view, draw(refresh));
  view.addEventListener("input", ({ target }) => {
    draft.set(target.name, valueOf(target));
    if (target.matches("select, [type=radio]")) refresh();
  });
  refresh();
  return view;
}

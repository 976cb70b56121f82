import { api } from "../api.js";
import { checkbox, field, fields, form, input, wholeNumber } from "../components/form.js";
import { backTo, card, go, hint, pageHeader } from "../components/page.js";
import { element } from "../dom.js";
import { title } from "../format.js";
import { Draft } from "../forms/draft.js";
import { dataSection, editor, runSection, trainingSection } from "../forms/sections.js";

const SWEPT = ["lr", "batch_size", "epochs", "dropout", "lora_rank", "freeze_layers", "max_length", "seed"];

const sweptOptions = (draft) => SWEPT.filter((name) => draft.task.options.includes(name));

function spaceSection(draft) {
  const { values } = draft;
  const candidates = (name) =>
    field(`${title(name)} values`, input(`space.${name}`, { value: values[`space.${name}`] ?? "" }));
  const trials = wholeNumber("trials", { value: values.trials ?? "", min: 1, placeholder: "Every combination" });
  return card("Settings to try", [
    hint("Give numbers, with commas between them. They replace the same setting under Training."),
    element("div.fields.narrow", sweptOptions(draft).map(candidates)),
    fields(
      field("Trials", trials, "Fewer are drawn at random."),
      checkbox("Stop poor trials early", "early_stopping", values.early_stopping, "Those that fall behind the others."),
    ),
  ]);
}

function space(draft) {
  const numbers = (name) =>
    (draft.values[`space.${name}`]?.match(/[^\s,;]+/g) ?? []).map((word) => {
      if (!Number.isFinite(Number(word))) throw new Error(`${title(name)}: “${word}” is not a number.`);
      return Number(word);
    });
  const entries = sweptOptions(draft).map((name) => [name, numbers(name)]);
  return Object.fromEntries(entries.filter(([, values]) => values.length));
}

export async function newSweepPage({ query }) {
  const draft = await Draft.load({ ...query, kind: "finetune" });
  Object.assign(draft.values, { "space.lr": "5e-5, 1e-4, 3e-4", early_stopping: true, "options.keep_best": true });
  const sections = editor(draft, (refresh) => [
    dataSection(draft, refresh),
    spaceSection(draft),
    trainingSection(draft),
    runSection(draft, "Sweep"),
  ]);

  async function start() {
    const { name, ...job } = draft.request();
    const { trials, early_stopping } = draft.values;
    const sweep = await api.post("/sweeps", { name, job, space: space(draft), trials, early_stopping });
    go(`#/sweeps/${sweep.id}`);
  }
  return [pageHeader("New sweep", { back: backTo("sweeps") }), form(sections, "Start the sweep", start)];
}

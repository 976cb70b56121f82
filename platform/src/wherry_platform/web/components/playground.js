// A form to try a model in.

import { api } from "../api.js";
import { element, redraw } from "../dom.js";
import { number, percent } from "../format.js";
import { field, form, input } from "./form.js";
import { bars, card, hint, waiting } from "./page.js";

const LARGEST_FILE = 2e6; // in base64, a request may have 4 MiB
const LONGEST_SIDE = 1600;

async function shrunk(file) {
  const picture = await createImageBitmap(file);
  const scale = Math.min(1, LONGEST_SIDE / Math.max(picture.width, picture.height));
  const canvas = new OffscreenCanvas(picture.width * scale, picture.height * scale);
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

async function dataUrl(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file.size > LARGEST_FILE ? await shrunk(file) : file);
  await new Promise((resolve) => (reader.onloadend = resolve));
  if (reader.error) throw reader.error;
  return reader.result;
}

function textField(label, name) {
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
  }
  return field(label, element("textarea", { name, rows: 3, required: true, dir: "auto", onkeydown }));
}

const verdict = (text, detail) => element("p.verdict", element("strong", text), element("span", detail));

function classes([output]) {
  if (output.scores) {
    const likeliest = Object.entries(output.scores).sort(([, one], [, other]) => other - one);
    const rows = likeliest.slice(0, 10).map(([label, score]) => [label, score, percent(score)]);
    return [verdict(output.labels.join(", ") || "No label"), bars(rows)];
  }
  if (!("label" in output)) return verdict(number(output.score));
  return [verdict(output.label, `${percent(output.score)} sure`), element("progress", { value: output.score })];
}

function entities([{ tokens, entities }]) {
  const words = (start, end) => tokens.slice(start, end).join(" ");
  const marked = entities.map(({ start, end, label, score }, index) => [
    `${words(entities[index - 1]?.end ?? 0, start)} `,
    element("mark", { title: percent(score) }, words(start, end), element("small", label)),
    " ",
  ]);
  return [
    element("p.prose", marked, words(entities.at(-1)?.end ?? 0)),
    !entities.length && hint("No entities were found."),
  ];
}

function similarity([{ embedding: one }, { embedding: other }]) {
  const dot = one.reduce((sum, value, index) => sum + value * other[index], 0);
  const cosine = dot / Math.hypot(...one) / Math.hypot(...other);
  return verdict(cosine.toFixed(3), `cosine similarity, in ${one.length} dimensions`);
}

/** A model's input, given its text and, if it takes a pair, the second one. */
export function textInput({ task, columns }, text, pair) {
  return task === "text-classification" && columns.pair ? { [columns.text]: text, [columns.pair]: pair } : text;
}

/** The controls of a task's form, the API's inputs for their values, and the picture of its outputs. */
function formFor(model) {
  const single = ({ text, pair }) => [textInput(model, text, pair)];
  switch (model.task) {
    case "image-classification":
      return {
        controls: field("Image", input("image", { type: "file", accept: "image/*", required: true })),
        inputs: async ({ image }) => [await dataUrl(image)],
        draw: (outputs, [src]) => [element("img.sample", { src, alt: "" }), classes(outputs)],
      };
    case "embedding":
      return {
        controls: [textField("Text", "text"), textField("Text to compare it with", "pair")],
        inputs: ({ text, pair }) => [text, pair],
        draw: similarity,
      };
    case "causal-lm":
      return {
        controls: textField("Prompt", "text"),
        inputs: single,
        draw: ([{ completion }]) =>
          completion.trim() ? element("p.prose", completion) : hint("The model wrote nothing."),
      };
    case "token-classification":
      return { controls: textField("Text", "text"), inputs: single, draw: entities };
    default:
      return {
        controls: [textField("Text", "text"), model.columns.pair && textField("Second text", "pair")],
        inputs: single,
        draw: classes,
      };
  }
}

/** `model` is a version or a deployment, and `path` its route that predicts. */
export function playground(model, path) {
  const { controls, inputs, draw } = formFor(model);
  const result = element("div.result", { role: "region", "aria-label": "Prediction", "aria-live": "polite" });

  async function predict(values) {
    redraw(result, waiting("Predicting. The first time can take a while, as the model loads."));
    try {
      const sent = await inputs(values);
      const { outputs } = await api.post(path, { inputs: sent });
      const raw = element("pre", { tabindex: 0 }, JSON.stringify(outputs, null, 2));
      redraw(result, draw(outputs, sent), element("details", element("summary", "As JSON"), raw));
    } catch (error) {
      redraw(result);
      throw error;
    }
  }
  return card("Try it", [form(controls, "Predict", predict), result]);
}

import { element, redraw, region } from "../dom.js";
import { date } from "../format.js";
import { problem } from "./page.js";

export function field(label, control, help) {
  return element("div.field", element("label", element("span", label), control), help && element("small", help));
}

export const input = (name, attributes) => element("input", { name, autocomplete: "off", ...attributes });

export const nameInput = (name, attributes) => input(name, { maxlength: 200, ...attributes });

export const wholeNumber = (name, attributes) => input(name, { type: "number", min: 0, ...attributes });

export function newPassword(label, name) {
  const control = input(name, { type: "password", required: true, minlength: 10, autocomplete: "new-password" });
  return field(label, control, "At least 10 characters.");
}

/** Each choice is a value and its label. */
export function select(name, choices, attributes) {
  const options = choices.map(([value, label]) => element("option", { value }, label));
  return element("select", { name, ...attributes }, options);
}

/** Items of the API's as choices. Those of the same name are told apart by their origin. */
export function choicesOf(items) {
  const namesakes = Map.groupBy(items, ({ name }) => name);
  return items.map(({ id, name, owner, created_at }) => [
    id,
    namesakes.get(name).length > 1 ? `${name} (${owner}, ${date(created_at)})` : name,
  ]);
}

export function checkbox(label, name, checked, help) {
  const control = element("input", { type: "checkbox", name, checked });
  return element("div.field.tick", element("label", control, element("span", label)), help && element("small", help));
}

export const fields = (...content) => element("div.fields", ...content);

/** A control's value as the API wants it: a boolean, a number, a file, text, or undefined if it is empty. */
export function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.value === "") return undefined;
  if (control.type === "file") return control.files[0];
  return control.type === "number" ? control.valueAsNumber : control.value;
}

/** Calls `submit` with the controls' values, once at a time, and shows why it failed. `extra` stands by its button. */
export function form(content, label, submit, { extra, look = "primary" } = {}) {
  const failure = region();
  const submitter = element("button", { class: look }, label);

  async function onsubmit(event) {
    event.preventDefault();
    if (submitter.ariaBusy) return;
    const named = [...event.currentTarget.elements].filter((control) => control.name);
    submitter.ariaBusy = "true";
    redraw(failure);
    try {
      await submit(Object.fromEntries(named.map((control) => [control.name, valueOf(control)])));
    } catch (error) {
      redraw(failure, problem(error.message));
      failure.firstChild.scrollIntoView({ block: "nearest" });
    }
    submitter.ariaBusy = null;
  }
  return element("form", { onsubmit }, content, failure, element("div.actions", submitter, extra));
}

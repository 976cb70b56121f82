import { element } from "../dom.js";
import { form } from "./form.js";
import { button } from "./page.js";
import { snippet } from "./snippet.js";

/** `draw` is given a function that closes the dialog. Resolves once it has closed, with what that function was given. */
export function dialog(title, draw) {
  const box = element("dialog", { "aria-label": title }, element("h2", title));
  let result;
  box.append(
    ...draw((value) => {
      result = value;
      box.close();
    }),
  );
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) => {
    box.onclose = () => {
      box.remove();
      resolve(result);
    };
  });
}

/** Stays open until `submit` succeeds. Resolves with its result or `true`, and with undefined if it was dismissed. */
export function ask(title, content, label, submit, look) {
  return dialog(title, (close) => {
    const extra = element("button", { type: "button", onclick: () => close(), autofocus: look === "danger" }, "Cancel");
    return [form(content, label, async (values) => close((await submit(values)) ?? true), { extra, look })];
  });
}

export const confirm = (title, text, label, action) => ask(title, element("p", text), label, action, "danger");

export function showSecret(title, text, secret) {
  return dialog(title, (close) => [
    element("p", `${text} It is shown only this once.`),
    snippet(secret),
    element("div.actions", button("Done", close, "primary")),
  ]);
}

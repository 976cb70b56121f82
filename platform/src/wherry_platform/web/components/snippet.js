import { element } from "../dom.js";

/** Text to take elsewhere. Browsers give pages on plain HTTP no clipboard, so there the button selects it. */
export function snippet(text) {
  async function take({ currentTarget: own }) {
    getSelection().selectAllChildren(own.previousElementSibling);
    if (!navigator.clipboard) return;
    await navigator.clipboard.writeText(text);
    own.textContent = "Copied";
  }
  const label = navigator.clipboard ? "Copy" : "Select";
  return element("div.snippet", element("pre", text), element("button", { type: "button", onclick: take }, label));
}

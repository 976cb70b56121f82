import { element } from "../dom.js";

/** Each column is a heading, a function from an item to its cell, and perhaps classes: "figure", or "wide" to hide it on a phone. */
export function table(columns, items) {
  const head = columns.map(([heading, , look]) => element("th", { class: look, scope: "col" }, heading));
  const row = (item) =>
    element(
      "tr",
      columns.map(([, cell, look]) => element("td", { class: look }, cell(item))),
    );
  return element(
    "div.scroll",
    element("table", element("thead", element("tr", head)), element("tbody", items.map(row))),
  );
}

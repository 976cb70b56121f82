// What the owner of a dataset, job, sweep, model or deployment can do with any of them.

import { api, owns } from "../api.js";
import { element, redraw, region } from "../dom.js";
import { ask, confirm, dialog } from "./dialog.js";
import { field, form, input, nameInput } from "./form.js";
import { button, go, hint, time } from "./page.js";

export const origin = (item) => [time(item.created_at), ` by ${item.owner}`];

async function share(path, item) {
  const readers = region();
  const share = (name) => `${path}/shares/${encodeURIComponent(name)}`;

  async function load() {
    const names = await api.get(`${path}/shares`);
    const row = (name) =>
      element(
        "li",
        name,
        button("Remove", () => api.delete(share(name)).then(load), "quiet"),
      );
    redraw(readers, names.length ? element("ul.rows", names.map(row)) : hint("It is shared with nobody."));
  }

  const who = input("name", { required: true, autofocus: true });
  async function add({ name }) {
    await api.put(share(name.trim()));
    who.form.reset();
    await load();
  }

  await load();
  await dialog(`Share ${item.name}`, (close) => [
    element("p", "They can see and use it. Only you can change or delete it."),
    readers,
    form(field("User name", who), "Add", add, { extra: button("Done", close) }),
  ]);
}

/** `loss` says what goes with it when it is deleted. */
export function ownerActions(section, item, refresh, loss) {
  if (!owns(item)) return [];
  const path = `/${section}/${item.id}`;

  async function rename() {
    const name = field("Name", nameInput("name", { value: item.name, required: true }));
    if (await ask("Rename", name, "Save", (values) => api.patch(path, values))) await refresh();
  }

  async function remove() {
    const text = `${loss} This cannot be undone.`;
    if (await confirm(`Delete ${item.name}?`, text, "Delete", () => api.delete(path))) go(`#/${section}`);
  }

  return [
    button("Share", () => share(path, item), "quiet"),
    button("Rename", rename, "quiet"),
    button("Delete", remove, "quiet"),
  ];
}

import { api, withQuery } from "../api.js";
import { element, redraw, region } from "../dom.js";
import { number } from "../format.js";
import { watch } from "../watch.js";
import { input } from "./form.js";
import { emptyState, time } from "./page.js";
import { table } from "./table.js";

const PAGE_SIZE = 25;

export const ORIGIN_COLUMNS = [
  ["Owner", (item) => item.owner, "wide"],
  ["Created", (item) => time(item.created_at), "wide"],
];

/**
 * A list of the API's that keeps itself fresh, with a search and pages. These and `filters`, which are controls named
 * after its parameters, are kept in the address. `empty` draws the list that has never had an item.
 */
export async function list({ path, query, signal }, { columns, empty, isBusy = () => false, filters = [], actions }) {
  const parameters = { ...query, offset: Number(query.offset) || 0 };
  const search = input("search", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search",
    value: query.search,
  });
  const oninput = ({ target }) => change({ [target.name]: target.value, offset: 0 });
  const toolbar = element("div.toolbar", { oninput }, search, filters, actions);
  const body = region();

  function change(changes) {
    history.replaceState(null, "", withQuery(`#${path}`, Object.assign(parameters, changes)));
    refresh();
  }

  function pager({ items, total }) {
    const { offset } = parameters;
    const turn = (label, to, disabled) => element("button", { disabled, onclick: () => change({ offset: to }) }, label);
    return element(
      "footer.pager",
      element("span", `${number(offset + 1)}–${number(offset + items.length)} of ${number(total)}`),
      turn("Newer", Math.max(0, offset - PAGE_SIZE), !offset),
      turn("Older", offset + PAGE_SIZE, offset + PAGE_SIZE >= total),
    );
  }

  function draw(page) {
    toolbar.hidden = !page.total && !Object.values(parameters).some(Boolean);
    if (page.items.length) redraw(body, table(columns, page.items), page.total > PAGE_SIZE && pager(page));
    else redraw(body, toolbar.hidden ? empty() : emptyState("Nothing matches", "Try another search or filter."));
  }

  const refresh = await watch(signal, {
    load: () => api.get(path, { ...parameters, limit: PAGE_SIZE }),
    isBusy: (page) => page.items.some(isBusy),
    draw,
  });
  return { view: element("section.card", toolbar, body), refresh };
}

// The pieces that pages are made of.

import { element } from "../dom.js";
import { ago, capital, date, sentence } from "../format.js";
import { toast } from "./toast.js";

export const go = (address) => location.assign(address);

/** To the page of anything with an id and a name, such as `link("jobs", job)`. */
export const link = (section, { id, name }) => element("a", { href: `#/${section}/${id}` }, name);

export const linkButton = (label, href, look) => element("a.button", { href, class: look }, label);

export const downloadButton = (label, href) => element("a.button", { href, download: true }, label);

/** Takes no second click while `action` runs, and shows why it failed. */
export function button(label, action, look) {
  async function onclick({ currentTarget: own }) {
    if (own.ariaBusy) return;
    own.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message, { failure: true });
    }
    own.ariaBusy = null;
  }
  return element("button", { type: "button", onclick, class: look }, label);
}

/** `back` is a link to the page above, and `about` a few short phrases. */
export function pageHeader(title, { back, badge, about = [], actions = [] } = {}) {
  const phrases = about.filter(Boolean).map((phrase) => element("span", phrase));
  return element(
    "header.page-header",
    element(
      "div",
      back && element("div.back", back),
      element("div.title", element("h1", title), badge),
      element("p.about", phrases),
    ),
    element("div.actions", actions),
  );
}

export const backTo = (section) => element("a", { href: `#/${section}` }, capital(section));

export function card(title, content, actions) {
  return element("section.card", element("header", element("h2", title), element("div.actions", actions)), content);
}

export function emptyState(title, text, action) {
  return element("div.empty", element("h2", title), element("p", text), action);
}

export const waiting = (text) => element("div.waiting", element("span.spinner"), text);

export const hint = (...text) => element("p.hint", ...text);

export const problem = (message) => element("p.notice.failure", { role: "alert" }, sentence(message));

export const notice = (...content) => element("p.notice", ...content);

export const status = (name) => element("span.status", { "data-status": name }, capital(name));

export const time = (moment) => element("time", { datetime: moment, title: date(moment) }, ago(moment));

function pairs(selector, entries) {
  const known = entries.filter(([, value]) => value || value === 0);
  const rows = known.map(([name, value]) => element("div", element("dt", name), element("dd", value)));
  return rows.length ? element(selector, rows) : null;
}

/** Names and values, in rows. Those with no value are left out. */
export const facts = (entries) => pairs("dl.facts", entries);

/** The same as large figures. */
export const tiles = (entries) => pairs("dl.tiles", entries);

/** Each entry is a name, a share from 0 to 1, and the figure to print. */
export function bars(entries) {
  const row = ([name, share, figure]) =>
    element(
      "li",
      element("span", name),
      element("progress", { value: share, "aria-hidden": "true" }),
      element("span.figure", figure),
    );
  return element("ul.bars", entries.map(row));
}

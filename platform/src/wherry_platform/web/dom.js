// Builds and updates elements. A string always becomes a text node, so users' text is never read as markup.

const HANDLERS = ["onclick", "onchange", "oninput", "onkeydown"];
const LIVE = ["value", "checked"]; // an attribute would only give their defaults
const KEPT = ["open", "aria-busy"]; // set by what the user does, not by drawing

/** `element("a.button", {href}, "text")`; the attributes may be left out. Absent children keep their place, empty. */
export function element(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, rest);
}

export function shape(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function fill(node, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  node.append(...nodes(rest));
  for (const [name, value] of Object.entries(attributes)) {
    if (isAbsent(value)) continue;
    if (name.startsWith("on") || LIVE.includes(name)) node[name] = value;
    else node.setAttribute(name, value === true ? "" : value);
  }
  node.classList.add(...classes);
  return node;
}

const isAbsent = (value) => value === null || value === undefined || value === false;

function nodes(children) {
  return children
    .flat(Infinity)
    .map((child) => (child instanceof Node ? child : new Text(isAbsent(child) ? "" : child)));
}

/**
 * Gives `parent` these children by changing those that it has, so that focus, scrolling and a click in progress outlast
 * an update. A handler in them should use `event.currentTarget`, since the element that it was made with may be dropped.
 */
export function redraw(parent, ...children) {
  const [old, next] = [[...parent.childNodes], nodes(children)];
  next.forEach((node, index) => (old[index] ? update(old[index], node) : parent.append(node)));
  old.slice(next.length).forEach((node) => node.remove());
}

function update(old, next) {
  if (old.nodeName !== next.nodeName) return old.replaceWith(next);
  if (old instanceof Text) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  const properties = [...HANDLERS, ...(next.matches("input, select, textarea") ? LIVE : [])];
  const values = properties.map((name) => next[name]); // a select loses its value with its options
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && !KEPT.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  redraw(old, ...next.childNodes);
  properties.forEach((name, index) => {
    if (old[name] !== values[index]) old[name] = values[index];
  });
}

/** A place to redraw into, which takes no part in the layout. */
export const region = () => element("div.region");

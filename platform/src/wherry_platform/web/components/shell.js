import { session } from "../api.js";
import { element } from "../dom.js";
import { capital } from "../format.js";
import { icon } from "./icon.js";

const SECTIONS = ["home", "datasets", "jobs", "sweeps", "models", "deployments"];

export const brand = () => element("span.brand", element("img", { src: "logo.svg", alt: "" }), "Wherry");

/** The navigation, around a page's `main`. */
export function shell(path, main) {
  const current = path.split("/")[1].replace("versions", "models") || "home";
  const entry = (section, label = capital(section)) =>
    element(
      "a",
      { href: section === "home" ? "#/" : `#/${section}`, "aria-current": section === current && "page" },
      icon(section),
      element("span", label),
    );
  const { name, is_admin } = session.user;
  return [
    element("button.skip", { onclick: () => main.focus() }, "Skip to the page"),
    element(
      "header.sidebar",
      brand(),
      element(
        "nav.sections",
        { "aria-label": "Sections" },
        SECTIONS.map((section) => entry(section)),
      ),
      element("nav.personal", { "aria-label": "Account" }, is_admin && entry("users"), entry("account", name)),
    ),
    main,
  ];
}

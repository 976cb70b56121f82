// The pages before anyone is signed in.

import { api } from "../api.js";
import { field, form, input, newPassword } from "../components/form.js";
import { hint, problem } from "../components/page.js";
import { brand } from "../components/shell.js";
import { element } from "../dom.js";

const panel = (title, ...content) =>
  element("main.entry", brand(), element("section.card", element("h1", title), content));

function userName(attributes) {
  const usual = { required: true, autocomplete: "username", autocapitalize: "none" };
  return field("User name", input("name", { ...usual, ...attributes }));
}

export async function signInPage(enter) {
  if ((await api.get("/health")).needs_setup) {
    const text = "Nobody has an account yet. Open the one-time link that the server printed when it started.";
    return panel("Welcome", hint(text));
  }
  const password = input("password", { type: "password", required: true, autocomplete: "current-password" });
  const signIn = async (values) => enter(await api.post("/login", values));
  return panel(
    "Sign in",
    form([userName({ autofocus: true }), field("Password", password)], "Sign in", signIn),
    hint("No account, or a forgotten password? Ask an administrator for a link."),
  );
}

/** For the first administrator, or with a `name` for someone who was invited or has a password to reset. */
export function setupPage({ token, name }, enter) {
  if (!token) return panel("Set up", problem("This link is not whole. Copy all of it."));

  async function save({ again, ...values }) {
    if (again !== values.password) throw new Error("The two passwords differ.");
    enter(await api.post("/setup", { ...values, token }));
  }

  const again = input("again", { type: "password", required: true, autocomplete: "new-password" });
  const controls = [
    userName(name ? { value: name, readonly: true } : { autofocus: true }),
    newPassword("Password", "password"),
    field("Repeat it", again),
  ];
  return name
    ? panel("Choose a password", form(controls, "Save and sign in", save))
    : panel(
        "Set up Wherry",
        hint("This first account is the administrator's."),
        form(controls, "Create the account", save),
      );
}

import { api, session } from "../api.js";
import { ask, confirm, showSecret } from "../components/dialog.js";
import { field, input, nameInput, newPassword, wholeNumber } from "../components/form.js";
import * as page from "../components/page.js";
import { table } from "../components/table.js";
import { toast } from "../components/toast.js";
import { element, redraw, region } from "../dom.js";
import { bytes, date, number, title } from "../format.js";
import { watch } from "../watch.js";

async function signOut() {
  await api.post("/logout");
  location.replace(location.pathname); // a new load forgets all that this user saw
}

async function changePassword() {
  const old = input("old", { type: "password", required: true, autocomplete: "current-password" });
  const controls = [field("Current password", old), newPassword("New password", "new")];
  if (await ask("Change your password", controls, "Save", (values) => api.post("/me/password", values))) {
    toast("Your password is changed.");
  }
}

function tokenCard(tokens, refresh) {
  async function create() {
    const controls = [
      field("Name", nameInput("name", { required: true }), "What will use it."),
      field(
        "Days until it expires",
        wholeNumber("days", { min: 1, value: 90 }),
        "Leave it empty for a token that never does.",
      ),
    ];
    const made = await ask("New API token", controls, "Create", (values) => api.post("/tokens", values));
    if (!made) return;
    await refresh();
    await showSecret("Your token", "It can do all that you can.", made.token);
  }

  function revoke({ id, name }) {
    const erase = () => api.delete(`/tokens/${id}`).then(refresh);
    return confirm(`Revoke ${name}?`, "Programs that use it are refused at once.", "Revoke", erase);
  }

  const columns = [
    ["Name", (token) => token.name],
    ["Created", (token) => page.time(token.created_at), "wide"],
    ["Expires", (token) => (token.expires_at ? date(token.expires_at) : "Never")],
    ["", (token) => page.button("Revoke", () => revoke(token), "quiet"), "tight"],
  ];
  const described = element("a", { href: "/openapi.json" }, "REST API");
  return page.card(
    "API tokens",
    [
      page.hint("A token lets a program or the command line use the ", described, " as you."),
      tokens.length > 0 && table(columns, tokens),
    ],
    page.button("New token", create),
  );
}

function quotaCard({ quota, usage }) {
  const row = ([name, limit]) => {
    const show = name === "storage_bytes" ? bytes : number;
    return [title(name), limit ? usage[name] / limit : 0, `${show(usage[name])} of ${show(limit)}`];
  };
  return page.card("Your quota", page.bars(Object.entries(quota).map(row)));
}

export async function accountPage({ signal }) {
  const body = region();
  const refresh = await watch(signal, {
    load: () => Promise.all([api.get("/me"), api.all("/tokens")]),
    draw: ([user, tokens]) =>
      redraw(
        body,
        tokenCard(tokens, () => refresh()),
        quotaCard(user),
      ),
  });
  const { name, is_admin, may_run_scripts } = session.user;
  const about = [is_admin ? "Administrator" : "Member", may_run_scripts && "May run scripts"];
  const actions = [page.button("Change password", changePassword), page.button("Sign out", signOut)];
  return [page.pageHeader(name, { about, actions }), element("div.split", body)];
}

import { api, session } from "../api.js";
import { ask, confirm, showSecret } from "../components/dialog.js";
import { checkbox, field, fields, input, wholeNumber } from "../components/form.js";
import { list } from "../components/list.js";
import { button, pageHeader, status } from "../components/page.js";
import { element } from "../dom.js";
import { bytes, title } from "../format.js";

const GIGABYTE = 1e9;

function rights(user = {}) {
  const danger = "A script is not isolated: it can reach the cluster's machines and other users' files.";
  return [
    checkbox("Administrator", "is_admin", user.is_admin, "Manages users and their quotas."),
    checkbox("May run scripts", "may_run_scripts", user.may_run_scripts, danger),
  ];
}

function showLink({ name, link }) {
  return showSecret(`A link for ${name}`, "Send it to them, to choose a password with.", location.origin + link);
}

async function invite(refresh) {
  const controls = [field("User name", input("name", { required: true })), rights()];
  const user = await ask("Invite a user", controls, "Invite", (values) => api.post("/users", values));
  if (user) await Promise.all([refresh(), showLink(user)]);
}

async function edit(user, refresh) {
  const { storage_bytes, ...counts } = user.quota;
  const storage = wholeNumber("storage", { value: storage_bytes / GIGABYTE, step: "any", required: true });
  const limit = ([name, value]) =>
    field(title(name), wholeNumber(name, { value, required: true, step: name === "gpus" && "any" }));
  const controls = [
    rights(user),
    checkbox(
      "Disabled",
      "disabled",
      user.disabled,
      "Their jobs are cancelled, and their tokens and endpoints refused.",
    ),
    element(
      "fieldset",
      element("legend", "Quota"),
      fields(Object.entries(counts).map(limit), field("Storage in GB", storage)),
    ),
  ];

  async function save({ is_admin, may_run_scripts, disabled, storage, ...quota }) {
    quota.storage_bytes = Math.round(storage * GIGABYTE);
    const saved = await api.patch(`/users/${user.id}`, { is_admin, may_run_scripts, disabled, quota });
    if (saved.id === session.user.id) Object.assign(session.user, saved);
  }
  if (await ask(`Edit ${user.name}`, controls, "Save", save)) await refresh();
}

async function reset(user) {
  const text =
    "Their password, sessions and tokens stop working. You get a link with which they choose a new password.";
  const answer = await confirm(`Reset the password of ${user.name}?`, text, "Reset", () =>
    api.post(`/users/${user.id}/reset`),
  );
  if (answer) await showLink(answer);
}

export async function usersPage(visit) {
  const actions = (user) => [
    button("Edit", () => edit(user, refresh), "quiet"),
    user.id !== session.user.id && button("Reset password", () => reset(user), "quiet"),
  ];
  const { view, refresh } = await list(visit, {
    columns: [
      ["Name", (user) => user.name],
      ["Status", (user) => status(user.disabled ? "disabled" : user.has_password ? "active" : "invited")],
      ["Role", (user) => [user.is_admin ? "Administrator" : "Member", user.may_run_scripts && ", scripts"], "wide"],
      ["Running jobs", (user) => `${user.usage.running_jobs} of ${user.quota.running_jobs}`, "figure wide"],
      ["Storage", (user) => `${bytes(user.usage.storage_bytes)} of ${bytes(user.quota.storage_bytes)}`, "figure wide"],
      ["", (user) => element("div.actions", actions(user))],
    ],
  });
  return [pageHeader("Users", { actions: button("Invite a user", () => invite(refresh), "primary") }), view];
}

// The dialogs that make a deployment and change it.

import { api } from "../api.js";
import { ask, showSecret } from "./dialog.js";
import { choicesOf, field, fields, nameInput, select, wholeNumber } from "./form.js";
import { go } from "./page.js";

export const allVersions = async () => (await api.all("/models")).flatMap((model) => model.versions);

export const showKey = (key) => showSecret("The endpoint's key", "Programs send it to call this endpoint.", key);

function settings(versions, { version, replicas = 1, cpus = 1, gpus = 0 }) {
  const choices = choicesOf(versions);
  return [
    field("Version", select("version", choices, { value: version?.id, required: true })),
    fields(
      field("Replicas", wholeNumber("replicas", { value: replicas, required: true })),
      field("CPUs each", wholeNumber("cpus", { value: cpus, min: 1, required: true })),
      field("GPUs each", wholeNumber("gpus", { value: gpus, max: 1, step: 0.125, required: true })),
    ),
  ];
}

export async function deploy(version) {
  const versions = await allVersions();
  if (!versions.length) throw new Error("There is no model to deploy yet. Train one first.");
  const name = field("Name", nameInput("name", { placeholder: "The model's" }));
  const content = [name, settings(versions, { version })];
  const deployment = await ask("Deploy a model", content, "Deploy", (values) => api.post("/deployments", values));
  if (!deployment) return;
  await showKey(deployment.key);
  go(`#/deployments/${deployment.id}`);
}

export async function changeDeployment(deployment) {
  const versions = (await allVersions()).filter((version) => version.task === deployment.task);
  const save = (values) => api.patch(`/deployments/${deployment.id}`, values);
  await ask("Change the deployment", settings(versions, deployment), "Save", save);
}

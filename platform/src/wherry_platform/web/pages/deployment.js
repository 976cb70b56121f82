import { api, owns } from "../api.js";
import { changeDeployment, showKey } from "../components/deploy.js";
import { confirm } from "../components/dialog.js";
import { origin, ownerActions } from "../components/ownership.js";
import * as page from "../components/page.js";
import { playground, textInput } from "../components/playground.js";
import { snippet } from "../components/snippet.js";
import { element, redraw, region } from "../dom.js";
import { number, title } from "../format.js";
import { watch } from "../watch.js";

export const isChanging = ({ status }) => status === "starting" || status === "updating";

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function header(deployment, refresh) {
  const scale = (replicas) => api.patch(`/deployments/${deployment.id}`, { replicas }).then(refresh);
  const stop = () =>
    confirm(`Stop ${deployment.name}?`, "Requests fail until it is started again.", "Stop", () => scale(0));
  const actions = owns(deployment) && [
    ownerActions("deployments", deployment, refresh, "Its endpoint and key stop working. The model stays."),
    deployment.replicas ? page.button("Stop", stop) : page.button("Start", () => scale(1)),
    page.button("Change", () => changeDeployment(deployment).then(refresh), "primary"),
  ];
  const [back, badge] = [page.backTo("deployments"), page.status(deployment.status)];
  return page.pageHeader(deployment.name, {
    back,
    badge,
    about: [title(deployment.task), origin(deployment)],
    actions,
  });
}

function state({ status, error }) {
  if (error) return page.problem(error);
  if (status === "starting") return page.notice(page.waiting("Its replicas are loading the model."));
  if (status === "updating")
    return page.notice(page.waiting("New replicas are starting. The old ones answer until then."));
}

function usage(deployment) {
  async function replaceKey() {
    const renew = () => api.post(`/deployments/${deployment.id}/key`);
    const answer = await confirm("Replace the key?", "The old key stops working at once.", "Replace", renew);
    if (answer) await showKey(answer.key);
  }

  const address = location.origin + deployment.path;
  const example =
    deployment.task === "image-classification"
      ? "AN IMAGE IN BASE64"
      : textInput(deployment, "Your text", "The second text");
  const command = [
    `curl ${address}/predict`,
    '-H "Authorization: Bearer $KEY"',
    '-H "Content-Type: application/json"',
    `-d ${shellQuoted(JSON.stringify({ inputs: [example] }))}`,
  ];
  const speaksOpenAi = ["causal-lm", "embedding"].includes(deployment.task);
  return page.card(
    "Call it",
    [
      snippet(command.join(" \\\n  ")),
      speaksOpenAi && [page.hint("Or give an OpenAI client this base URL."), snippet(`${address}/v1`)],
    ],
    owns(deployment) && page.button("Replace the key", replaceKey, "quiet"),
  );
}

export async function deploymentPage({ id, signal }) {
  const [top, trial, side] = [region(), region(), region()];
  let known;

  function draw(deployment) {
    const figures = page.tiles([
      ["Version", page.link("versions", deployment.version)],
      ["Replicas ready", `${deployment.ready_replicas} of ${deployment.replicas}`],
      ["Requests", number(deployment.requests)],
    ]);
    redraw(
      top,
      header(deployment, () => refresh()),
      state(deployment),
      figures,
    );
    redraw(side, usage(deployment));
    if (deployment.version.id !== known) trial.replaceChildren(playground(deployment, `/deployments/${id}/predict`));
    known = deployment.version.id;
  }

  const refresh = await watch(signal, { load: () => api.get(`/deployments/${id}`), draw, isBusy: isChanging });
  return [top, element("div.split.even", trial, side)];
}

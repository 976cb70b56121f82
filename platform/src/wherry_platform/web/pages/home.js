import { api } from "../api.js";
import { isActive, JOB_COLUMNS } from "../components/job-summary.js";
import { card, hint, link, linkButton, pageHeader, status, tiles } from "../components/page.js";
import { table } from "../components/table.js";
import { element, redraw, region } from "../dom.js";
import { number } from "../format.js";
import { watch } from "../watch.js";

const LISTS = ["datasets", "jobs", "models", "deployments"];

async function load() {
  const [cluster, ...lists] = await Promise.all([
    api.get("/cluster"),
    ...LISTS.map((name) => api.get(`/${name}`, { limit: 6 })),
  ]);
  return { cluster, ...Object.fromEntries(LISTS.map((name, index) => [name, lists[index]])) };
}

function firstSteps({ datasets, models, deployments }) {
  const steps = [
    [datasets, "Upload your data", "A table of texts and labels, or a zip of images.", "Upload", "#/datasets"],
    [models, "Train a model", "Pick the columns and a pretrained model, and watch it learn.", "Train", "#/jobs/new"],
    [deployments, "Deploy it", "Give your programs an endpoint with its own key.", "Deploy", "#/deployments"],
  ];
  const next = steps.findIndex(([list]) => !list.total);
  const step = ([list, title, text, label, href], index) =>
    element(
      "li.card",
      { "data-done": list.total > 0 },
      element("h2", title),
      hint(text),
      linkButton(label, href, index === next && "primary"),
    );
  return next >= 0 && element("ol.steps", steps.map(step));
}

function draw({ cluster, jobs, deployments, ...rest }) {
  const total = (name) => number(cluster.nodes.reduce((sum, node) => sum + node[name], 0));
  const endpoints = [
    ["Name", (deployment) => link("deployments", deployment)],
    ["Version", (deployment) => link("versions", deployment.version), "wide"],
    ["Status", (deployment) => status(deployment.status)],
  ];
  return [
    firstSteps({ deployments, ...rest }),
    jobs.total > 0 && card("Latest jobs", table(JOB_COLUMNS, jobs.items), linkButton("All jobs", "#/jobs", "quiet")),
    deployments.total > 0 && card("Deployments", table(endpoints, deployments.items)),
    element("h2", "The cluster"),
    tiles([
      ["Machines", cluster.nodes.length],
      ["CPUs", total("cpus")],
      ["GPUs", total("gpus")],
      ["Jobs running", number(cluster.running_jobs)],
      ["Jobs queued", number(cluster.queued_jobs)],
    ]),
  ];
}

export async function homePage({ signal }) {
  const body = region();
  await watch(signal, {
    load,
    draw: (data) => redraw(body, draw(data)),
    isBusy: ({ jobs }) => jobs.items.some(isActive),
  });
  return [pageHeader("Home", { about: ["From a data file to a served model."] }), body];
}

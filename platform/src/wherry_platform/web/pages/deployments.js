import { deploy } from "../components/deploy.js";
import { list, ORIGIN_COLUMNS } from "../components/list.js";
import { button, emptyState, link, pageHeader, status } from "../components/page.js";
import { number } from "../format.js";
import { isChanging } from "./deployment.js";

export async function deploymentsPage(visit) {
  const about = "A deployment serves a model at an endpoint with its own key.";
  const { view } = await list(visit, {
    columns: [
      ["Name", (deployment) => link("deployments", deployment)],
      ["Status", (deployment) => status(deployment.status)],
      ["Version", (deployment) => link("versions", deployment.version), "wide"],
      ["Replicas", (deployment) => `${deployment.ready_replicas} of ${deployment.replicas}`, "figure wide"],
      ["Requests", (deployment) => number(deployment.requests), "figure wide"],
      ...ORIGIN_COLUMNS,
    ],
    isBusy: isChanging,
    empty: () => emptyState("No deployments yet", about, button("Deploy a model", deploy)),
  });
  return [pageHeader("Deployments", { actions: button("New deployment", deploy, "primary") }), view];
}

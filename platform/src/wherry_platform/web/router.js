// Which page an address shows. Addresses are in the fragment, as in #/jobs/ID, so the server needs no routes for them.

import { accountPage } from "./pages/account.js";
import { comparePage } from "./pages/compare.js";
import { datasetPage } from "./pages/dataset.js";
import { datasetsPage } from "./pages/datasets.js";
import { deploymentPage } from "./pages/deployment.js";
import { deploymentsPage } from "./pages/deployments.js";
import { homePage } from "./pages/home.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { modelPage } from "./pages/model.js";
import { modelsPage } from "./pages/models.js";
import { newJobPage } from "./pages/new-job.js";
import { newSweepPage } from "./pages/new-sweep.js";
import { sweepPage } from "./pages/sweep.js";
import { sweepsPage } from "./pages/sweeps.js";
import { usersPage } from "./pages/users.js";
import { versionPage } from "./pages/version.js";

// A page is `async ({id, query, signal}) => elements`. The signal aborts when the page is left.
const PAGES = new Map([
  ["/", homePage],
  ["/datasets", datasetsPage],
  ["/datasets/ID", datasetPage],
  ["/jobs", jobsPage],
  ["/jobs/new", newJobPage],
  ["/jobs/compare", comparePage],
  ["/jobs/ID", jobPage],
  ["/sweeps", sweepsPage],
  ["/sweeps/new", newSweepPage],
  ["/sweeps/ID", sweepPage],
  ["/models", modelsPage],
  ["/models/ID", modelPage],
  ["/versions/ID", versionPage],
  ["/deployments", deploymentsPage],
  ["/deployments/ID", deploymentPage],
  ["/account", accountPage],
  ["/users", usersPage],
]);
const ID = /[0-9a-f]{12}$/;

export function currentRoute() {
  const [path, search] = (location.hash.slice(1) || "/").split("?");
  const query = Object.fromEntries(new URLSearchParams(search));
  return { path, query, id: path.match(ID)?.[0], page: PAGES.get(path.replace(ID, "ID")) };
}

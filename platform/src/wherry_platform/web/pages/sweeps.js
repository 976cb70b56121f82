import { list, ORIGIN_COLUMNS } from "../components/list.js";
import { emptyState, link, linkButton, pageHeader, status } from "../components/page.js";
import { headline } from "../metrics.js";

const trials = (sweep) => Object.values(sweep.counts).reduce((sum, amount) => sum + amount, 0);

const bestScore = (sweep) => (sweep.best_job ? headline({ metrics: { [sweep.metric]: sweep.best_score } }) : "–");

export async function sweepsPage(visit) {
  const about = "A sweep trains with several settings, stops the poor trials early, and finds the best.";
  const { view } = await list(visit, {
    columns: [
      ["Name", (sweep) => link("sweeps", sweep)],
      ["Status", (sweep) => status(sweep.status)],
      ["Trials", trials, "figure"],
      ["Best", bestScore, "wide"],
      ...ORIGIN_COLUMNS,
    ],
    isBusy: (sweep) => sweep.status === "running",
    empty: () => emptyState("No sweeps yet", about, linkButton("Start a sweep", "#/sweeps/new")),
  });
  return [pageHeader("Sweeps", { actions: linkButton("New sweep", "#/sweeps/new", "primary") }), view];
}

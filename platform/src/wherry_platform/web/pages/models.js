import { list, ORIGIN_COLUMNS } from "../components/list.js";
import { emptyState, link, linkButton, pageHeader } from "../components/page.js";
import { title } from "../format.js";
import { headline } from "../metrics.js";

const ofLatest = (cell) => (model) => cell(model.versions[0]);

export async function modelsPage(visit) {
  const about = "Each job that trains or shrinks a model adds a version here.";
  const { view } = await list(visit, {
    columns: [
      ["Name", (model) => link("models", model)],
      ["Latest", ofLatest(({ id, number }) => link("versions", { id, name: `v${number}` }))],
      ["Task", ofLatest((version) => title(version.task)), "wide"],
      ["Score", ofLatest(headline)],
      ...ORIGIN_COLUMNS,
    ],
    empty: () => emptyState("No models yet", about, linkButton("Train a model", "#/jobs/new")),
  });
  return [pageHeader("Models"), view];
}

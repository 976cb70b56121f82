import { api } from "../api.js";
import { list, ORIGIN_COLUMNS } from "../components/list.js";
import { emptyState, go, link, pageHeader, status } from "../components/page.js";
import { toast } from "../components/toast.js";
import { uploader } from "../components/upload.js";
import { bytes, number } from "../format.js";

export async function datasetsPage(visit) {
  const cluster = await api.get("/cluster");
  const { view, refresh } = await list(visit, {
    columns: [
      ["Name", (dataset) => link("datasets", dataset)],
      ["Status", (dataset) => status(dataset.status)],
      ["Rows", (dataset) => number(dataset.rows), "figure"],
      ["Size", (dataset) => bytes(dataset.bytes), "figure wide"],
      ...ORIGIN_COLUMNS,
    ],
    isBusy: (dataset) => dataset.status === "checking",
    empty: () => emptyState("No datasets yet", "Each file that you upload is checked, and listed here."),
  });

  function onUploaded(datasets) {
    if (visit.signal.aborted) datasets.forEach(({ name }) => toast(`Uploaded ${name}.`));
    else if (datasets.length === 1) go(`#/datasets/${datasets[0].id}`);
    else refresh();
  }
  return [pageHeader("Datasets"), uploader(cluster.max_upload_bytes, onUploaded), view];
}

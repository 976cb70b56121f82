import { select } from "../components/form.js";
import { isActive, JOB_COLUMNS } from "../components/job-summary.js";
import { list, ORIGIN_COLUMNS } from "../components/list.js";
import { emptyState, go, linkButton, pageHeader } from "../components/page.js";
import { element } from "../dom.js";
import { title } from "../format.js";
import { KINDS } from "../forms/draft.js";

const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled", "stopped"];

export async function jobsPage(visit) {
  const chosen = new Set();
  const onclick = () => go(`#/jobs/compare?jobs=${[...chosen]}`);
  const compare = element("button", { disabled: true, title: "Tick two jobs or more", onclick }, "Compare");

  function tick({ id, name }) {
    function onchange({ currentTarget: box }) {
      if (box.checked) chosen.add(id);
      else chosen.delete(id);
      compare.disabled = chosen.size < 2;
    }
    return element("input", { type: "checkbox", checked: chosen.has(id), "aria-label": `Compare ${name}`, onchange });
  }

  function filter(name, values) {
    const choices = [["", `Any ${name}`], ...values.map((value) => [value, title(value)])];
    return select(name, choices, { "aria-label": title(name), value: visit.query[name] });
  }

  const { view } = await list(visit, {
    columns: [["", tick, "tight"], ...JOB_COLUMNS, ...ORIGIN_COLUMNS],
    filters: [filter("status", STATUSES), filter("kind", Object.keys(KINDS))],
    actions: compare,
    isBusy: isActive,
    empty: () =>
      emptyState(
        "No jobs yet",
        "A job trains, scores, shrinks or exports a model.",
        linkButton("Train a model", "#/jobs/new"),
      ),
  });
  return [pageHeader("Jobs", { actions: linkButton("New job", "#/jobs/new", "primary") }), view];
}

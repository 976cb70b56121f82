import { api, session } from "../api.js";
import { form } from "../components/form.js";
import { backTo, go, pageHeader } from "../components/page.js";
import { element } from "../dom.js";
import { title } from "../format.js";
import { Draft, KINDS } from "../forms/draft.js";
import { dataSection, editor, runSection, scriptSection, sourceSection, trainingSection } from "../forms/sections.js";

function kindChooser(draft) {
  const kinds = Object.keys(KINDS).filter((kind) => kind !== "script" || session.user.may_run_scripts);
  const choice = (kind) =>
    element(
      "label.choice",
      element("input", { type: "radio", name: "kind", value: kind, checked: kind === draft.values.kind }),
      element("strong", title(kind)),
      element("small", KINDS[kind].about),
    );
  return element("div.choices", { role: "radiogroup", "aria-label": "Kind of job" }, kinds.map(choice));
}

export async function newJobPage({ query }) {
  const draft = await Draft.load(query);
  const sections = editor(draft, (refresh) => [
    kindChooser(draft),
    scriptSection(draft),
    sourceSection(draft),
    dataSection(draft, refresh),
    trainingSection(draft),
    runSection(draft, "Job"),
  ]);

  async function start() {
    const job = await api.post("/jobs", draft.request());
    go(`#/jobs/${job.id}`);
  }
  return [pageHeader("New job", { back: backTo("jobs") }), form(sections, "Start the job", start)];
}

import { api } from "../api.js";
import { element, redraw, region } from "../dom.js";
import { bytes } from "../format.js";
import { icon } from "./icon.js";
import { button, problem } from "./page.js";

// Uploads go on while other pages are looked at, so their rows outlive this one.
const rows = element("div.uploads");
let running = 0;

addEventListener("beforeunload", (event) => running && event.preventDefault());

async function send(file, limit) {
  const row = rows.appendChild(region());
  const control = new AbortController();

  function onProgress({ loaded }) {
    const progress = element("progress", { value: loaded / (file.size || 1), "aria-label": file.name });
    const figure = element("span.figure", `${bytes(loaded)} of ${bytes(file.size)}`);
    const cancel = button("Cancel", () => control.abort(), "quiet");
    redraw(row, element("div.upload", element("strong", file.name), progress, figure, cancel));
  }

  running += 1;
  try {
    if (file.size > limit) throw new Error(`it has ${bytes(file.size)}, and the limit is ${bytes(limit)}`);
    onProgress({ loaded: 0 });
    const dataset = await api.upload(file, { onProgress, signal: control.signal });
    row.remove();
    return dataset;
  } catch (error) {
    if (control.signal.aborted) row.remove();
    else row.replaceChildren(problem(`Could not upload ${file.name}: ${error.message}`));
  } finally {
    running -= 1;
  }
}

/** Takes files that are chosen or dropped, and calls `onUploaded` with the datasets that they became. */
export function uploader(limit, onUploaded) {
  const forgetFailures = () => rows.querySelectorAll(".failure").forEach((note) => note.parentNode.remove());

  async function onchange() {
    const files = [...chooser.files];
    chooser.value = "";
    forgetFailures();
    onUploaded((await Promise.all(files.map((file) => send(file, limit)))).filter(Boolean));
  }

  // It covers the zone unseen, so the browser itself handles dropping and the keyboard.
  const chooser = element("input", { type: "file", multiple: true, "aria-label": "Upload files", onchange });
  const formats =
    "CSV, Excel, JSON Lines, Parquet, CoNLL or plain text. For images, a zip with a folder for each label.";
  return [
    element(
      "div.dropzone",
      icon("upload"),
      element("strong", "Drop a file here, or choose one"),
      element("small", `${formats} Up to ${bytes(limit)}.`),
      chooser,
    ),
    rows,
  ];
}

import { element } from "../dom.js";
import { sentence } from "../format.js";

/** Shows a message for a while or, if it is `lasting`, until the function that this gives is called. */
export function toast(message, { failure = false, lasting = false } = {}) {
  const note = element(failure ? "div.toast.failure" : "div.toast", sentence(message));
  document.getElementById("toasts").append(note);
  if (!lasting) setTimeout(() => note.remove(), failure ? 10000 : 3000);
  return () => note.remove();
}

import { api, apiUrl } from "../api.js";
import { element } from "../dom.js";
import { card, downloadButton } from "./page.js";

const MOST_CHARACTERS = 200000; // the download has them all

/** A job's log. `read` fetches what is new, and follows the end unless the reader has scrolled up. */
export function log(id) {
  const lines = element("pre.log", { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" });
  let after = 0;
  let following = true;

  const follow = () => following && lines.scrollTo(0, lines.scrollHeight);
  lines.onscroll = () => (following = lines.scrollTop + lines.clientHeight >= lines.scrollHeight - 24);
  new ResizeObserver(follow).observe(lines);

  async function read() {
    const from = after;
    const { text, next } = await api.get(`/jobs/${id}/log`, { after });
    if (from !== after || !text) return; // two reads can overlap
    after = next;
    lines.append(text);
    if (lines.textContent.length > 2 * MOST_CHARACTERS) lines.textContent = lines.textContent.slice(-MOST_CHARACTERS);
    follow();
    await read();
  }

  return { view: card("Log", lines, downloadButton("Download the log", apiUrl(`/jobs/${id}/log.txt`))), read };
}

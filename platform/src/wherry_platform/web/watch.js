import { toast } from "./components/toast.js";

const BUSY_MS = 1000;
const IDLE_MS = 10000;

/**
 * Draws what `load` gives, now and until `signal` says that the page was left: often while `isBusy`, else seldom.
 * A first load that fails throws; later failures are shown until one succeeds. Gives a function that loads at once.
 */
export async function watch(signal, { load, draw, isBusy = () => false }) {
  let timer, dismiss;
  let newest = 0;

  function show(data) {
    draw(data);
    if (!signal.aborted) timer = setTimeout(poll, isBusy(data) ? BUSY_MS : IDLE_MS);
  }

  function poll() {
    if (!document.hidden) refresh();
  }

  async function refresh() {
    clearTimeout(timer);
    const turn = ++newest;
    const [{ value, reason }] = await Promise.allSettled([load()]);
    if (turn !== newest || signal.aborted) return;
    if (reason) {
      dismiss ??= toast(`${reason.message} This page may be out of date.`, { failure: true, lasting: true });
      timer = setTimeout(poll, 2 * BUSY_MS);
    } else {
      dismiss = dismiss?.();
      show(value);
    }
  }

  show(await load());
  document.addEventListener("visibilitychange", poll, { signal });
  signal.addEventListener("abort", () => {
    clearTimeout(timer);
    dismiss?.();
  });
  return refresh;
}

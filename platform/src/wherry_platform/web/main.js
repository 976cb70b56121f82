import { api, ApiError, session } from "./api.js";
import { emptyState, linkButton, waiting } from "./components/page.js";
import { shell } from "./components/shell.js";
import { element } from "./dom.js";
import { sentence } from "./format.js";
import { setupPage, signInPage } from "./pages/entry.js";
import { currentRoute } from "./router.js";

const app = document.getElementById("app");
let visit = new AbortController();

function enter(user) {
  session.user = user;
  if (currentRoute().path === "/setup")
    location.replace("#/"); // takes the spent link out of the history
  else show();
}

function failurePage(error) {
  if (!(error instanceof ApiError)) reportError(error);
  if (error.status === 404) {
    return emptyState("Not found", "It was deleted, or is not shared with you.", linkButton("Go home", "#/"));
  }
  const again = element("button", { onclick: show }, "Try again");
  return emptyState("This page could not be shown", sentence(error.message), again);
}

async function signedInUser() {
  try {
    return await api.get("/me");
  } catch (error) {
    if (error.status !== 401) throw error;
  }
}

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const route = currentRoute();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());

  let place = app;
  let content;
  try {
    if (route.path === "/setup") content = setupPage(route.query, enter);
    else if (!(session.user ??= await signedInUser())) content = await signInPage(enter);
    else if (!signal.aborted) {
      place = element("main", { tabindex: -1 }, waiting("Loading"));
      app.replaceChildren(...shell(route.path, place));
      if (!route.page) throw new ApiError(404);
      content = await route.page({ ...route, signal });
    }
  } catch (error) {
    content = failurePage(error);
  }
  if (signal.aborted) return;
  place.replaceChildren(element("div.page", content));
  document.title = `${place.querySelector("h1, h2").textContent} · Wherry`;
  (place.querySelector("[autofocus]") ?? place).focus({ preventScroll: true });
  scrollTo(0, 0);
}

session.addEventListener("expired", () => {
  session.user = null;
  show();
});
addEventListener("hashchange", show);
show();

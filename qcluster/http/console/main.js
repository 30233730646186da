// Shows the view that the address names, and keeps it fresh. A view is an async function from params to nodes.

import { forgetLogin, hasLogin } from "./api.js";
import { forgetCharts } from "./chart.js";
import { cluster, loadCluster, loadListeners } from "./cluster.js";
import { update } from "./dom.js";
import { VIEWS, header, outage } from "./frame.js";
import { place } from "./place.js";
import { loadSession, may, session } from "./session.js";
import { login } from "./views/login.js";

const PULSE_MS = 1000;
const REFRESH_MS = 2000;
const TYPING_MS = 150;
// After an answer that was slow, the page rests this many times as long, to spare a busy member.
const REST_FACTOR = 3;

const [top, main, outageBox, problemBox] = ["header", "main", "#outage", "#problem"].map((selector) =>
  document.querySelector(selector),
);
// A later refresh overtakes an earlier one, whose answer is then dropped.
let turn = 0;
let timer;
// Null when the user's tags and virtual hosts are to be asked for again.
let sessionLoaded = null;
let isNewPlace = true;
let isLoggedIn = hasLogin();

function refreshIn(delayMs) {
  turn += 1;
  clearTimeout(timer);
  if (isLoggedIn) timer = setTimeout(refresh, delayMs, turn);
}

async function refresh(own) {
  const started = performance.now();
  try {
    const content = await render();
    if (own !== turn) return;
    show(content, null);
  } catch (error) {
    if (own !== turn) return;
    if (error.status === 401) return logOut(error.message);
    const isGone = isNewPlace || [403, 404].includes(error.status);
    sessionLoaded = null;
    show(isGone ? [] : null, error.message);
  }
  if (!document.hidden) refreshIn(Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - started)));
}

async function render() {
  await (sessionLoaded ??= loadSession());
  if (!cluster.listeners || !cluster.list) await Promise.all([loadCluster(), loadListeners()]);
  const { view, params } = place();
  if (!VIEWS.has(view)) throw new Error(`the console has no view '${view}'`);
  const { needs = "management", render } = VIEWS.get(view);
  if (!may(needs)) throw new Error(`this needs a user with the ${needs} tag`);
  return render(params);
}

/** Without `content`, what is there stays, marked as stale. */
function show(content, problem) {
  if (session.name)
    update(
      top,
      header(() => logOut()),
    );
  update(problemBox, problem);
  main.classList.toggle("stale", !content);
  main.removeAttribute("aria-busy");
  if (isNewPlace) main.replaceChildren();
  if (content) update(main, content);
  if (isNewPlace) {
    scrollTo(0, 0);
    if (!document.querySelector("dialog")) main.focus({ preventScroll: true });
  }
  isNewPlace = false;
  document.title = [main.querySelector("h1")?.textContent, "qcluster"].filter(Boolean).join(" · ");
}

function navigate() {
  isNewPlace = true;
  sessionLoaded = null;
  if (isLoggedIn) main.setAttribute("aria-busy", "true");
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  refreshIn(0);
}

function logOut(reason) {
  forgetLogin();
  forgetCharts();
  isLoggedIn = false;
  session.name = null;
  navigate();
  for (const box of [top, outageBox, problemBox]) box.replaceChildren();
  main.className = "";
  main.removeAttribute("aria-busy");
  main.replaceChildren(login(reason, logIn));
  main.querySelector("input").focus();
  document.title = "qcluster";
}

function logIn() {
  isLoggedIn = true;
  cluster.listeners = null;
  navigate();
}

/** Apart from the view, so that a slow list cannot hide the death of a member. */
async function pulse() {
  if (session.name && isLoggedIn && !document.hidden) {
    try {
      const hasChanged = await loadCluster();
      if (hasChanged || outageBox.textContent) refreshIn(0);
      update(outageBox);
      // The ports that are known will do if this fails.
      if (hasChanged) loadListeners().catch(() => {});
    } catch (error) {
      if (isLoggedIn && cluster.list && (error.status === 0 || error.status > 500)) update(outageBox, outage());
    }
  }
  setTimeout(pulse, PULSE_MS);
}

addEventListener("hashchange", navigate);
addEventListener("paramschange", () => refreshIn(TYPING_MS));
addEventListener("acted", () => {
  sessionLoaded = null;
  refreshIn(0);
});
document.addEventListener("visibilitychange", () => document.hidden || refreshIn(0));
if (isLoggedIn) navigate();
else logOut();
pulse();

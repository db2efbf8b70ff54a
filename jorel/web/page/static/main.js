// Signing in, choosing the view from the address, and keeping it fresh.
//
// A view is `async (context) => nodes`. It is called again every few seconds, and keeps its state in the address.

import { get, queryString, Refused, token } from "./api.js";
import { deadLetters } from "./dead-letters.js";
import { update } from "./dom.js";
import { compact, sum } from "./format.js";
import { key } from "./key.js";
import { overview } from "./overview.js";
import { toast } from "./parts.js";
import { waiting } from "./waiting.js";

const VIEWS = new Map([["waiting", waiting], ["dead-letters", deadLetters], ["key", key]]);
const REFRESH_MS = 2000;
const element = (id) => document.getElementById(id);
let timer;
let turn = 0;

function place() {
  const [name, query] = location.hash.slice(2).split(/\?(.*)/);
  return { name: VIEWS.has(name) ? name : "", query: Object.fromEntries(new URLSearchParams(query)) };
}

/** The address of a view, in the pipeline that is shown. */
const link = (name, query = {}) => `#/${name}${queryString({ pipeline: place().query.pipeline, ...query })}`;

/** Makes a click handler of `work`, which resolves to what to tell the user. */
const action = (work) => async (event) => {
  const pressed = event.currentTarget;
  if (pressed.busy) return;
  pressed.busy = true;
  const said = await work().catch((error) => `That failed: ${error.message}`);
  pressed.busy = false;
  if (said) toast(said);
  refresh();
};

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  if (!token.get()) return showSignIn("");
  try {
    const { name, query } = place();
    const status = await get("status");
    const named = (wanted) => status.pipelines.find((each) => each.name === wanted);
    const pipeline = named(query.pipeline) ?? named("default") ?? status.pipelines[0];
    if (!pipeline) throw new Error("no pipeline has started yet");
    const routes = status.routes.filter((route) => route.pipeline === pipeline.name);
    const context = { status, pipeline, routes, now: status.now, query, place, link, action, refresh };
    const nodes = await (VIEWS.get(name) ?? overview)(context);
    if (mine !== turn) return;
    showFrame(name, context);
    update(element("view"), nodes);
    showTrouble(null);
  } catch (error) {
    if (mine !== turn) return;
    if (error instanceof Refused) return showSignIn("That token was refused.");
    showTrouble(error);
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function showFrame(name, { status, pipeline, routes }) {
  for (const tab of document.querySelectorAll("nav a")) {
    tab.href = link(tab.dataset.view);
    tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
  }
  const dead = sum(routes.map((route) => route.dead_letters));
  element("dead-count").textContent = dead ? compact(dead) : "";
  const chooser = element("pipeline");
  chooser.hidden = status.pipelines.length < 2;
  update(chooser, status.pipelines.map((each) => new Option(each.name, each.name)));
  chooser.value = pipeline.name;
}

function showTrouble(error) {
  document.body.classList.add("signed-in");
  element("sign-in").hidden = true;
  element("trouble").hidden = !error;
  element("trouble").textContent = error ? `This is not up to date: ${error.message}. Trying again.` : "";
  element("live").className = `private ${error ? "bad" : "good"}`;
  update(element("live"), [new Text(error ? "Stale" : "Live")]);
}

function showSignIn(reason) {
  token.forget();
  document.body.classList.remove("signed-in");
  for (const id of ["view", "dead-count", "pipeline"]) element(id).replaceChildren();
  element("trouble").hidden = element("pipeline").hidden = true;
  element("refused").textContent = reason;
  element("sign-in").hidden = false;
  element("sign-in").token.focus();
}

function arrive() {
  // A fragment never reaches a server or its logs, and this keeps it out of the address bar too.
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
  refresh();
}

element("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set(event.target.token.value.trim());
  event.target.reset();
  refresh();
};
element("sign-out").onclick = () => {
  token.forget();
  refresh();
};
element("search").onsubmit = (event) => {
  event.preventDefault();
  location.hash = link("key", { id: event.target.key.value });
};
element("pipeline").onchange = (event) => (location.hash = link("", { pipeline: event.target.value }));
element("theme").onclick = () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.theme = dark ? "light" : "dark";
};
// The first click of a double click may put another button under the pointer, such as Resume or a dialog's Purge.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  element("search").key.select();
};
document.onvisibilitychange = () => document.hidden || !token.get() || refresh();
window.onhashchange = arrive;

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
arrive();

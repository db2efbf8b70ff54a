// Choosing the view from the address, and keeping it fresh.
//
// A view has `load(context)`, which fetches its data, `head(context)`, which is drawn at once, and `body(context, data)`,
// which is drawn only with data that was fetched for the present address. `needs` is the operation that it calls.

import { place } from "./address.js";
import { poll, token } from "./api.js";
import { audit } from "./audit.js";
import { deadLetters } from "./dead-letters.js";
import { closeDialogs, drawDialogs } from "./dialog.js";
import { html, render } from "./dom.js";
import { Feed } from "./feed.js";
import { header, signIn, trouble } from "./frame.js";
import { key } from "./key.js";
import { overview } from "./overview.js";
import { card, empty } from "./parts.js";
import { toast } from "./toast.js";
import { waiting } from "./waiting.js";

const VIEWS = new Map([["", overview], ["waiting", waiting], ["dead-letters", deadLetters], ["key", key], ["audit", audit]]);
const TICK_MS = 500;
const [system, shown] = [new Feed(), new Feed()];
let refused = false;

async function loadSystem() {
  const [status, me] = await Promise.all([poll("status"), poll("me")]);
  return { status, me };
}

function contextOf({ status, me }, query) {
  const named = (wanted) => status.pipelines.find((each) => each.name === wanted);
  const pipeline = query.pipeline ? named(query.pipeline) : (named("default") ?? status.pipelines[0]);
  return {
    status,
    me,
    query,
    pipeline,
    routes: status.routes.filter((route) => route.pipeline === pipeline?.name),
    // The database's time, since the browser's clock may be off. It runs on while no answer comes.
    now: Date.parse(status.now) + Date.now() - system.at,
    may: (operation) => me.may.includes(operation),
  };
}

/** Why the address leads nowhere, if it does. */
function flawOf(view, { pipeline, routes, query, may, me }) {
  if (!view) return "there is no such view";
  if (!may(view.needs)) return `the role ${me.role} may not see this`;
  if (!pipeline) return query.pipeline ? `there is no pipeline '${query.pipeline}'` : "no pipeline has started yet";
  if (query.route && !routes.some((each) => each.route === query.route)) return `there is no route '${query.route}'`;
  return null;
}

const failure = (reason) =>
  card(null, null, html("div", { role: "alert" }, empty("This cannot be shown", `${reason[0].toUpperCase()}${reason.slice(1)}.`)));

function content(view, context) {
  const flaw = flawOf(view, context);
  shown.follow(flaw ? null : `${context.pipeline.name} ${location.hash}`, !flaw && (() => view.load(context)), view?.polls?.(context));
  if (flaw) return failure(flaw);
  Object.assign(context, { stale: system.stale || shown.stale, failed: Boolean(shown.error) });
  const missing = shown.error ? failure(shown.error.message) : card(null, null, empty("Loading…"));
  const body = html("div", { class: "stack" }, shown.data ? view.body(context, shown.data) : missing);
  return html("div", { key: place().name, class: "stack" }, view.head(context), body, view.foot?.(context, shown.data));
}

function frame() {
  // A fragment never reaches a server or its logs, and this keeps it out of the address bar too.
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
  if (system.error?.status === 401) {
    token.forget();
    refused = true;
  }
  system.follow(token.get(), token.get() && loadSystem);
  if (!system.data) shown.follow(null);
  if (!token.get()) {
    closeDialogs();
    return [header(null, VIEWS), signIn(refused)];
  }
  refused = false;
  const { name, query } = place();
  const context = system.data && contextOf(system.data, query);
  const nodes = context ? content(VIEWS.get(name), context) : system.error && failure(system.error.message);
  const stale = [system, shown].find((feed) => feed.stale);
  return [header(context, VIEWS, stale), stale && trouble(stale), html("main", { class: stale && "stale" }, nodes), toast()];
}

let drawing = false;
function draw() {
  if (drawing) return queueMicrotask(draw); // removing a field that has focus fires its change handler
  drawing = true;
  try {
    render(frame(), document.getElementById("app"));
    drawDialogs();
  } finally {
    drawing = false;
  }
}

addEventListener("redraw", draw);
addEventListener("acted", () => {
  system.expire();
  shown.expire();
  draw();
});
addEventListener("hashchange", () => {
  closeDialogs();
  draw();
});
document.addEventListener("visibilitychange", draw);
setInterval(() => document.hidden || draw(), TICK_MS);

// A button that turns into its opposite between the press and the release, as Pause does, must not act.
let pressedAs;
document.addEventListener("pointerdown", (event) => (pressedAs = event.target.closest("button")?.ariaLabel));
// The first click of a double click may put another button under the pointer, such as Resume or a dialog's Purge.
document.addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button:not(.pager *)");
    if (!button || !event.detail || (event.detail === 1 && button.ariaLabel === pressedAs)) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat && event.target.matches("button")) event.preventDefault();
  if (event.key !== "/" || event.target.matches("input, textarea, select, dialog *")) return;
  event.preventDefault();
  document.querySelector("#search input")?.select();
});

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
draw();

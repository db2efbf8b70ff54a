// What stands around every view: the header, the warning that data is old, and signing in.

import { go, link, place } from "./address.js";
import { token } from "./api.js";
import { html, redraw, svg } from "./dom.js";
import { compact, duration, sum } from "./format.js";
import { button, muted, text, TONES } from "./parts.js";

function switchTheme() {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.theme = dark ? "light" : "dark";
}

function signOut() {
  token.forget();
  redraw();
}

/** Makes a submit handler of `use`, which takes the value of the form's one field. */
const submitting = (use) => (event) => {
  event.preventDefault();
  use(event.target.querySelector("input").value);
};

export function header(context, views, stale) {
  const halfMoon = svg(
    "svg",
    { viewBox: "0 0 16 16", width: 16, height: 16, "aria-hidden": true },
    svg("circle", { cx: 8, cy: 8, r: 6.25, fill: "none", stroke: "currentColor", "stroke-width": 1.5 }),
    svg("path", { d: "M8 2a6 6 0 0 1 0 12z", fill: "currentColor" }),
  );
  return html(
    "header",
    {},
    html("a", { class: "brand", href: "#/" }, html("img", { src: "static/icon.svg", alt: "", width: 26, height: 26 }), "Jor-El"),
    context && tabs(context, views),
    context?.may("trace_key") && search(),
    context && pipelineChooser(context),
    context && pulse(context.status.health, stale),
    html(
      "div",
      { class: "tools" },
      context && html("span", { id: "me" }, text(context.me.name), context.me.name !== context.me.role && [" ", muted(context.me.role)]),
      button(halfMoon, switchTheme, { class: "quiet", "aria-label": "Switch between light and dark", title: "Light or dark" }),
      token.get() && button("Sign out", signOut, { class: "quiet" }),
    ),
  );
}

function tabs({ routes, may, pipeline }, views) {
  const dead = sum(routes.map((route) => route.dead_letters));
  const tab = ([name, view]) =>
    html(
      "a",
      { key: name, href: pipeline ? link(name) : `#/${name}`, "aria-current": name === place().name ? "page" : null },
      view.tab,
      name === "dead-letters" && dead > 0 && html("span", { class: "count" }, compact(dead)),
    );
  return html("nav", { "aria-label": "Views" }, [...views].filter(([, view]) => view.tab && may(view.needs)).map(tab));
}

function search() {
  const label = "Find a key by aggregation-id";
  return html(
    "form",
    { id: "search", role: "search", onsubmit: submitting((id) => go(link("key", { id }))) },
    html("input", { type: "search", placeholder: label, "aria-label": label, autocomplete: "off", spellcheck: false, required: true }),
    html("kbd", { "aria-hidden": true }, "/"),
  );
}

function pipelineChooser({ status, pipeline }) {
  if (pipeline && status.pipelines.length < 2) return null;
  const onchange = ({ target }) => go(link(place().name === "key" ? "" : place().name, { pipeline: target.value }));
  return html(
    "select",
    { "aria-label": "Pipeline", value: pipeline?.name ?? "", onchange },
    !pipeline && html("option", { value: "", disabled: true }, "Pipeline"),
    status.pipelines.map(({ name }) => html("option", { key: name, value: name }, name)),
  );
}

/** The verdict goes with every view, so that none looks well while something else is not. */
function pulse({ level, summary }, stale) {
  const [tone, label] = stale ? ["bad", "Stale"] : [TONES[level], level === "ok" ? "Live" : summary];
  return html("span", { id: "live", class: tone, role: "status" }, label);
}

export function trouble({ error, data, at }) {
  const age = data && html("span", { "aria-hidden": true }, ` What you see is ${duration(Math.max(1, (Date.now() - at) / 1000))} old.`);
  const reason = error?.message ?? "the replica does not answer";
  return html("p", { id: "trouble", role: "alert" }, "This is not up to date: ", text(reason), ". Trying again.", age);
}

const focus = (field) => field?.focus();

export function signIn(refused) {
  const enter = (typed) => {
    token.set(typed.trim());
    redraw();
  };
  return html(
    "form",
    { id: "sign-in", class: "card", method: "post", onsubmit: submitting(enter) },
    html("h1", {}, "Sign in"),
    html("p", { class: "muted" }, "Enter your token, or this replica's ", html("code", {}, "JOR_EL_ADMIN_TOKEN"), ". It stays in this tab until you close it."),
    html("label", {}, "Token", html("input", { type: "password", autocomplete: "current-password", required: true, ref: focus })),
    refused && html("p", { class: "bad", role: "alert" }, "That token was refused."),
    html("button", { class: "primary" }, "Sign in"),
  );
}

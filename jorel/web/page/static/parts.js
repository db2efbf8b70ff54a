// The pieces that views are made of.

import { html } from "./dom.js";
import { exact, relative, visible } from "./format.js";

export const text = (value) => html("bdi", {}, visible(value));
export const muted = (...content) => html("span", { class: "muted" }, content);
export const pill = (label, tone) => html("span", { class: `pill ${tone}` }, label);
export const notice = (tone, ...content) => html("p", { class: `notice ${tone}` }, content);
export const row = (...content) => html("div", { class: "row" }, content);
export const when = (time, now) => html("time", { datetime: time, title: exact(time) }, relative(time, now));
export const button = (label, onclick, more = {}) => html("button", { type: "button", onclick, ...more }, label);

export const card = (title, aside, ...content) =>
  html("section", { class: "card", "aria-label": title }, title && row(html("h2", {}, title), aside), content);

export const empty = (title, advice, command) =>
  html("div", { class: "empty" }, html("strong", {}, title), html("p", {}, advice), command && html("pre", {}, command));

export const facts = (pairs) =>
  html("dl", {}, pairs.map(([name, value]) => [html("dt", {}, text(name)), html("dd", {}, text(value))]));

/** A column is [heading, function from an item to its cell, class]. */
export function table(columns, items, keyOf) {
  const head = html("tr", {}, columns.map(([heading, , kind]) => html("th", { class: kind, scope: "col" }, heading)));
  const line = (item) =>
    html("tr", { "data-key": keyOf(item) }, columns.map(([, cell, kind]) => html("td", { class: kind }, cell(item))));
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, head), html("tbody", {}, items.map(line))));
}

let toastTimer;
export function toast(message) {
  const box = document.getElementById("toast");
  box.textContent = visible(message);
  box.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.hidden = true), 6000);
}

/** Resolves to the dialog's fields, with the chosen label as `choice`, or to null. A choice is [label, class]. */
export function ask(title, content, ...choices) {
  const buttons = choices.map(([label, kind]) => html("button", { value: label, class: kind }, label));
  const close = html("button", { value: "", autofocus: true }, choices.length ? "Back" : "Close");
  const form = html("form", { method: "dialog" }, html("h1", {}, title), content);
  form.append(html("div", { class: "row end" }, close, buttons));
  const dialog = document.body.appendChild(html("dialog", { "aria-label": title }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue ? { ...Object.fromEntries(new FormData(form)), choice: dialog.returnValue } : null);
    };
  });
}

export const routeName = (route) => (route ? text(route) : muted("no route"));

/** Shows a row's aggregation-id, which a step may have changed or deleted, and leads to the row's real key. */
export const keyLink = ({ link }, { key_id: id }, shown) =>
  id ? html("a", { href: link("key", { id }) }, shown ? text(shown) : "unnamed") : muted("none");

/** Narrows a view to one route. */
export function routeChooser({ routes, query, place, link }, view) {
  const names = [null, ...routes.map((each) => each.route)];
  const onchange = ({ target }) => (location.hash = link(view, { ...place().query, cursor: null, route: names[target.selectedIndex] }));
  const option = (name) => html("option", { selected: name === (query.route ?? null) }, name === null ? "All routes" : name || "No route");
  return html("select", { "aria-label": "Route", "data-key": JSON.stringify([query.route, names]), onchange }, names.map(option));
}

export const pager = ({ query, link }, view, next) =>
  html(
    "div",
    { class: "row end" },
    query.cursor && button("First page", () => (location.hash = link(view, { ...query, cursor: null }))),
    next && button("Next page", () => (location.hash = link(view, { ...query, cursor: next }))),
  );

// The pieces that views are made of.

import { link, narrow } from "./address.js";
import { html } from "./dom.js";
import { exact, relative, visible } from "./format.js";

export const TONES = { ok: "good", warn: "warn", bad: "bad" };

export const text = (value) => html("bdi", {}, visible(value));
export const muted = (...content) => html("span", { class: "muted" }, content);
export const pill = (label, tone) => html("span", { class: `pill ${tone}` }, label);
export const notice = (tone, ...content) => html("p", { class: `notice ${tone}` }, content);
export const row = (...content) => html("div", { class: "row" }, content);
export const moment = (time) => html("time", { datetime: time }, exact(time));

/** "In 21 s" is a promise, so old data gives the time instead. */
export const when = (time, { now, stale }) =>
  stale ? moment(time) : html("time", { datetime: time, title: exact(time) }, relative(time, now));

/** With no handler it is off. It is not `disabled`, which would take the focus from it. */
export const button = (label, onclick, more = {}) => html("button", { type: "button", onclick, "aria-disabled": !onclick, ...more }, label);

export const card = (title, aside, ...content) =>
  html("section", { class: "card", "aria-label": title }, title && row(html("h2", {}, title), aside), content);

export const empty = (title, advice, command) =>
  html("div", { class: "empty" }, html("strong", {}, title), advice && html("p", {}, visible(advice)), command && html("pre", {}, command));

/** Leaves out the pairs that have no value. */
export const facts = (pairs) =>
  html("dl", {}, pairs.map(([name, value]) => value != null && [html("dt", {}, text(name)), html("dd", {}, text(value))]));

/** Pairs each item with a key of its own, by which its node stays the same while others come and go. */
export function keyed(items, keyOf) {
  const seen = new Map();
  return items.map((item) => {
    const name = JSON.stringify(keyOf(item));
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return [item, name + seen.get(name)];
  });
}

/**
 * A column is [heading, function from an item to its cell, class], or false. On a phone, a row's `lead` and `act` cells
 * are its first line, and the others follow with their headings.
 */
export function table(allColumns, items, keyOf) {
  const columns = allColumns.filter(Boolean);
  const head = html("tr", {}, columns.map(([heading, , kind]) => html("th", { class: kind, scope: "col" }, heading)));
  const line = ([item, key]) =>
    html("tr", { key }, columns.map(([heading, cell, kind]) => html("td", { class: kind, "data-heading": heading }, cell(item))));
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, head), html("tbody", {}, keyed(items, keyOf).map(line))));
}

export const routeName = (route) => (route ? text(route) : muted("no route"));

/** Shows a row's aggregation-id, which a step may have changed or deleted, and leads to the row's real key. */
export function keyLink({ key_id: id }, shown) {
  const name = shown || (id?.startsWith("jorel-key:") ? `#${id.slice(-32, -24)}` : id);
  return id ? html("a", { href: link("key", { id }), title: id }, text(name)) : muted("no key");
}

/** Narrows a view by one part of its address. An option is [value, label], and a value of null does not narrow. */
export function chooser({ query }, name, label, options) {
  const onchange = ({ target }) => narrow({ [name]: JSON.parse(target.value) });
  const option = ([value, shown]) => html("option", { key: JSON.stringify(value), value: JSON.stringify(value) }, visible(shown));
  return html("select", { "aria-label": label, value: JSON.stringify(query[name] ?? null), onchange }, options.map(option));
}

export const routeChooser = (context) =>
  chooser(context, "route", "Route", [[null, "All routes"], ...context.routes.map(({ route }) => [route, route || "No route"])]);

/** The same, by what is typed. The field keeps that until the address has another value. */
export function filterField({ query }, name, label, { shown = String, meant = String, ...more } = {}) {
  const given = query[name] ?? "";
  const ref = (field) => {
    if (field && field.dataset.given !== given) [field.value, field.dataset.given] = [shown(given), given];
  };
  const onchange = ({ target }) => {
    target.dataset.given = target.value.trim() && meant(target.value.trim());
    narrow({ [name]: target.dataset.given || null });
  };
  return html("input", { type: "search", placeholder: label, "aria-label": label, spellcheck: false, ref, onchange, ...more });
}

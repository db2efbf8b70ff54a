// The selector that waiting messages and dead letters share: its fields, its words, and acting on all that it selects.

import { get } from "./api.js";
import { html } from "./dom.js";
import { counted, exact, ZONE } from "./format.js";
import { button, facts, filterField, muted, notice, row } from "./parts.js";
import { refresh } from "./toast.js";

export const selectorOf = ({ pipeline, query: { route, where, due_after, due_before } }) => ({ pipeline: pipeline.name, route, where, due_after, due_before });

/** Whether it says more than a pipeline. */
export const narrows = ({ query }) => query.route != null || Boolean(query.where || query.due_after || query.due_before);

/** A condition reads every body, so its list is not fetched again unasked. */
export const polls = ({ query }) => !query.where;

/** Conditions and reasons tell something of a body. */
export const mayProbe = ({ may }) => may("show_dead_letter");

const toLocal = (time) => {
  const instant = new Date(time);
  return isNaN(instant) ? "" : new Date(instant - instant.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
};
const TIME = { type: "datetime-local", max: "9999-12-31T23:59", shown: toLocal, meant: (typed) => new Date(typed).toISOString() };

/** `verb` is what the times are of, such as "Due". */
export function selectorFields(context, verb, ...buttons) {
  const time = (name, label) => html("label", {}, `${label} (${ZONE})`, filterField(context, name, label, TIME));
  const where = filterField(context, "where", "Where", { placeholder: "data.tenant == 'acme'" });
  return html(
    "div",
    { class: "row selector" },
    mayProbe(context) && html("label", { class: "where" }, "Where, in CEL", where),
    time("due_after", `${verb} from`),
    time("due_before", `${verb} before`),
    buttons,
  );
}

export const passedOver = ({ unevaluated }) =>
  unevaluated > 0 && notice("warn", `The condition could not be evaluated on ${counted(unevaluated, "message")}, which it does not select.`);

export const searchNotes = (context, page) =>
  !polls(context) && [row(muted("A list with a condition does not refresh by itself."), button("Search again", refresh)), passedOver(page)];

export const described = ({ pipeline, route, reason, where, due_after, due_before }) =>
  facts([
    ["Pipeline", pipeline],
    ["Route", route === "" ? "No route" : (route ?? "All routes")],
    ["Reason holds", reason],
    ["Where", where],
    ["From", due_after && exact(due_after)],
    ["Before", due_before && exact(due_before)],
  ]);

/** A long count or action stops in time and gives a cursor. This goes on to the end, and adds the answers up. */
export async function throughAll(call, path, request) {
  let total = await call(path, request);
  while (total.next) {
    const more = await call(path, { ...request, as_of: request.as_of ?? total.as_of, cursor: total.next });
    for (const [name, value] of Object.entries(total)) {
      if (typeof value === "number") more[name] = value + (more[name] ?? 0);
      else if (Array.isArray(value)) more[name] = [...new Set([...value, ...more[name]])];
    }
    total = more;
  }
  return total;
}

/** Counts by the selector as it stands at the click, which the list may not show yet, and holds `work` to that count. */
export async function onCounted(path, selector, work) {
  const found = await throughAll(get, path, selector);
  return found.count ? work({ ...selector, as_of: found.as_of }, found, [described(selector), passedOver(found)]) : "Nothing matches.";
}

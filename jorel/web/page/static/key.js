// What happened to order 1042?

import { get, post } from "./api.js";
import { reasonOf, viewButton } from "./dead-letters.js";
import { html } from "./dom.js";
import { counted, duration, exact, shortName } from "./format.js";
import { ask, button, card, empty, muted, notice, routeName, row, table, text, when } from "./parts.js";
import { waitingTable } from "./waiting.js";

const TONES = { received: "accent", sent: "good", dead: "bad", expired: "bad", cancelled: "warn", control: "warn" };

export async function key(context) {
  const { pipeline, query, now } = context;
  const trace = await get("trace", { pipeline: pipeline.name, id: query.id });
  const kept = `Events are kept for ${duration(trace.kept_seconds)}`;
  const letterColumns = [
    ["When", (each) => when(each.created, now)],
    ["Reason", reasonOf, "text"],
    ["", (each) => viewButton(context, each.id), "number"],
  ];
  return [
    row(html("h1", {}, muted("Key "), text(trace.id))),
    trace.truncated && notice("warn", "This key has more than fits here. Its latest events are shown."),
    trace.waiting.length > 0 &&
      card("Waiting now", null, waitingTable(context, trace.waiting, ["", (each) => controls(context, each), "number"])),
    trace.dead_letters.length > 0 && card("Dead letters", null, table(letterColumns, trace.dead_letters, (each) => each.id)),
    trace.events.length
      ? card("Timeline", muted(kept), html("ol", { class: "timeline" }, trace.events.map(entry)))
      : card(null, null, empty("No events for this key", `The search needs a message's whole aggregation-id, in the same case. ${kept}.`)),
  ];
}

function entry({ at, outcome, route, detail, due, message_type: type, message_id: id }) {
  const said = [
    outcome === "sent" ? ["to ", text(shortName(detail))] : detail && outcome !== "control" && text(detail),
    route && ["on route ", routeName(route)],
    type && type !== route && ["type ", text(type)],
    outcome === "received" && due && `due ${exact(due)}`,
    muted(id === "operator" ? "by an operator" : ["message ", text(id)]),
  ].filter(Boolean);
  return html(
    "li",
    { class: TONES[outcome] ?? "muted" },
    html("strong", {}, outcome === "control" ? text(detail) : outcome.replace("-", " ")),
    html("time", { datetime: at }, exact(at)),
    html("span", {}, said.map((part, index) => [index > 0 && " · ", part])),
  );
}

function controls({ action }, { pipeline, key_id, message_type }) {
  const name = { pipeline, id: key_id, type: message_type ?? "" };
  const scope = html("p", {}, "This reaches all that waits for ", text(name.id), name.type && [" with type ", text(name.type)], ".");
  const flush = async () => {
    if (!(await ask("Send now, ahead of time?", scope, ["Send now", "primary"]))) return null;
    const { waiting, in_windows, paused_routes } = await post("flush", name);
    return `Flushed ${counted(waiting + in_windows, "message")}.${paused_routes.length ? " A paused route holds them." : ""}`;
  };
  const cancel = async () => {
    if (!(await ask("Cancel for good?", scope, ["Cancel messages", "danger"]))) return null;
    const { caught, too_late } = await post("cancel", name);
    return `Cancelled ${counted(caught, "message")}.${too_late ? " It came too late for some, which were sent or in flight." : ""}`;
  };
  return html("div", { class: "row end" }, button("Flush", action(flush)), button("Cancel", action(cancel), { class: "danger" }));
}

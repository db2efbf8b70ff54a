// What is waiting?

import { get } from "./api.js";
import { html } from "./dom.js";
import { counted, shortName, whole } from "./format.js";
import { card, empty, keyLink, muted, pager, pill, routeChooser, row, table, text, when } from "./parts.js";

export async function waiting(context) {
  const { route, cursor } = context.query;
  const page = await get("waiting", { pipeline: context.pipeline.name, route, cursor, limit: 50 });
  const nothing = page.next
    ? empty("Nothing on this page", "There may be more on the next.")
    : empty("Nothing is waiting", "A message waits here until it is due.", "jorel publish hello --delay 10m --id order-1042");
  return [
    row(html("h1", {}, "Waiting"), muted("Outputs, soonest first, then open windows"), routeChooser(context, "waiting")),
    card(null, null, page.items.length ? waitingTable(context, page.items) : nothing),
    pager(context, "waiting", page.next),
  ];
}

export function waitingTable(context, items, lastColumn) {
  const destination = (each) => {
    if (each.state === "repeating") return pill("repeats", "accent");
    if (each.state === "in-window") return pill(`window of ${counted(each.messages, "message")}`, "accent");
    return [text(shortName(each.topic)), each.state === "in-flight" && [" ", pill("in flight", "good")]];
  };
  const columns = [
    ["Due", (each) => (each.due ? when(each.due, context.now) : muted("on a count or flush"))],
    ["Key", (each) => [keyLink(context, each, each.aggregation_id), html("small", {}, text(each.message_type ?? ""))], "text"],
    ["Route", (each) => text(each.route), "text wide"],
    ["Bound for", destination, "wide"],
    ["Published", (each) => each.publish_time && when(each.publish_time, context.now), "wide"],
    lastColumn ?? ["Bytes", (each) => whole(each.size), "number wide"],
  ];
  return table(columns, items, (each) => JSON.stringify([each.key_id, each.message_type, each.message_id, each.route, each.topic]));
}

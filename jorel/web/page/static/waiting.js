// What is waiting?

import { bulkButtons } from "./bulk.js";
import { html } from "./dom.js";
import { counted, shortName, whole } from "./format.js";
import { loadPage, pageCard, pager } from "./paging.js";
import { chooser, empty, keyLink, moment, muted, pill, routeChooser, row, table, text, when } from "./parts.js";
import { narrows, polls, searchNotes, selectorFields, selectorOf } from "./selector.js";

const KINDS = [[null, "Outputs and windows"], ["outputs", "Only outputs"], ["windows", "Only windows"]];

export const waiting = {
  tab: "Waiting",
  needs: "list_waiting",
  polls,
  load: (context) => loadPage("waiting", { ...selectorOf(context), only: context.query.only }, context.query.cursor),
  head: (context) => [
    row(html("h1", {}, "Waiting"), chooser(context, "only", "Kind", KINDS), routeChooser(context)),
    selectorFields(context, "Due", bulkButtons(context)),
  ],
  body(context, page) {
    const nothing =
      narrows(context) || context.query.only
        ? empty("Nothing that waits matches", "Try a wider filter.")
        : empty("Nothing is waiting", "A message waits here until it is due.", "jorel publish hello --delay 10m --id order-1042");
    const { where, due_after, due_before } = context.query;
    const listOf = (items) => waitingTable(context, items, { singly: Boolean(where || due_after || due_before) });
    return [searchNotes(context, page), pageCard(context, page, listOf, nothing)];
  },
  foot: pager,
};

function destination(each, singly) {
  if (each.state === "repeating") return pill("repeats", "accent");
  if (each.state === "in-window") return pill(singly ? "in a window" : `window of ${counted(each.messages, "message")}`, "accent");
  return [text(shortName(each.topic)), each.state === "in-flight" && [" ", pill("in flight", "good")]];
}

/** `singly` says that each member of a window has a row. */
export function waitingTable(context, items, { withPipeline, controls, singly } = {}) {
  const due = (each) => [when(each.due, context), !context.stale && html("small", {}, moment(each.due))];
  const columns = [
    ["Key", (each) => [keyLink(each, each.aggregation_id), html("small", {}, text(each.message_type ?? ""))], "text lead"],
    ["Due", (each) => (each.due ? due(each) : muted("on a count or flush"))],
    withPipeline && ["Pipeline", (each) => text(each.pipeline)],
    ["Route", (each) => text(each.route), "text"],
    ["Bound for", (each) => destination(each, singly)],
    ["Published", (each) => each.publish_time && when(each.publish_time, context), "extra"],
    controls ? ["", controls, "act"] : ["Bytes", (each) => whole(each.size), "number extra"],
  ];
  // A window is described by its first message, which may change while it waits.
  const keyOf = (each) => [each.pipeline, each.key_id, each.message_type, each.route, each.topic, each.topic && each.message_id];
  return table(columns, items, keyOf);
}

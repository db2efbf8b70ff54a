// What is waiting?

import { html } from "./dom.js";
import { counted, shortName, sum, whole } from "./format.js";
import { loadPage, pageCard, pager } from "./paging.js";
import { chooser, empty, keyLink, moment, muted, pill, routeChooser, row, table, text, when } from "./parts.js";

const KINDS = [[null, "Outputs and windows"], ["outputs", "Only outputs"], ["windows", "Only windows"]];

export const waiting = {
  tab: "Waiting",
  needs: "list_waiting",
  load: ({ pipeline, query }) => loadPage("waiting", { pipeline: pipeline.name, route: query.route, only: query.only }, query.cursor),
  head: (context) => row(html("h1", {}, "Waiting"), chooser(context, "only", "Kind", KINDS), routeChooser(context)),
  body(context, page) {
    const { route, only } = context.query;
    const nothing =
      route != null || only
        ? empty("Nothing that waits matches", "Try another route or kind.")
        : empty("Nothing is waiting", "A message waits here until it is due.", "jorel publish hello --delay 10m --id order-1042");
    return pageCard(context, page, (items) => waitingTable(context, items), nothing);
  },
  foot: (context, page) => pager(context, page, total(context)),
};

function total({ routes, query }) {
  const count = (name) => sum(routes.filter((each) => (query.route ?? each.route) === each.route).map((each) => each[name]));
  const parts = [query.only !== "windows" && counted(count("waiting"), "output"), query.only !== "outputs" && counted(count("windows"), "window")];
  return `${parts.filter(Boolean).join(" and ")} in all`;
}

function destination(each) {
  if (each.state === "repeating") return pill("repeats", "accent");
  if (each.state === "in-window") return pill(`window of ${counted(each.messages, "message")}`, "accent");
  return [text(shortName(each.topic)), each.state === "in-flight" && [" ", pill("in flight", "good")]];
}

export function waitingTable(context, items, { withPipeline, controls } = {}) {
  const due = (each) => [when(each.due, context), !context.stale && html("small", {}, moment(each.due))];
  const columns = [
    ["Key", (each) => [keyLink(each, each.aggregation_id), html("small", {}, text(each.message_type ?? ""))], "text lead"],
    ["Due", (each) => (each.due ? due(each) : muted("on a count or flush"))],
    withPipeline && ["Pipeline", (each) => text(each.pipeline)],
    ["Route", (each) => text(each.route), "text"],
    ["Bound for", destination],
    ["Published", (each) => each.publish_time && when(each.publish_time, context), "extra"],
    controls ? ["", controls, "act"] : ["Bytes", (each) => whole(each.size), "number extra"],
  ];
  // A window is described by its first message, which may change while it waits.
  const keyOf = (each) => [each.pipeline, each.key_id, each.message_type, each.route, each.topic, each.topic && each.message_id];
  return table(columns, items, keyOf);
}

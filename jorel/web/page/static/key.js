// What happened to order 1042? The search covers every pipeline.

import { poll, post } from "./api.js";
import { reasonOf, viewButton } from "./dead-letters.js";
import { ask } from "./dialog.js";
import { html } from "./dom.js";
import { counted, duration, exact, shortName } from "./format.js";
import { card, empty, keyed, keyLink, moment, muted, notice, routeName, row, table, text, when } from "./parts.js";
import { action } from "./toast.js";
import { waitingTable } from "./waiting.js";

const TONES = { received: "accent", sent: "good", dead: "bad", expired: "bad", cancelled: "warn", control: "warn" };

export const key = {
  needs: "trace_key",
  /** Spaces around an id are most likely from a paste, but they may be part of it. */
  async load({ query: { id = "" } }) {
    const trace = await poll("trace", { id });
    const found = trace.events.length || trace.waiting.length || trace.dead_letters.length;
    return found || [id, ""].includes(id.trim()) ? trace : poll("trace", { id: id.trim() });
  },
  head: ({ query }) => row(html("h1", {}, muted("Key "), text(query.id ?? ""))),
  body(context, trace) {
    const [kept, withPipeline] = [`Events are kept for ${duration(trace.kept_seconds)}`, context.status.pipelines.length > 1];
    const letterColumns = [
      ["Reason", reasonOf, "text lead"],
      withPipeline && ["Pipeline", (each) => text(each.pipeline)],
      ["When", (each) => when(each.created, context)],
      ["", (each) => viewButton(context, each.id), "act"],
    ];
    const waits = waitingTable(context, trace.waiting, { withPipeline, controls: (each) => controls(context, each, trace) });
    const advice = `The search covers every pipeline, and needs a message's whole aggregation-id, in the same case. ${kept}.`;
    return [
      trace.truncated && notice("warn", "This key has more than fits here. Its latest events are shown."),
      trace.waiting.length > 0 && card("Waiting now", null, waits),
      trace.dead_letters.length > 0 && card("Dead letters", null, table(letterColumns, trace.dead_letters, (each) => each.id)),
      trace.events.length
        ? card("Timeline", muted(kept), timeline(trace, withPipeline))
        : card(null, null, empty("No events for this key", advice)),
    ];
  },
};

function timeline(trace, withPipeline) {
  const named = (id) => (id === trace.id ? text(id) : keyLink({ key_id: id }));
  const entry = ({ at, outcome, pipeline, route, detail, due, key_id, from_key_id, message_type: type, message_id: id }, key) => {
    const moved = outcome === "rekeyed" || outcome === "windowed";
    const [, verb, who] = outcome === "control" ? detail.match(/^(.*?)(?: by (.*))?$/s) : [];
    const told = outcome === "sent" ? ["to ", text(shortName(detail))] : detail && outcome !== "control" && text(detail);
    const said = [
      moved ? ["from ", named(from_key_id), outcome === "rekeyed" ? " to " : " into the window of ", named(key_id)] : told,
      !moved && key_id !== trace.id && ["as ", named(key_id)],
      withPipeline && ["in pipeline ", text(pipeline)],
      route && ["on route ", routeName(route)],
      type && type !== route && ["type ", text(type)],
      outcome === "received" && due && `due ${exact(due)}`,
      who ? ["by ", text(who)] : id === "operator" && "by an operator",
      id !== "operator" && muted("message ", text(id)),
    ].filter(Boolean);
    return html(
      "li",
      { key, class: TONES[outcome] ?? "muted" },
      html("strong", {}, verb ? text(verb) : outcome.replace("-", " ")),
      moment(at),
      html("span", {}, said.map((part, index) => [index > 0 && " · ", part])),
    );
  };
  return html("ol", { class: "timeline" }, keyed(trace.events, Object.values).map(([event, key]) => entry(event, key)));
}

function controls(context, { pipeline, key_id, message_type, aggregation_id }, trace) {
  const name = { pipeline, id: key_id, type: message_type ?? "" };
  const shown = key_id?.startsWith("jorel-key:") && aggregation_id ? `${aggregation_id} (${key_id})` : key_id;
  const scope = html("p", {}, "This reaches all that waits for ", text(shown ?? ""), name.type && [" with type ", text(name.type)], " in pipeline ", text(pipeline), ".");
  const flush = async () => {
    const { waiting, in_windows, paused_routes } = await post("flush", name);
    return `Flushed ${counted(waiting + in_windows, "message")}.${paused_routes.length ? " A paused route holds them." : ""}`;
  };
  const cancel = async () => {
    const { caught, too_late, dead_letters } = await post("cancel", name);
    const late = too_late ? " It came too late for some, which were sent or in flight." : "";
    return `Cancelled ${counted(caught, "message")}.${late}${dead_letters ? ` ${counted(dead_letters, "dead letter")} can no longer be replayed.` : ""}`;
  };
  const hasLetters = trace.dead_letters.some((each) => each.pipeline === pipeline && each.message_type === name.type && !each.cancelled);
  const lost = notice(hasLetters ? "warn" : "muted", "Any dead letters of the key are cancelled too, and can then never be replayed.");
  return html(
    "div",
    { class: "row end" },
    context.may("flush_key") && action(context, "Flush", () => ask("Send now, ahead of time?", scope, ["Send now", "primary", flush])),
    context.may("cancel_key") &&
      action(context, "Cancel", () => ask("Cancel for good?", [scope, lost], ["Cancel messages", "danger", cancel]), { class: "danger" }),
  );
}

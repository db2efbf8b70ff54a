// Cancelling, flushing and erasing all the waiting messages that are selected.

import { post } from "./api.js";
import { ask } from "./dialog.js";
import { html } from "./dom.js";
import { counted, whole } from "./format.js";
import { narrows, onCounted, selectorOf, throughAll } from "./selector.js";
import { action } from "./toast.js";

const VERBS = [
  {
    verb: "Erase",
    done: "Erased",
    needs: "erase",
    path: "erase",
    counts: "erase/count",
    kind: "danger",
    about: "It takes matching dead letters too, and the history of their keys. This cannot be undone.",
  },
  {
    verb: "Cancel",
    done: "Cancelled",
    needs: "cancel_selected",
    path: "waiting/cancel",
    counts: "waiting/count",
    kind: "danger",
    about: "Other messages of their keys stay. This cannot be undone.",
  },
  {
    verb: "Flush",
    done: "Flushed",
    needs: "flush_selected",
    path: "waiting/flush",
    counts: "waiting/count",
    kind: "primary",
    about: "They go now, ahead of time. A window that holds one of them fires with all its messages.",
  },
];

function confirm({ verb, done, path, kind, about }, order, found, named) {
  const work = async () => {
    const swept = await throughAll(post, path, order);
    const said = [
      `${done} ${counted(swept.count, "message")}.`,
      swept.in_flight > 0 && `${whole(swept.in_flight)} were in flight, and may land.`,
      swept.left > 0 && `Left ${whole(swept.left)} that came or changed after the count.`,
      swept.paused_routes.length > 0 && "A paused route holds them.",
    ].filter(Boolean).join(" ");
    // Too much for a toast, and too important to fade.
    const unreached = html("ul", {}, swept.out_of_reach.map((each) => html("li", {}, each)));
    if (swept.out_of_reach.length) ask(said, [html("p", {}, "An erase cannot reach:"), unreached]);
    return said;
  };
  const parts = `${whole(found.in_windows)} of them are in windows${found.dead_letters ? `, and ${whole(found.dead_letters)} are dead letters` : ""}.`;
  return ask(`${verb} ${counted(found.count, "message")}?`, [named, html("p", {}, `${parts} ${about}`)], [`${verb} messages`, kind, work]);
}

/** They do not go by kind, so they are off while the list does. */
export function bulkButtons(context) {
  const off = context.failed || !narrows(context) || Boolean(context.query.only);
  const title = off ? "Give a route, a condition or a time, for both outputs and windows" : null;
  const work = (each) => () => onCounted(each.counts, selectorOf(context), confirm.bind(null, each));
  return VERBS.map((each) => context.may(each.needs) && action(context, `${each.verb} matching`, work(each), { class: each.kind, off, title }));
}

// Dead letters: why each is one, and replaying or purging them.

import { get, post } from "./api.js";
import { body } from "./body.js";
import { ask } from "./dialog.js";
import { html } from "./dom.js";
import { counted, exact, whole } from "./format.js";
import { loadPage, pageCard, pager } from "./paging.js";
import { empty, facts, filterField, keyLink, muted, notice, pill, routeChooser, routeName, row, table, text, when } from "./parts.js";
import { mayProbe, narrows, onCounted, polls, searchNotes, selectorFields, selectorOf, throughAll } from "./selector.js";
import { action } from "./toast.js";

const [REPLAY, PURGE] = ["replay_dead_letters", "purge_dead_letters"];

export const reasonOf = (letter) => [text(letter.reason), letter.cancelled && [" ", pill("cancelled", "warn")]];
export const viewButton = (context, id) =>
  context.may("show_dead_letter") && action(context, "View", () => inspect(context, id), { "aria-label": `View dead letter ${id}` });

const filterOf = (context) => ({ ...selectorOf(context), reason: context.query.reason });

export const deadLetters = {
  tab: "Dead letters",
  needs: "list_dead_letters",
  polls,
  load: (context) => loadPage("dead-letters", filterOf(context), context.query.cursor),
  head(context) {
    const off = context.failed || !context.routes.some((route) => route.dead_letters);
    const bulk = (label, kind, work) => action(context, label, () => onCounted("dead-letters/count", filterOf(context), work), { class: kind, off });
    const buttons = [context.may(PURGE) && bulk("Purge matching", "danger", purge), context.may(REPLAY) && bulk("Replay matching", "primary", replayAll)];
    return [
      row(html("h1", {}, "Dead letters"), mayProbe(context) && filterField(context, "reason", "Filter by reason"), routeChooser(context)),
      selectorFields(context, "Dead", buttons),
    ];
  },
  body(context, page) {
    const columns = [
      ["Reason", reasonOf, "text lead"],
      ["Key", (each) => keyLink(each, each.attributes?.["aggregation-id"]), "text"],
      ["Route", (each) => routeName(each.route), "text"],
      ["When", (each) => when(each.created, context)],
      ["", (each) => viewButton(context, each.id), "act"],
    ];
    const nothing =
      narrows(context) || context.query.reason
        ? empty("No dead letters match", "Try a wider filter.")
        : empty("No dead letters", "A message that cannot go on is kept here whole, with the reason, until you replay or purge it.");
    return [searchNotes(context, page), pageCard(context, page, (items) => table(columns, items, (each) => each.id), nothing)];
  },
  foot: pager,
};

const mendField = () =>
  html(
    "label",
    {},
    "Mend attributes before a replay. A new delay counts from now.",
    html("textarea", { name: "mend", rows: 2, spellcheck: false, placeholder: "delay=1h sets one\n-Delay removes one" }),
  );

function parseMend(typed) {
  const lines = typed.split("\n").map((line) => line.trim()).filter(Boolean);
  const unclear = lines.find((line) => !line.includes("=") && !line.startsWith("-"));
  if (unclear) throw new Error(`"${unclear}" is neither name=value nor -name. Nothing was replayed`);
  return {
    set: Object.fromEntries(lines.filter((line) => line.includes("=")).map((line) => line.split(/\s*=\s*(.*)/, 2))),
    unset: lines.filter((line) => !line.includes("=")).map((line) => line.slice(1)),
  };
}

const replaying = (selection) => [
  "Replay",
  "primary",
  async ({ mend }) => {
    const { replayed, dead_again, cancelled } = await throughAll(post, "dead-letters/replay", { ...selection, ...parseMend(mend) });
    const again = dead_again ? ` ${whole(dead_again)} failed again.` : "";
    return `Replayed ${whole(replayed)}.${again}${cancelled ? ` Left ${whole(cancelled)} whose key was cancelled.` : ""}`;
  },
];

function replayAll(selection, { count }, named) {
  const about = muted("Inputs run through today's config. Outputs go to their own topic again. Those whose key was cancelled are left.");
  return ask(`Replay ${counted(count, "dead letter")}?`, [named, about, mendField()], replaying(selection));
}

function purge(selection, { count }, named) {
  const work = async () => `Purged ${whole((await throughAll(post, "dead-letters/purge", selection)).purged)}.`;
  return ask(`Purge ${counted(count, "dead letter")}?`, [named, html("p", {}, "This cannot be undone.")], ["Purge", "danger", work]);
}

async function inspect({ may }, id) {
  const letter = await get(`dead-letters/${id}`);
  const [attributes, replays] = [Object.entries(letter.attributes).sort(), may(REPLAY) && !letter.cancelled];
  const content = [
    notice("bad", reasonOf(letter)),
    letter.cancelled && notice("warn", "Its key was cancelled, so it cannot be replayed."),
    facts([
      ["Route", letter.route || null],
      ["Stage", letter.stage],
      ["Topic", letter.topic],
      ["Published", exact(letter.publish_time)],
      ["Message id", letter.message_id || null],
      ["Ordering key", letter.ordering_key || null],
    ]),
    attributes.length > 0 && [html("h2", {}, "Attributes"), facts(attributes)],
    body(letter.data_base64, `dead-letter-${id}`),
    replays && mendField(),
  ];
  const purging = ["Purge", "danger", () => purge({ ids: [id] }, { count: 1 }, facts([["Id", `${id}`]]))];
  return ask(`Dead letter ${id}`, content, ...[may(PURGE) && purging, replays && replaying({ ids: [id] })].filter(Boolean));
}

// Dead letters: why each is one, and replaying or purging them.

import { get, post } from "./api.js";
import { html } from "./dom.js";
import { counted, exact, visible, whole } from "./format.js";
import { ask, button, card, empty, facts, keyLink, muted, notice, pager, pill } from "./parts.js";
import { routeChooser, routeName, row, table, text, when } from "./parts.js";

const SHOWN_CHARACTERS = 20000;
const REPLAY = ["Replay", "primary"];
const PURGE = ["Purge", "danger"];

export const reasonOf = (letter) => [text(letter.reason), letter.cancelled && [" ", pill("cancelled", "warn")]];
export const viewButton = ({ action }, id) => button("View", action(() => inspect(id)), { "aria-label": `View dead letter ${id}` });

export async function deadLetters(context) {
  const { pipeline, query, now, action } = context;
  const filter = { pipeline: pipeline.name, route: query.route, reason: query.reason };
  const page = await get("dead-letters", { ...filter, cursor: query.cursor, limit: 50 });
  const columns = [
    ["When", (each) => when(each.created, now), "wide"],
    ["Route", (each) => routeName(each.route), "text wide"],
    ["Key", (each) => keyLink(context, each, each.attributes["aggregation-id"]), "text"],
    ["Reason", reasonOf, "text"],
    ["", (each) => viewButton(context, each.id), "number"],
  ];
  const narrowed = query.route != null || query.reason || query.cursor;
  const nothing = narrowed
    ? empty("No dead letters match", "Try another route, a shorter part of the reason, or the first page.")
    : empty("No dead letters", "A message that cannot go on is kept here whole, with the reason, until you replay or purge it.");
  const reach = query.route != null || typedReason(query) ? "matching" : "all";
  const disabled = !context.routes.some((route) => route.dead_letters);
  const bulk = ([verb, kind], work) => button(`${verb} ${reach}`, action(() => onMatching(context, work)), { class: kind, disabled });
  return [
    row(
      html("h1", {}, "Dead letters"),
      reasonFilter(context),
      routeChooser(context, "dead-letters"),
      bulk(PURGE, purge),
      bulk(REPLAY, replayAll),
    ),
    card(null, null, page.items.length ? table(columns, page.items, (each) => each.id) : nothing),
    pager(context, "dead-letters", page.next),
  ];
}

function reasonFilter({ query, place, link, refresh }) {
  const onchange = ({ target }) => (location.hash = link("dead-letters", { ...place().query, cursor: null, reason: target.value || null }));
  const label = "Filter by reason";
  const field = { id: "reason", type: "search", placeholder: label, "aria-label": label, value: query.reason };
  return html("input", { ...field, "data-key": query.reason ?? "", onchange, oninput: refresh });
}

/** What the field will hold once this query is shown. It keeps what was typed until the address has another reason. */
function typedReason({ reason = "" }) {
  const field = document.getElementById("reason");
  return field?.dataset.key === reason ? field.value : reason;
}

/** Counts by the filter as it stands at the click, which the list may not show yet, and holds `work` to that count. */
async function onMatching({ pipeline, place }, work) {
  const filter = { pipeline: pipeline.name, route: place().query.route, reason: document.getElementById("reason").value || null };
  const { count, as_of } = await get("dead-letters/count", filter);
  const named = facts([
    ["Pipeline", filter.pipeline],
    ["Route", filter.route === "" ? "No route" : (filter.route ?? "All routes")],
    filter.reason ? ["Reason holds", filter.reason] : ["Reason", "Any"],
  ]);
  return count ? work({ ...filter, as_of }, count, named) : "No dead letters match.";
}

const mendField = () =>
  html(
    "label",
    {},
    "Mend attributes before a replay",
    html("textarea", { name: "mend", rows: 2, spellcheck: "false", placeholder: "delay=60 sets one\n-Delay removes one" }),
  );

function parseMend(typed) {
  const lines = typed.split("\n").map((line) => line.trim()).filter(Boolean);
  const unclear = lines.find((line) => !line.includes("=") && !line.startsWith("-"));
  if (unclear) throw new Error(`"${unclear}" is neither name=value nor -name. Nothing was replayed.`);
  return {
    set: Object.fromEntries(lines.filter((line) => line.includes("=")).map((line) => line.split(/\s*=\s*(.*)/, 2))),
    unset: lines.filter((line) => !line.includes("=")).map((line) => line.slice(1)),
  };
}

async function replay(selection, mend) {
  const { replayed, dead_again, cancelled } = await post("dead-letters/replay", { ...selection, ...parseMend(mend) });
  const again = dead_again ? ` ${whole(dead_again)} failed again.` : "";
  return `Replayed ${whole(replayed)}.${again}${cancelled ? ` Left ${whole(cancelled)} whose key was cancelled.` : ""}`;
}

async function replayAll(selection, count, named) {
  const about = html("p", { class: "muted" }, "Inputs run through today's config. Outputs go to their own topic again.");
  const answer = await ask(`Replay ${counted(count, "dead letter")}?`, [named, about, mendField()], REPLAY);
  return answer && replay(selection, answer.mend);
}

async function purge(selection, count, named) {
  if (!(await ask(`Purge ${counted(count, "dead letter")}?`, [named, html("p", {}, "This cannot be undone.")], PURGE))) return null;
  return `Purged ${whole((await post("dead-letters/purge", selection)).purged)}.`;
}

async function inspect(id) {
  const letter = await get(`dead-letters/${id}`);
  const attributes = Object.entries(letter.attributes).sort();
  const content = [
    notice("bad", reasonOf(letter)),
    facts([
      ["Route", letter.route],
      ["Stage", letter.stage],
      ["Topic", letter.topic],
      ["Published", exact(letter.publish_time)],
      ["Message id", letter.message_id],
      ["Ordering key", letter.ordering_key],
    ].filter(([, value]) => value)),
    attributes.length > 0 && [html("h2", {}, "Attributes"), facts(attributes)],
    html("h2", {}, "Body ", muted(counted(letter.size, "byte"))),
    letter.size > 0 && html("pre", {}, visible(letter.data.slice(0, SHOWN_CHARACTERS))),
    letter.data.length > SHOWN_CHARACTERS && muted(`This is its start. For all of it: jorel dead-letters show ${id}`),
    mendField(),
  ];
  const answer = await ask(`Dead letter ${id}`, content, PURGE, REPLAY);
  return answer && (answer.choice === "Purge" ? purge({ ids: [id] }, 1, facts([["Id", `${id}`]])) : replay({ ids: [id] }, answer.mend));
}

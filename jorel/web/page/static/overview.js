// Is it keeping up? The verdict is the server's, and covers every pipeline. The figures are one pipeline's.

import { link } from "./address.js";
import { poll, post } from "./api.js";
import { sparkline } from "./charts.js";
import { html } from "./dom.js";
import { bound, compact, counted, duration, shortName, sum, whole } from "./format.js";
import { graph } from "./graph.js";
import { card, muted, notice, pill, routeChooser, routeName, row, table, text, TONES, when } from "./parts.js";
import { plots } from "./plots.js";
import { action } from "./toast.js";

const ROUTE_STATES = { attention: "stopped", stopped: "stopped", "not-reading": "no input", behind: "catching up" };

const perSecond = (rate) => (rate && rate < 0.1 ? "<0.1" : compact(rate));
const held = (route) => route.waiting + route.in_windows;

export const overview = {
  tab: "Overview",
  needs: "get_charts",
  async load({ pipeline, query, may }) {
    const listing = may("list_pipelines") ? poll("pipelines") : [];
    const [charts, pipelines] = await Promise.all([poll("charts", { pipeline: pipeline.name, route: query.route }), listing]);
    return { charts, pipelines };
  },
  head(context) {
    const { level, summary, findings } = context.status.health;
    const told = ({ kind, level, pipeline, detail, error }) =>
      kind === "paused" && pipeline === context.pipeline.name // its row says so
        ? null
        : notice(level === "ok" ? "muted" : level, text(detail), error && [": ", text(error)], elsewhere(context, pipeline));
    return [
      row(context.stale ? html("h1", {}, "Health unknown") : html("h1", { class: TONES[level] }, summary), routeChooser(context)),
      html("div", { class: "stack" }, findings.map(told)),
    ];
  },
  body(context, { charts, pipelines }) {
    const routes = context.routes.filter((each) => (context.query.route ?? each.route) === each.route);
    const subscriptions = pipelines.find((each) => each.name === context.pipeline.name)?.subscriptions ?? [];
    const reads = subscriptions.length > 0 && muted("Reads ", text(subscriptions.map(shortName).join(", ")));
    return [
      tiles(context, routes, charts),
      card("Routes", reads, routeTable(context, routes.filter((each) => each.route || each.dead_letters), charts)),
      pipelines.length > 1 && graph(pipelines, context),
      plots(charts),
    ];
  },
};

const elsewhere = ({ pipeline: shown }, pipeline) =>
  pipeline && pipeline !== shown.name && [" ", html("a", { href: link("", { pipeline }) }, "Show ", text(pipeline))];

/** Those of the pipeline as a whole, and of these routes. */
const findingsOf = ({ status, pipeline }, routes) =>
  status.health.findings.filter((each) => each.pipeline === pipeline.name && (each.route === null || routes.some(({ route }) => route === each.route)));

function overdueTile(context, routes, total) {
  const oldest = Math.max(0, ...routes.map((route) => route.oldest_overdue_seconds));
  const window = total("windows") && context.pipeline.oldest_overdue_window_seconds;
  const notes = [
    oldest > 0 && `the oldest by ${duration(oldest)}`,
    window > 0 && `a window is overdue by ${duration(window)}`,
    total("limited") > 0 && `${whole(total("limited"))} held by a rate limit`,
  ];
  const isLate = findingsOf(context, routes).some(({ kind }) => kind === "late" || (kind === "paused" && oldest));
  const calm = context.stale ? "when last seen" : "nothing is past due";
  return ["Overdue", `${whole(total("overdue"))}${window ? "+" : ""}`, notes.filter(Boolean).join("; ") || calm, isLate && "warn"];
}

function tiles(context, routes, charts) {
  const total = (name) => sum(routes.map((route) => route[name]));
  const tile = (label, figure, note, tone) =>
    html("section", { class: "card tile", "aria-label": label }, muted(label), html("strong", { class: tone }, figure), muted(note));
  const latest = charts.last_hour.slice(-2).findLast((minute) => minute.lateness_p99_ms);
  const windows = total("windows") ? `${whole(total("in_windows"))} of them in ${counted(total("windows"), "window")}` : "no open windows";
  const newlyDead = sum(charts.last_hour.map((minute) => minute.dead));
  return html(
    "div",
    { class: "tiles" },
    tile("Waiting", whole(sum(routes.map(held))), windows),
    tile(...overdueTile(context, routes, total)),
    tile("Sent a second", perSecond(total("sent_per_second")), `${perSecond(total("received_per_second"))} received`),
    latest
      ? tile("Lateness, p99", bound(latest, "p99"), `median ${bound(latest, "p50")}`, latest.lateness_p99_over && "warn")
      : tile("Lateness, p99", "–", "nothing sent lately"),
    tile("Dead letters", whole(total("dead_letters")), `${whole(newlyDead)} new in the last hour`, total("dead_letters") > 0 && "bad"),
  );
}

function state(context, route) {
  if (context.stale) return pill("unknown", "muted");
  if (route.paused) return pill("paused", "warn");
  // The pipeline's overdue window is not this route's, if its own next one is yet to come.
  const isOwn = (each) => each.kind !== "late" || each.route || (route.next_window && Date.parse(route.next_window) < context.now);
  const gravest = findingsOf(context, [route]).find(isOwn);
  if (gravest) return pill(ROUTE_STATES[gravest.kind] ?? gravest.kind, gravest.level);
  return route.limited ? pill("rate limited", "accent") : pill("on time", "good");
}

function nextDue(context, { next_due, next_window, next_window_or_later: orLater, windows }) {
  if (next_window && !(next_due && Date.parse(next_due) < Date.parse(next_window))) return [when(next_window, context), orLater && " or later"];
  return next_due ? when(next_due, context) : muted(windows ? "on a count or flush" : "–");
}

function toggle(context, { pipeline, route, paused }) {
  const [verb, path] = paused ? ["Resume", "resume"] : ["Pause", "pause"];
  const work = async () => {
    await post(path, { pipeline, route });
    return paused ? `Resumed ${route}.` : `Paused ${route}. It still stores what arrives.`;
  };
  return route !== "" && context.may(`${path}_route`) && action(context, verb, work, { "aria-label": `${verb} ${route}` });
}

function routeTable(context, routes, charts) {
  const linked = (count, view, { route }, tone) => (count ? html("a", { href: link(view, { route }), class: tone }, whole(count)) : muted("0"));
  const topics = (route) => [...new Set(route.lanes.map((lane) => shortName(lane.topic)))].join(", ");
  const hour = ({ route }) => charts.routes.find((each) => each.route === route)?.sent ?? [0, 0, 0];
  const aside = (count, what) => count > 0 && html("small", {}, `${whole(count)} ${what}`);
  const columns = [
    ["Route", (each) => [html("strong", {}, routeName(each.route)), html("small", {}, text(topics(each)))], "text lead"],
    ["State", (each) => each.route !== "" && state(context, each)],
    ["Waiting", (each) => [linked(held(each), "waiting", each), aside(each.in_windows, "in windows"), aside(each.limited, "rate limited")], "number"],
    ["Overdue", (each) => linked(each.overdue, "waiting", each, "warn"), "number"],
    ["Next due", (each) => nextDue(context, each)],
    ["Sent a second", (each) => perSecond(each.sent_per_second), "number"],
    // Without the current minute, which is not yet full and would look like a drop.
    ["Last hour", (each) => sparkline(hour(each).slice(0, -1), `${whole(sum(hour(each)))} sent in the last hour`), "extra"],
    ["Dead letters", (each) => linked(each.dead_letters, "dead-letters", each, "bad"), "number"],
    ["", (each) => toggle(context, each), "act"],
  ];
  return table(columns, routes, (each) => [each.pipeline, each.route]);
}

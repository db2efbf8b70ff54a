// Is it keeping up?

import { get, post } from "./api.js";
import { sparkline } from "./charts.js";
import { html } from "./dom.js";
import { compact, counted, duration, shortName, sum, whole } from "./format.js";
import { graph } from "./graph.js";
import { button, card, muted, notice, pill, routeChooser, routeName, row, table, text, when } from "./parts.js";
import { plots } from "./plots.js";

const LATE_SECONDS = 5; // anything is overdue for the moment that its publish takes
const LONG_TRANSACTION_SECONDS = 600;

const LAG_CAUSES = {
  "not-reading": "no replica is reading its input",
  backlog: "it is reading the backlog of a gap",
  "late-input": "its input arrives late",
  feeder: "it is fed by a pipeline that is behind, ",
};

const failing = (route) => route.lanes.filter((lane) => lane.failures);
const isLate = (route) => route.oldest_overdue_seconds > LATE_SECONDS;
const perSecond = (rate) => (rate && rate < 0.1 ? "<0.1" : compact(rate));

export async function overview(context) {
  const { pipeline, query } = context;
  const charts = await get("charts", { pipeline: pipeline.name, route: query.route });
  const pipelines = context.status.pipelines.length > 1 ? await get("pipelines") : [];
  const routes = context.routes.filter((each) => (query.route ?? each.route) === each.route);
  const [tone, verdict] = judge(pipeline, routes);
  return [
    row(html("h1", { class: tone }, verdict), routeChooser(context, "")),
    html("div", { class: "stack" }, warnings(context, routes)),
    tiles(context, routes, charts),
    routeTable(context, routes.filter((each) => each.route || each.dead_letters), charts),
    pipelines.length > 1 && graph(pipelines, context),
    plots(charts),
  ];
}

function judge(pipeline, routes) {
  if (pipeline.attention) return ["bad", "This pipeline needs attention"];
  if (!pipeline.running) return ["bad", "No replica is running this pipeline"];
  if (routes.some((route) => failing(route).length)) return ["bad", "A topic is failing"];
  if (pipeline.ingest_lag_seconds) return ["warn", "Catching up"];
  const late = routes.some((route) => isLate(route) && !route.paused);
  if (late || pipeline.oldest_overdue_window_seconds > LATE_SECONDS) return ["warn", "Running late"];
  const paused = routes.filter((route) => route.paused).length;
  return paused ? ["warn", `${counted(paused, "route")} paused`] : ["good", "Keeping up"];
}

function warnings({ status, pipeline }, routes) {
  const [lag, transaction] = [pipeline.ingest_lag_seconds, status.oldest_transaction_seconds];
  const held = pipeline.held && " Keyed messages and windows wait for it, in case a cancel is in the backlog.";
  const retrying = (lane) =>
    notice("bad", "Publishing to ", text(shortName(lane.topic)), " fails and is being retried: ", text(lane.error ?? ""));
  const retryingSome = (lane) =>
    notice("warn", `Retrying ${whole(lane.retrying)} of the messages for `, text(shortName(lane.topic)), ": ", text(lane.error ?? ""));
  return [
    status.pipelines.map((each) => each.attention && notice("bad", `Pipeline ${each.name} needs attention: `, text(each.attention))),
    lag > 0 && notice("warn", `Ingest is ${duration(lag)} behind: ${LAG_CAUSES[pipeline.lag_cause]}`, text(pipeline.lagging_feeder ?? ""), ".", held),
    routes.flatMap(failing).map(retrying),
    routes.flatMap((route) => route.lanes.filter((lane) => lane.retrying && !lane.failures)).map(retryingSome),
    transaction > LONG_TRANSACTION_SECONDS &&
      notice("warn", `A transaction has been open in Postgres for ${duration(transaction)}, which slows delivery.`),
  ];
}

function tiles(context, routes, charts) {
  const total = (name) => sum(routes.map((route) => route[name]));
  const tile = (label, figure, note, tone) =>
    html("section", { class: "card tile", "aria-label": label }, muted(label), html("strong", { class: tone }, figure), muted(note));
  const oldest = Math.max(0, ...routes.map((route) => route.oldest_overdue_seconds));
  const latest = charts.last_hour.slice(-2).findLast((minute) => minute.lateness_p99_ms);
  const windows = total("windows")
    ? `and ${whole(total("in_windows"))} in ${counted(total("windows"), "window")}`
    : "no open windows";
  const newlyDead = sum(charts.last_hour.map((minute) => minute.dead));
  return html(
    "div",
    { class: "tiles" },
    tile("Waiting", whole(total("waiting")), windows),
    tile("Overdue", whole(total("overdue")), oldest ? `the oldest by ${duration(oldest)}` : "nothing is past due", routes.some(isLate) && "warn"),
    tile("Sent a second", perSecond(total("sent_per_second")), `${perSecond(total("received_per_second"))} received`),
    latest
      ? tile("Lateness, p99", `≤ ${duration(latest.lateness_p99_ms / 1000)}`, `median ≤ ${duration(latest.lateness_p50_ms / 1000)}`)
      : tile("Lateness, p99", "–", "nothing sent lately"),
    tile("Dead letters", whole(total("dead_letters")), `${whole(newlyDead)} new in the last hour`, total("dead_letters") > 0 && "bad"),
  );
}

function state(route) {
  if (route.paused) return pill("paused", "warn");
  if (failing(route).length) return pill("failing", "bad");
  return isLate(route) ? pill("late", "warn") : pill("on time", "good");
}

function routeTable({ link, now, action }, routes, charts) {
  const linked = (count, view, { route }, tone) =>
    count ? html("a", { href: link(view, { route }), class: tone }, whole(count)) : muted("0");
  const topics = (route) => [...new Set(route.lanes.map((lane) => shortName(lane.topic)))].join(", ");
  const hour = ({ route }) => charts.routes.find((each) => each.route === route)?.sent ?? [0, 0, 0];
  const toggle = ({ pipeline, route, paused }) => {
    const verb = paused ? "Resume" : "Pause";
    const work = async () => {
      await post(verb.toLowerCase(), { pipeline, route });
      return paused ? `Resumed ${route}.` : `Paused ${route}. It still stores what arrives.`;
    };
    return button(verb, action(work), { "aria-label": `${verb} ${route}`, "data-key": verb });
  };
  const columns = [
    ["Route", (each) => [html("strong", {}, routeName(each.route)), html("small", { class: "wide" }, text(topics(each)))], "text"],
    ["State", (each) => each.route !== "" && state(each), "wide"],
    ["Waiting", (each) => linked(each.waiting + each.in_windows, "waiting", each), "number"],
    ["Overdue", (each) => linked(each.overdue, "waiting", each, isLate(each) && "warn"), "number"],
    ["Next due", (each) => (each.next_due ? when(each.next_due, now) : muted("–")), "wide"],
    ["Sent a second", (each) => perSecond(each.sent_per_second), "number wide"],
    // Without the current minute, which is not yet full and would look like a drop.
    ["Last hour", (each) => sparkline(hour(each).slice(0, -1), `${whole(sum(hour(each)))} sent in the last hour`), "wide"],
    ["Dead letters", (each) => linked(each.dead_letters, "dead-letters", each, "bad"), "number wide"],
    ["", (each) => each.route !== "" && toggle(each), "number"],
  ];
  return card("Routes", null, table(columns, routes, (each) => JSON.stringify([each.pipeline, each.route])));
}

// The overview's charts: the last hour, and what falls due.

import { barChart, countScale, millisecondScale } from "./charts.js";
import { html } from "./dom.js";
import { bound, clock, counted, sum, whole, ZONE, zonedClock } from "./format.js";
import { card, empty, muted } from "./parts.js";

const LATE_MS = 5000;
const everyQuarter = (start) => new Date(start).getMinutes() % 15 === 0 && clock(start);

export const plots = (charts) =>
  html(
    "div",
    { class: "charts" },
    sent(charts.last_hour),
    lateness(charts.last_hour),
    due("hour", "minute", charts.due_next_hour, everyQuarter),
    due("day", "hour", charts.due_next_day, (start, index) => index % 6 === 0 && clock(start)),
    html("p", { class: "muted" }, `Times are in ${ZONE}.`),
  );

function sent(minutes) {
  const total = sum(minutes.map((minute) => minute.sent));
  const bars = minutes.map(({ start, sent, received }) => ({
    values: [sent],
    title: `${zonedClock(start)}: ${whole(sent)} sent, ${whole(received)} received`,
    tick: everyQuarter(start),
  }));
  const summary = `${whole(total)} in the last hour, by the minute`;
  return total
    ? card("Sent", muted(summary), barChart(bars, countScale, summary))
    : card("Sent", null, empty("Nothing sent in the last hour", "Publish a message, and watch it here.", "jorel publish hello --delay 5"));
}

function lateness(minutes) {
  const bars = minutes.map((minute) => ({
    values: [minute.lateness_p99_ms, minute.lateness_p50_ms],
    title: `${zonedClock(minute.start)}: ${minute.lateness_p99_ms ? `median ${bound(minute, "p50")}, p99 ${bound(minute, "p99")}` : "nothing sent"}`,
    tick: everyQuarter(minute.start),
    tone: minute.lateness_p99_over ? "bad" : minute.lateness_p99_ms > LATE_MS ? "warn" : "good",
  }));
  return minutes.some((minute) => minute.lateness_p99_ms)
    ? card("Lateness", muted("median, and p99 in the paler shade"), barChart(bars, millisecondScale, "Lateness by the minute"))
    : card("Lateness", null, empty("No lateness to show", "This is how long after its due time each output went out."));
}

function due(span, step, slots, tickOf) {
  const [title, total] = [`Due in the next ${span}`, sum(slots.map((slot) => slot.count))];
  const bars = slots.map(({ start, count }, index) => ({
    values: [count],
    title: `From ${zonedClock(start)}: ${whole(count)} due`,
    tick: tickOf(start, index),
  }));
  const summary = `${counted(total, "output")}, by the ${step}`;
  return total
    ? card(title, muted(summary), barChart(bars, countScale, summary))
    : card(title, null, empty(`Nothing falls due in the next ${span}`, "Delayed outputs show here. Open windows are not counted."));
}

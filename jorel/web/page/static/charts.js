import { html, svg } from "./dom.js";
import { compact, duration } from "./format.js";

const percent = (share) => `${(100 * share).toFixed(2)}%`;

/** A scale has labels for its top, middle and bottom, and gives a value's share of the height. */
export function countScale(most) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  const top = [1, 2, 3, 4, 6, 8, 10].map((step) => step * magnitude).find((each) => each >= most && each % 2 === 0);
  return { labels: [top, top / 2, 0].map(compact), share: (count) => count / top };
}

/** Logarithmic, so that one slow minute does not flatten the rest. */
export function millisecondScale(most) {
  const top = [100, 10_000, 3_600_000].find((each) => each >= most);
  const labels = [top, Math.sqrt(top), 1].map((ms) => `${ms === 3_600_000 ? "≥ " : ""}${duration(ms / 1000)}`);
  return { labels, share: (ms) => Math.log(ms) / Math.log(top) };
}

/**
 * A bar is {values, title, tick, tone}: its last value is drawn solid, over any paler one.
 * Lengths are percentages, so the chart fits any width and its text never stretches.
 */
export function barChart(bars, scaleFor, description) {
  const scale = scaleFor(Math.max(...bars.flatMap((bar) => bar.values)));
  const width = 1 / bars.length;
  const grid = ["0%", "50%", "100%"].map((y) => svg("line", { x1: 0, x2: "100%", y1: y, y2: y }));
  const rectangle = (index, value) => {
    const height = Math.max(scale.share(value), 0.02);
    const [x, y] = [percent((index + 0.13) * width), percent(1 - height)];
    return svg("rect", { class: "bar", x, y, width: percent(0.74 * width), height: percent(height), rx: 2 });
  };
  const columns = bars.map(({ values, title, tone }, index) =>
    svg(
      "g",
      { class: tone ?? "accent" },
      svg("title", {}, title),
      svg("rect", { class: "slot", x: percent(index * width), width: percent(width), height: "100%" }),
      values.map((value) => value > 0 && rectangle(index, value)),
    ),
  );
  const ticks = bars.map(
    ({ tick }, index) => tick && svg("text", { x: percent((index + 0.5) * width), y: 16, "text-anchor": "middle" }, tick),
  );
  return html(
    "div",
    { class: "chart" },
    html("div", { class: "scale" }, scale.labels.map((label) => html("span", {}, label))),
    svg("svg", { role: "img", "aria-label": description }, grid, columns),
    svg("svg", { class: "ticks", "aria-hidden": true }, ticks),
  );
}

export function sparkline(counts, description) {
  const top = Math.max(1, ...counts);
  const points = counts.map((count, index) => `${(120 * index) / (counts.length - 1)},${25 - (23 * count) / top}`).join(" ");
  return svg(
    "svg",
    { class: "spark", viewBox: "0 0 120 26", role: "img", "aria-label": description },
    svg("polygon", { points: `0,25 ${points} 120,25` }),
    svg("polyline", { points }),
  );
}

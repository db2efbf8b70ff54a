// What feeds what: pipelines in columns, with their sources to the left and what they send to on the right.

import { link } from "./address.js";
import { html, svg } from "./dom.js";
import { shortName } from "./format.js";
import { card } from "./parts.js";

const [HEIGHT, LANE, GAP_X, GAP_Y, LETTER, PADDING] = [32, 8, 56, 12, 7.3, 28];

function connect(pipelines) {
  const nodes = new Map();
  const node = (kind, name) => {
    const id = `${kind} ${name}`;
    if (!nodes.has(id)) nodes.set(id, { kind, name, column: 0, height: HEIGHT });
    return nodes.get(id);
  };
  const edges = pipelines.flatMap((each) => {
    const own = node("pipeline", each.name);
    const sources = each.source ? [`${each.name}/${each.source}`] : each.subscriptions;
    const targets = [["pipeline", each.feeds], ["topic", each.topics], ["sink", each.sinks]];
    const sends = targets.flatMap(([kind, names]) => names.map((name) => [own, node(kind, name)]));
    return [...sources.map((source) => [node("source", source), own]), ...sends];
  });
  return [[...nodes.values()], edges];
}

/** Names are never cut. Two that end alike, as in two projects, are given whole. */
function label(nodes) {
  for (const alike of Map.groupBy(nodes, ({ kind, name }) => `${kind} ${shortName(name)}`).values()) {
    for (const node of alike) node.label = alike.length > 1 ? node.name : shortName(node.name);
  }
}

function assignColumns(nodes, edges) {
  // Bounded, since a new config file can make a cycle with a managed pipeline.
  for (let pass = 0, moved = true; moved && pass < nodes.length; pass++) {
    moved = false;
    for (const [from, to] of edges) if (to.column <= from.column) [to.column, moved] = [from.column + 1, true];
  }
  const used = [...new Set(nodes.map((node) => node.column))].sort((a, b) => a - b);
  for (const node of nodes) node.column = used.indexOf(node.column);
}

/** An edge gets a lane of its own in each column that it crosses, so it never runs behind a box. */
function lanesOf([from, to]) {
  const back = to.column <= from.column;
  const length = back ? from.column - to.column + 1 : to.column - from.column - 1;
  return Array.from({ length }, (_, n) => ({ column: back ? from.column - n : from.column + 1 + n, height: LANE, label: "", back }));
}

function place(slots) {
  let x = GAP_X / 2;
  for (const column of Object.values(Object.groupBy(slots, (slot) => slot.column))) {
    const width = PADDING + LETTER * Math.max(8, ...column.map((slot) => slot.label.length));
    let y = 1;
    for (const slot of column) {
      Object.assign(slot, { x, y, width, middle: y + slot.height / 2 });
      y += slot.height + GAP_Y;
    }
    x += width + GAP_X;
  }
}

function line([from, ...rest]) {
  let [x, y, heading] = [from.x + from.width, from.middle, 1];
  const parts = rest.map((slot) => {
    const [entry, exit, next] = slot.back ? [slot.x + slot.width, slot.x, -1] : [slot.x, slot.x + slot.width, 1];
    const curve = `C${x + (heading * GAP_X) / 2} ${y} ${entry - (next * GAP_X) / 2} ${slot.middle} ${entry} ${slot.middle}`;
    [x, y, heading] = [exit, slot.middle, next];
    return curve + (slot.kind ? "m-6 -4l6 4l-6 4" : `H${exit}`);
  });
  return svg("path", { d: `M${from.x + from.width} ${from.middle}${parts.join("")}` });
}

export function graph(pipelines, { pipeline, status }) {
  const [nodes, edges] = connect(pipelines);
  label(nodes);
  assignColumns(nodes, edges);
  const paths = edges.map((edge) => [edge[0], ...lanesOf(edge), edge[1]]);
  const slots = [...new Set([...nodes, ...paths.flat()])];
  place(slots);
  const box = ({ kind, name, label, x, y, width, middle }) => {
    const isPipeline = kind === "pipeline";
    const finding = isPipeline && status.health.findings.find((each) => each.pipeline === name);
    const drawn = [
      svg("title", {}, finding ? finding.detail : `${kind} ${name}`),
      svg("rect", { x, y, width, height: HEIGHT, rx: isPipeline ? 6 : HEIGHT / 2 }),
      svg("text", { x: x + width / 2, y: middle }, label),
    ];
    const properties = { key: name, href: link("", { pipeline: name }), "aria-current": name === pipeline.name ? "true" : null, class: finding?.level };
    return isPipeline ? svg("a", properties, drawn) : svg("g", {}, drawn);
  };
  const size = (axis, extent) => Math.max(...slots.map((slot) => slot[axis] + slot[extent]));
  const drawing = svg("svg", { width: size("x", "width") + GAP_X / 2, height: size("y", "height") + 1 }, paths.map(line), nodes.map(box));
  return card("Pipelines", null, html("div", { class: "graph" }, drawing));
}

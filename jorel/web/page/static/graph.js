// What feeds what: pipelines in columns, with their sources to the left and what they send to on the right.

import { html, svg } from "./dom.js";
import { shortName } from "./format.js";
import { card } from "./parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, LETTERS] = [170, 32, 56, 12, 22];

function connect(pipelines) {
  const nodes = new Map();
  const node = (kind, name) => {
    const id = `${kind} ${name}`;
    if (!nodes.has(id)) nodes.set(id, { kind, name, column: 0 });
    return nodes.get(id);
  };
  const edges = pipelines.flatMap((each) => {
    const own = Object.assign(node("pipeline", each.name), { attention: each.attention });
    const sources = each.source ? [`${each.name}/${each.source}`] : each.subscriptions;
    const targets = [["pipeline", each.feeds], ["topic", each.topics], ["sink", each.sinks]];
    const sends = targets.flatMap(([kind, names]) => names.map((name) => [own, node(kind, name)]));
    return [...sources.map((source) => [node("source", source), own]), ...sends];
  });
  return [[...nodes.values()], edges];
}

function place(nodes, edges) {
  // Bounded, since a new config file can make a cycle with a managed pipeline.
  for (let pass = 0, moved = true; moved && pass < nodes.length; pass++) {
    moved = false;
    for (const [from, to] of edges) if (to.column <= from.column) [to.column, moved] = [from.column + 1, true];
  }
  const columns = [...new Set(nodes.map((node) => node.column))].sort((a, b) => a - b);
  const filled = columns.map(() => 0);
  for (const node of nodes) {
    const index = columns.indexOf(node.column);
    Object.assign(node, { x: 1 + index * (WIDTH + GAP_X), y: 1 + filled[index]++ * (HEIGHT + GAP_Y) });
  }
}

export function graph(pipelines, { link, pipeline }) {
  const [nodes, edges] = connect(pipelines);
  place(nodes, edges);
  const line = ([from, to]) => {
    const [x, y, endX, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
    const curve = `M${x} ${y}C${x + GAP_X / 2} ${y} ${endX - GAP_X / 2} ${endY} ${endX} ${endY}`;
    return svg("path", { d: `${curve}m-6 -4l6 4l-6 4` });
  };
  const box = ({ kind, name, x, y, attention }) => {
    const [label, isPipeline] = [shortName(name), kind === "pipeline"];
    const drawn = [
      svg("title", {}, `${kind} ${name}`, attention && ` needs attention: ${attention}`),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: isPipeline ? 6 : HEIGHT / 2 }),
      svg("text", { x: x + WIDTH / 2, y: y + HEIGHT / 2 }, label.length > LETTERS ? `${label.slice(0, LETTERS - 1)}…` : label),
    ];
    const properties = { href: link("", { pipeline: name }), "aria-current": name === pipeline.name, class: attention && "bad" };
    return isPipeline ? svg("a", properties, drawn) : svg("g", {}, drawn);
  };
  const size = (axis, extent) => Math.max(...nodes.map((node) => node[axis])) + extent + 1;
  const drawing = svg("svg", { width: size("x", WIDTH), height: size("y", HEIGHT) }, edges.map(line), nodes.map(box));
  return card("Pipelines", null, html("div", { class: "graph" }, drawing));
}

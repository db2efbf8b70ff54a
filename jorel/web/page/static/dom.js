// Preact keeps the nodes that it can, so a redraw loses no focus or selection. A string only ever becomes a text node.

export { h as html, h as svg, render } from "./vendor/preact.js";

/** Asks the frame to draw itself again, at once. */
export const redraw = () => dispatchEvent(new Event("redraw"));

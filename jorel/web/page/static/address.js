// What is shown is in the address, so that it can be pasted into a ticket.

import { queryString } from "./api.js";
import { redraw } from "./dom.js";

export function place() {
  const [name, query] = location.hash.slice(2).split(/\?(.*)/);
  return { name, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** The address of a view, in the pipeline that is shown. */
export const link = (name, query = {}) => `#/${name}${queryString({ pipeline: place().query.pipeline, ...query })}`;

/** Draws before it returns, so that the next click or key finds the new view and not the old one. */
export function go(address, state = null) {
  if (address !== location.hash) history.pushState(state, "", address);
  redraw();
}

/** The same view, from its first page, with other filters. */
export function narrow(changes) {
  const { name, query } = place();
  go(link(name, { ...query, cursor: null, ...changes }));
}

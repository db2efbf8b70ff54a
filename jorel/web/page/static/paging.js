// Lists that come a page at a time. A cursor only leads forward, so those of earlier pages are kept in the tab's history.

import { go, link, place } from "./address.js";
import { poll } from "./api.js";
import { html } from "./dom.js";
import { whole } from "./format.js";
import { button, card, empty, muted } from "./parts.js";

const PAGE_SIZE = 50;
const MOST_SKIPPED = 10;

/** Passes over empty pages, which a search with a condition gives when it runs out of time. */
export async function loadPage(path, filter, cursor) {
  for (let skipped = 0, unevaluated = 0; ; skipped++) {
    const page = await poll(path, { ...filter, cursor, limit: PAGE_SIZE });
    unevaluated += page.unevaluated ?? 0;
    if (page.items.length || !page.next || skipped === MOST_SKIPPED) return { ...page, unevaluated };
    cursor = page.next;
  }
}

/** `nothing` is shown only where the whole list is empty. */
export function pageCard({ query }, page, listOf, nothing) {
  if (page.items.length) return card(null, null, listOf(page.items));
  if (page.next) return card(null, null, empty("None found so far", "The next page searches further."));
  return card(null, null, query.cursor ? empty("That was the last of them", "Earlier pages may hold more.") : nothing);
}

/** Its buttons stay where they are, on every page and while one loads, so the focus does too. */
export function pager({ query }, page) {
  const earlier = query.cursor ? history.state?.earlier : []; // unknown for an address that was pasted
  const turn = (cursor, before) => () => {
    go(link(place().name, { ...query, cursor }), { earlier: before });
    scrollTo(0, 0);
  };
  const where = [earlier && `Page ${whole(earlier.length + 1)}`, page?.total != null && `${whole(page.total)} in all`].filter(Boolean).join(" · ");
  return html(
    "div",
    { class: "row end pager" },
    muted(where),
    button("First", query.cursor ? turn(null, []) : null, { "aria-label": "First page" }),
    button("Previous", earlier?.length ? turn(earlier.at(-1), earlier.slice(0, -1)) : null, { "aria-label": "Previous page" }),
    button("Next", page?.next ? turn(page.next, earlier && [...earlier, query.cursor ?? null]) : null, { "aria-label": "Next page" }),
  );
}

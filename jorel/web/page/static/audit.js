// Who did what?

import { html } from "./dom.js";
import { whole } from "./format.js";
import { loadPage, pageCard, pager } from "./paging.js";
import { empty, moment, muted, row, table, text } from "./parts.js";

const given = (value) => value && text(value);
const COLUMNS = [
  ["Action", (each) => html("strong", {}, text(each.action)), "lead"],
  ["Who", (each) => text(each.who), "text"],
  ["When", (each) => moment(each.at)],
  ["Pipeline", (each) => given(each.pipeline)],
  ["Route", (each) => given(each.route), "text"],
  ["Target", (each) => given(each.target), "text"],
  ["Count", (each) => each.count != null && whole(each.count), "number"],
];

export const audit = {
  tab: "Audit",
  needs: "list_audit",
  load: ({ query }) => loadPage("audit", {}, query.cursor),
  head: () => row(html("h1", {}, "Audit"), muted("What operators did in every pipeline, newest first")),
  body: (context, page) =>
    pageCard(
      context,
      page,
      (items) => table(COLUMNS, items, (each) => [each.at, each.who, each.action]),
      empty("Nobody has acted yet", "Each cancel, flush, pause, replay and purge is recorded here."),
    ),
  foot: pager,
};

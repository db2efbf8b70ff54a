// Acting, and telling the user how it goes.

import { secondsAwaited } from "./api.js";
import { html, redraw } from "./dom.js";
import { duration, visible } from "./format.js";
import { button } from "./parts.js";

const SHOWN_MS = 6000;
const HUNG_SECONDS = 5;
let said = null;

function say(message, failed = false) {
  said = message && { message, failed, until: failed ? Infinity : Date.now() + SHOWN_MS };
  redraw();
}

export const refresh = () => dispatchEvent(new Event("acted"));
export const failed = (error) => `That failed: ${error.message}.`;

export function progress() {
  const seconds = secondsAwaited();
  if (seconds === null) return null;
  return seconds < HUNG_SECONDS ? "Working…" : `No answer after ${duration(seconds)}. It may still be done.`;
}

export function toast() {
  const [working, last] = [progress(), said && Date.now() < said.until ? said : null];
  const dismiss = last?.failed && !working && button("Dismiss", () => say(null));
  return html("div", { id: "toast", role: "status" }, working ?? (last && visible(last.message)), dismiss);
}

/** A button for `work`, which resolves to what to tell the user. It does nothing on data that may be old. */
export function action({ stale }, label, work, { off, ...more } = {}) {
  const onclick = async ({ currentTarget: pressed }) => {
    if (pressed.ariaBusy) return;
    pressed.ariaBusy = "true";
    say(null);
    await work().then(say, (error) => say(failed(error), true));
    pressed.ariaBusy = null;
    refresh();
  };
  return button(label, stale || off ? null : onclick, more);
}

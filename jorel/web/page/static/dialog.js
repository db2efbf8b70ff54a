// Asking before an action. The dialog stays until the action has succeeded, so a failure loses nothing that was typed.

import { html, render } from "./dom.js";
import { visible } from "./format.js";
import { button } from "./parts.js";
import { failed, progress } from "./toast.js";

const open = new Map(); // each dialog, with the function that draws it

export const drawDialogs = () => open.forEach((draw) => draw());
export const closeDialogs = () => open.forEach((_, dialog) => dialog.close());

/**
 * A choice is [label, class, work], where `work` takes the dialog's fields and resolves to what to tell the user,
 * or to null to stay. This resolves to the same, or to null if the user goes back.
 */
export async function ask(title, content, ...choices) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  let [working, outcome, problem] = [null, null, null];
  const choose = async (work) => {
    if (working) return;
    problem = null;
    working = work(Object.fromEntries(new FormData(dialog.firstChild)));
    outcome = await working.catch((error) => void (problem = failed(error)));
    working = null;
    if (outcome) dialog.close();
    else drawDialogs();
  };
  const form = () =>
    html(
      "form",
      { onsubmit: (event) => event.preventDefault() },
      // Focus starts at the top. On a button, it would scroll a long dialog to its end.
      html("h1", { tabindex: -1, autofocus: true }, title),
      content,
      html(
        "footer",
        { class: "row end" },
        html("p", { role: "alert", class: problem ? "bad" : "muted" }, working ? progress() : problem && visible(problem)),
        button(choices.length ? "Back" : "Close", () => dialog.close()),
        choices.map(([label, kind, work]) => button(label, () => choose(work), { class: kind })),
      ),
    );
  dialog.ariaLabel = title;
  open.set(dialog, () => render(form(), dialog));
  drawDialogs();
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  open.delete(dialog);
  dialog.remove();
  return working ?? outcome; // closing it does not take back what was sent
}

// A message's body: text as text, anything else as bytes, and either as a file.

import { html } from "./dom.js";
import { counted, visible } from "./format.js";
import { button, muted, pill, row } from "./parts.js";

const SHOWN_CHARACTERS = 20000;
const SHOWN_BYTES = 2048;

function asText(bytes) {
  try {
    return bytes.includes(0) ? null : new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return null;
  }
}

function download(bytes, name) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

export function body(base64, fileName) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  if (!bytes.length) return html("h2", {}, "Body ", muted("empty"));
  const text = asText(bytes);
  const hex = () => Array.from(bytes.subarray(0, SHOWN_BYTES), (byte) => byte.toString(16).padStart(2, "0")).join(" ");
  const [kind, ending, shown, cut] =
    text === null
      ? [pill("binary, in hex", "warn"), "bin", hex(), bytes.length > SHOWN_BYTES]
      : [pill("text", "muted"), "txt", visible(text.slice(0, SHOWN_CHARACTERS)), text.length > SHOWN_CHARACTERS];
  return [
    row(html("h2", {}, "Body ", muted(counted(bytes.length, "byte")), " ", kind), button("Download", () => download(bytes, `${fileName}.${ending}`))),
    html("pre", { tabindex: 0 }, shown),
    cut && muted("This is its start. The download has all of it."),
  ];
}

// The token goes in a header and never in a cookie, so another site cannot make a request that carries it.

import { redraw } from "./dom.js";

export class Problem extends Error {
  /** `status` is 0 where no answer came. */
  constructor(message, status) {
    super(message);
    this.status = status;
    this.isRefusal = status >= 400 && status < 500;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

const PATIENCE_MS = 30000;
const awaited = new Set();

export const queryString = (values) => {
  const given = Object.entries(values).filter(([, value]) => value != null);
  return given.length ? `?${new URLSearchParams(given)}` : "";
};

async function call(path, options) {
  const utf8 = String.fromCharCode(...new TextEncoder().encode(token.get()));
  const headers = { authorization: `Bearer ${utf8}`, "content-type": "application/json" };
  const silence = () => {
    throw new Problem("the replica does not answer", 0);
  };
  const response = await fetch(`api/v1/${path}`, { ...options, headers }).catch(silence);
  if (response.ok) return response.json().catch(silence);
  const problem = await response.json().catch(() => ({}));
  throw new Problem(problem.detail ?? `the answer was ${response.status}`, response.status);
}

/** For what the user has asked for, and now waits for. */
async function inPlainSight(answer) {
  const request = { since: Date.now() };
  awaited.add(request);
  redraw();
  try {
    return await answer;
  } finally {
    awaited.delete(request);
    redraw();
  }
}

/** How long the user has waited for an answer, or null. */
export const secondsAwaited = () => (awaited.size ? (Date.now() - [...awaited][0].since) / 1000 : null);

/** For a view's data. `get` is for an action's. */
export const poll = (path, query = {}) => call(path + queryString(query), { signal: AbortSignal.timeout(PATIENCE_MS) });
export const get = (path, query = {}) => inPlainSight(call(path + queryString(query)));

export const post = (path, body) =>
  inPlainSight(call(path, { method: "POST", body: JSON.stringify(body) })).catch((error) => {
    if (!error.isRefusal) error.message += ". It may or may not have been done";
    throw error;
  });

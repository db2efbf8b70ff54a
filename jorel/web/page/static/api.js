// The token goes in a header and never in a cookie, so another site cannot make a request that carries it.

export class Refused extends Error {}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

const PATIENCE_MS = 15000;

export const queryString = (values) => {
  const given = Object.entries(values).filter(([, value]) => value != null);
  return given.length ? `?${new URLSearchParams(given)}` : "";
};

async function call(path, options) {
  const utf8 = String.fromCharCode(...new TextEncoder().encode(token.get()));
  const headers = { authorization: `Bearer ${utf8}`, "content-type": "application/json" };
  const response = await fetch(`api/v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("the replica does not answer");
  });
  if (response.status === 401) throw new Refused("the token was refused");
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the answer was ${response.status}`);
}

export const get = (path, query = {}) => call(path + queryString(query), { signal: AbortSignal.timeout(PATIENCE_MS) });
export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) });

// The admin API. Paths are relative, so the page works behind a proxy's prefix.

const tokenItem = "ration-token";
const readTimeout = 10_000;
// The server gives up on an edit first, and says why.
const editTimeout = 60_000;

export const token = {
  get: () => sessionStorage.getItem(tokenItem),
  set: (text) => sessionStorage.setItem(tokenItem, text),
  forget: () => sessionStorage.removeItem(tokenItem),
};

// Fires "unauthorized" when the server wants a token, or another one.
export const events = new EventTarget();

export class Refusal extends Error {
  constructor(status, { error, mistakes = [] }) {
    super(error);
    Object.assign(this, { status, mistakes });
  }
}

async function send(method, path, { query = {}, json, yaml, version } = {}) {
  const headers = new Headers();
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  if (version) headers.set("If-Match", version);
  if (method !== "GET") headers.set("Content-Type", yaml === undefined ? "application/json" : "application/yaml");
  const response = await fetch(`v1/${path}?${new URLSearchParams(query)}`, {
    method,
    headers,
    body: yaml ?? JSON.stringify(json),
    signal: AbortSignal.timeout(method === "GET" ? readTimeout : editTimeout),
  }).catch(() => {
    throw new Error("This replica does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) events.dispatchEvent(new Event("unauthorized"));
  throw new Refusal(response.status, await response.json().catch(() => ({ error: `The server answered ${response.status}.` })));
}

export const call = async (method, path, options) => (await send(method, path, options)).json();

export const get = (path, query) => call("GET", path, { query });

export const exportRule = async (rule) => (await send("GET", "export", { query: { rule } })).text();

// For a promise's catch: what does not exist becomes null.
export function orNull(error) {
  if (error.status !== 404) throw error;
  return null;
}

export function rulePath(rule) {
  if (/^\.\.?$/.test(rule)) throw new Error(`A browser cannot address a rule named “${rule}”: use rationctl.`);
  return `rules/${encodeURIComponent(rule)}`;
}

// Talks to the server, and goes on asking while it is away.

const TOKEN = "outlast.token";
const TIMEOUT_MS = 40_000;

let offered = null;

/** The token replaces the kept one only once the server has taken it, since a link may be stale. */
export const offerToken = (token) => (offered = token.trim());

export const session = new EventTarget();
export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const query = (params = {}) => {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
};

export function signOut() {
  offered = null;
  localStorage.removeItem(TOKEN);
  session.dispatchEvent(new Event("unknown"));
}

export async function request(path, params, options = {}) {
  const tried = offered, token = (tried ?? localStorage.getItem(TOKEN) ?? "").replace(/[^!-~]/g, "");
  const headers = { Authorization: `Bearer ${token}`, ...options.headers };
  const reply = await fetch(`v1/${path}${query(params)}`, { ...options, headers }).catch(() => {
    const unsure = options.method ? " Your request may or may not have reached it." : "";
    throw new Refused(0, `The server is not answering.${unsure}`);
  });
  if (tried !== null && reply.status === 401) {
    if (offered === tried) offered = null;
    return request(path, params, options);
  }
  if (tried !== null && tried === offered && reply.ok) {
    localStorage.setItem(TOKEN, token);
    offered = null;
  }
  if (reply.status === 401) session.dispatchEvent(new Event("unknown"));
  if (reply.status < 400) return reply;
  const body = await reply.json().catch(() => null);
  throw new Refused(reply.status, body?.error?.message ?? `The server replied ${reply.status}.`);
}

// An ID or an amount beyond 2**53 must be shown as it is, not rounded.
const exact = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON ? JSON.rawJSON(context.source) : value;

export const numeric = (value) => Number(value?.rawJSON ?? value);

export const parse = (text) => (/\d{16}/.test(text) ? JSON.parse(text, exact) : JSON.parse(text));

const withTimeout = () => ({ signal: AbortSignal.timeout(TIMEOUT_MS) });

export const get = async (path, params) => parse(await (await request(path, params, withTimeout())).text());

/** A key for one action. The server acts once on a key, however often the action is sent. */
export const newKey = () => [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/** With `seen`, the server refuses if what the person was shown has changed. */
export async function post(path, body = {}, seen = "") {
  const headers = { "Content-Type": "application/json", "If-Match": seen };
  const options = { method: "POST", body: JSON.stringify(body), headers };
  try {
    return parse(await (await request(path, {}, options)).text());
  } finally {
    session.dispatchEvent(new Event("changed"));
  }
}

/** A function that gives the reply, or null while that has not changed. */
export function changes(path, params) {
  let tag = "";
  return async () => {
    const headers = { "If-None-Match": tag };
    tag = ""; // After an error, the page needs all of it again.
    const reply = await request(path, params, { ...withTimeout(), headers });
    const found = reply.status === 304 ? null : parse(await reply.text());
    tag = reply.headers.get("ETag");
    return found;
  };
}

/** The start of a download as text, and whether that was all of it. */
export async function readStart(path, params, limit) {
  const reader = (await request(path, params)).body.getReader(), parts = [];
  for (let size = 0; size <= limit; ) {
    const { done, value } = await reader.read();
    if (done) return { text: await new Blob(parts).text(), whole: true };
    parts.push(value);
    size += value.length;
  }
  reader.cancel();
  return { text: await new Blob(parts).slice(0, limit).text(), whole: false };
}

/** Calls `look` until `signal` aborts. A slow answer makes it ask less often. */
export async function poll(signal, everyMs, look, onError = () => {}) {
  let wake, again;
  const hurry = () => ((again = true), wake?.());
  session.addEventListener("changed", hurry, { signal });
  document.addEventListener("visibilitychange", hurry, { signal });
  for (let first = true; !signal.aborted; first = false) {
    const began = performance.now();
    again = false;
    if (first || !document.hidden) await look().catch((error) => (error instanceof Refused ? onError(error) : reportError(error)));
    const rest = Math.min(Math.max(everyMs, 4 * (performance.now() - began)), 5000);
    if (!again) await new Promise((resolve) => setTimeout((wake = resolve), rest));
  }
}

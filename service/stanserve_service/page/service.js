// Requests to the service, and the key that goes with them.
import { blankSession, state, update } from "./state.js";

export const hasEnded = (work) => !["queued", "running"].includes(work.status);
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
export const problem = (detail, more) => Object.assign(new Error(detail), { detail, ...more });
const isSendable = (key) => /^[ -~]*$/.test(key);

const never = () => new Promise(() => {});

// Settles as `work` does, or never if the key changes first, so that nothing begun under one key goes on under another.
export async function whileKeyLasts(work) {
  const { signal } = state.session;
  await Promise.allSettled([work]);
  return signal.aborted ? never() : work;
}

function startSession(key, keyQuestion) {
  state.session.abort();
  if (key) sessionStorage.setItem("key", key);
  else sessionStorage.removeItem("key");
  update({ ...blankSession(), key, keyQuestion });
}

// An address for a picture or a download, which lasts no longer than the key.
export function addressOf(blob) {
  const url = URL.createObjectURL(blob);
  state.session.signal.addEventListener("abort", () => URL.revokeObjectURL(url));
  return url;
}

// Gives what `take` makes of the reply, or throws the service's problem. `path` is relative to /v1/.
async function call(path, take, { body, method = body ? "POST" : "GET", wait } = {}) {
  const { key, session } = state;
  const headers = { "Content-Type": "application/json" };
  if (wait) headers.Prefer = `wait=${wait}`;
  if (key && isSendable(key)) headers.Authorization = `Bearer ${key}`;
  let reply, content;
  try {
    reply = await whileKeyLasts(fetch(`v1/${path}`, { method, headers, body, cache: "no-store", signal: session.signal }));
    content = await whileKeyLasts(reply.ok ? take(reply) : reply.json());
  } catch {
    throw problem("The service cannot be reached.", { code: "unavailable" });
  }
  if (reply.ok) return content;
  if (reply.status === 401 && !state.keyQuestion) {
    startSession("", { problem: key && "The service does not accept that key." });
    return never();
  }
  throw problem(content.detail, content);
}

export const read = (path, options) => call(path, (reply) => (reply.status === 204 ? null : reply.json()), options);
export const readText = (path) => call(path, (reply) => reply.text());
export const readBlob = (path) => call(path, (reply) => reply.blob());
export const post = (path, fields) => read(path, { method: "POST", body: fields && JSON.stringify(fields) });

// Does what the user asked for, and says so if that fails.
export async function attempt(what, action) {
  update({ message: null });
  try {
    await action();
  } catch (error) {
    if (error.code !== "unauthorized") update({ message: `Could not ${what}. ${error.message}` });
  }
}

// A plain link could not send the key.
export const download = (path, name) =>
  attempt(`download ${name}`, async () => {
    const href = addressOf(await readBlob(path));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });

export const downloadTable = (batch) => download(`batches/${batch.id}/summary?format=csv&partial=true`, `${batch.id}.csv`);

// Returns whether the key can be tried.
export function useKey(typed) {
  const key = typed.trim();
  if (!isSendable(key)) {
    update({ keyQuestion: { problem: "A key has only ASCII characters. Look for a curly quote or a long dash." } });
    return false;
  }
  if (key === state.key) update({ keyQuestion: null });
  else startSession(key, null);
  return true;
}

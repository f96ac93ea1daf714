// Requests to the service, and the key that goes with them.
import { startSession, state, update } from "./state.js";

// How many seconds of silence end a request: for a record, and for what the service has to work out.
const QUICK = 20;
const SLOW = 300;
const SLOWEST_UPLOAD = 20_000; // Bytes a second.
const TRIES = 3;

export const hasEnded = (work) => !["queued", "running"].includes(work.status);
export const kindOf = (work) => (work.counts ? "batches" : "jobs");
export const pathOf = (work) => `${kindOf(work)}/${work.id}`;
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
export const problem = (detail, more) => Object.assign(new Error(detail), { detail, ...more });
export const query = (fields) =>
  new URLSearchParams(Object.entries(fields).filter(([, value]) => ![undefined, null, ""].includes(value)));

export const isOutage = (error) => error?.code === "unavailable";
export const isOver = (error) => isOutage(error) && !state.outage && state.contacts > error.contacts;
const outage = (detail, more) => problem(detail, { code: "unavailable", contacts: state.contacts, ...more });

const isSendable = (key) => /^[ -~]*$/.test(key);
const never = () => new Promise(() => {});

// Settles as `work` does, or never if the key changes first, so that nothing begun under one key goes on under another.
export async function whileKeyLasts(work) {
  const { signal } = state.session;
  await Promise.allSettled([work]);
  return signal.aborted ? never() : work;
}

// Gives the reply and its whole body. A body may take any time, as long as it keeps coming.
async function exchange(url, request, seconds, signals) {
  const ending = new AbortController();
  const end = () => ending.abort();
  let timer = setTimeout(end, seconds * 1000);
  for (const signal of signals) signal.addEventListener("abort", end);
  try {
    const reply = await fetch(url, { ...request, cache: "no-store", signal: ending.signal });
    const [reader, parts] = [reply.body?.getReader(), []];
    for (let part; (part = (await reader?.read())?.value);) {
      parts.push(part);
      clearTimeout(timer);
      timer = setTimeout(end, seconds * 1000);
    }
    return { reply, blob: new Blob(parts, { type: reply.headers.get("Content-Type") ?? "" }) };
  } catch {
    throw ending.signal.aborted
      ? outage("The service did not answer in time.", { isLate: true })
      : outage("The service cannot be reached.");
  } finally {
    clearTimeout(timer);
    for (const signal of signals) signal.removeEventListener("abort", end);
  }
}

// A proxy's reply is no problem document.
async function problemIn(reply, blob) {
  const found = blob.type.includes("json") ? JSON.parse(await blob.text()) : {};
  const detail = found.detail ?? `The service answered with the status ${reply.status}.`;
  return [502, 503, 504].includes(reply.status)
    ? outage(detail)
    : problem(detail, { ...found, retryAfter: Number(reply.headers.get("Retry-After")) });
}

async function send(path, take, options, signals) {
  const {
    body,
    method = body ? "POST" : "GET",
    type = "application/json",
    wait = 0,
    isSlow = Boolean(body),
    idempotencyKey,
  } = options;
  const headers = { "Content-Type": type };
  if (wait) headers.Prefer = `wait=${wait}`;
  if (idempotencyKey) headers["Idempotency-Key"] = idempotencyKey;
  if (state.key && isSendable(state.key)) headers.Authorization = `Bearer ${state.key}`;
  const size = body?.size ?? body?.length ?? 0;
  const { reply, blob } = await exchange(
    `v1/${path}`,
    { method, headers, body },
    (isSlow ? SLOW : QUICK) + wait + size / SLOWEST_UPLOAD,
    signals,
  );
  if (!reply.ok) throw await problemIn(reply, blob);
  return take(blob);
}

// Gives what `take` makes of the reply, or throws the service's problem. `path` is relative to /v1/.
// It never settles once the key has changed, or `options.signal` is aborted.
async function call(path, take, options = {}) {
  const signals = [state.session.signal, options.signal].filter(Boolean);
  const isUnwanted = () => signals.some((signal) => signal.aborted);
  for (let tried = 1; !isUnwanted(); tried++) {
    const [{ value, reason }] = await Promise.allSettled([send(path, take, options, signals)]);
    if (isUnwanted()) break;
    if (!reason) return value;
    if (reason.code === "unauthorized" && !state.keyQuestion) {
      startSession("", { problem: state.key && "The service does not accept that key." });
      break;
    }
    const isRepeatable =
      reason.code === "too_many_requests" || (options.idempotencyKey && isOutage(reason) && !reason.isLate);
    if (!isRepeatable || tried === TRIES) throw reason;
    await pause(Math.min(reason.retryAfter || tried / 2, 10));
  }
  return never();
}

export const read = (path, options) =>
  call(path, async (blob) => (blob.size ? JSON.parse(await blob.text()) : null), options);
export const readText = (path, options) => call(path, (blob) => blob.text(), options);
export const readBlob = (path, options) => call(path, (blob) => blob, { isSlow: true, ...options });
export const post = (path, fields, options) =>
  read(path, { method: "POST", body: fields && JSON.stringify(fields), ...options });
export const remove = (path) =>
  read(path, { method: "DELETE" }).catch((error) => (error.code === "not_found" ? null : Promise.reject(error)));

// Gives every record of a list that comes in pages.
export async function readAll(path, field, filters, options) {
  const found = [];
  let cursor = null;
  do {
    const page = await read(`${path}?${query({ ...filters, limit: 1000, cursor })}`, options);
    found.push(...page[field]);
    cursor = page.next;
  } while (cursor);
  return found;
}

// FNV-1a, twice. The browser's own digests need HTTPS, and the service refuses a key that two requests share.
function digest(text) {
  let [first, second] = [0x811c9dc5, text.length];
  for (let place = 0; place < text.length; place++) {
    first = Math.imul(first ^ text.charCodeAt(place), 0x01000193);
    second = Math.imul(second ^ first ^ (first >>> 15), 0x01000193);
  }
  return `${first >>> 0}-${second >>> 0}`;
}

// The same body on the same `occasion` gives the same job or batch, however often it is sent.
export const create = (kind, body, occasion, options) =>
  read(kind, { body, idempotencyKey: `page-${occasion}-${digest(body)}`, ...options });

// Does what the user asked for, and says so if that fails.
export async function attempt(what, action) {
  update({ message: null });
  try {
    await action();
  } catch (error) {
    if (error.code !== "unauthorized") update({ message: { what, error } });
  }
}

// Returns whether the key can be tried.
export function useKey(typed) {
  const key = typed.trim();
  if (isSendable(key)) startSession(key, null);
  else update({ keyQuestion: { problem: "A key has only ASCII characters. Look for a curly quote or a long dash." } });
  return isSendable(key);
}

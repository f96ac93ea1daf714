// The job or batch that the address names, as #id or #id/tab: finding it, and following it until it ends.
import { hasEnded, pathOf, pause, read } from "./service.js";
import { announce, change, state, update } from "./state.js";
import { counts, verdict } from "./words.js";

let visit = new AbortController(); // Ends the requests for what was shown before.

// A narrow screen shows one pane at a time. On a wide one, this only scrolls and moves the focus.
export function goTo(pane, { movesFocus = true } = {}) {
  const focused = document.activeElement;
  update({ pane });
  const element = document.getElementById(pane);
  element.scrollIntoView({ block: "start" });
  if (movesFocus || (focused !== document.body && !focused.offsetParent)) element.focus({ preventScroll: true });
}

// Takes the result away, but leaves the address, so that Back leads to it from the next job.
export function hide() {
  visit.abort();
  update({ shown: null, announcement: "" });
}

// `known` holds the tab, and anything that has been read already.
export function show(id, known = {}, how = {}) {
  if (location.hash.slice(1).split("/")[0] !== (id ?? ""))
    history.pushState(null, "", id ? `#${id}` : location.pathname);
  hide();
  if (!id) return update({ pane: state.pane === "shown" ? "request" : state.pane });
  update({ shown: { id, tab: "", ...known } });
  goTo("shown", how);
  visit = new AbortController();
  follow(id, visit.signal);
}

export function showAddress(how) {
  const [id, tab = ""] = location.hash.slice(1).split("/");
  if (id && id === state.shown?.id) update({ shown: { ...state.shown, tab }, pane: "shown" });
  else show(id || null, { tab }, how);
}

async function find(id, signal) {
  const at = (kind) => read(`${kind}/${encodeURIComponent(id)}`, { signal });
  return at("jobs").catch((error) => (error.code === "not_found" ? at("batches") : Promise.reject(error)));
}

const showMissing = (id) =>
  update({
    shown: { id, problem: `There is no job or batch ${id}. It may have been deleted, or be another account's.` },
  });

async function follow(id, signal) {
  let { work } = state.shown;
  while (true) {
    try {
      work = work ? await read(pathOf(work), { wait: work.counts ? 2 : 0.4, signal }) : await find(id, signal);
      change("shown", { work, problem: null });
      if (hasEnded(work)) return announce((work.counts ? counts : verdict)(work));
    } catch (error) {
      if (error.code === "not_found") return showMissing(id);
      change("shown", { problem: `${error.message} Trying again.` });
      await pause(1);
    }
  }
}

// Follows it again, as after a retry.
export function followAgain() {
  visit.abort();
  visit = new AbortController();
  follow(state.shown.id, visit.signal);
}

// Work that has ended can still be deleted or retried from elsewhere.
export async function refreshShown() {
  const work = state.shown?.work;
  if (!work || !hasEnded(work)) return;
  const now = await read(pathOf(work)).catch((error) => (error.code === "not_found" ? null : Promise.reject(error)));
  if (state.shown?.work !== work) return;
  if (!now) showMissing(work.id);
  else if (now.ended_at !== work.ended_at) followAgain();
}

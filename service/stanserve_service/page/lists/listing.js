// Reading the lists of jobs and batches. New rows come only when the user asks, so that a click never lands on another row.
import { attempt, kindOf, pathOf, query, read } from "../base/service.js";
import { change, state } from "../base/state.js";
import { STATUSES } from "../base/words.js";

export const PAGE = 10;
export const KINDS = ["jobs", "batches"];
const NOT_CONVERGED = "not converged";
const TYPING_MS = 250;

export const STATUS_CHOICES = [["", "any"], NOT_CONVERGED, ...STATUSES];
export const statusFilter = (status) => (status === NOT_CONVERGED ? { converged: false } : { status });

function readPage(kind, cursor) {
  const { search, status, derived } = state.filters;
  // Only a search for a label, such as shop=north, looks among the items of batches.
  const ofJobs = kind === "jobs" && { in_batch: search.includes("=") };
  return read(
    `${kind}?${query({ limit: PAGE, cursor, search: search.trim(), derived, ...statusFilter(status), ...ofJobs })}`,
  );
}

// Shows the page that the last of `cursors` leads to.
async function load(kind, cursors) {
  const { filters } = state;
  const page = await readPage(kind, cursors.at(-1));
  if (state.filters === filters) change(kind, { rows: page[kind], next: page.next, cursors, newer: 0 });
}

export const reloadList = (kind, cursors) => attempt(`list the ${kind}`, () => load(kind, cursors));

let typing;
export function filter(changes) {
  change("filters", changes);
  for (const kind of KINDS) change(kind, { rows: null, cursors: [], next: null, newer: 0 });
  clearTimeout(typing);
  typing = setTimeout(() => KINDS.forEach((kind) => reloadList(kind, [])), "search" in changes ? TYPING_MS : 0);
}

// Brings the rows up to date where they stand, and drops those that have been deleted.
export async function refreshList(kind) {
  const { rows, cursors } = state[kind];
  // The service may have to read every record for such a search, so it is not repeated.
  const isCostly = state.filters.search.trim() || state.filters.status === NOT_CONVERGED;
  if (!rows || (!rows.length && !isCostly)) return load(kind, cursors);
  if (!rows.length) return read(`${kind}?limit=1`); // An outage must still be noticed.
  const latest = isCostly ? [] : (await readPage(kind, cursors.at(-1)))[kind];
  const alone = (row) =>
    read(pathOf(row)).catch((error) => (error.code === "not_found" ? null : Promise.reject(error)));
  const fresh = await Promise.all(rows.map((row) => latest.find(({ id }) => id === row.id) ?? alone(row)));
  const newer = latest.filter(
    ({ id, created_at }) => created_at >= rows[0].created_at && !rows.some((row) => row.id === id),
  ).length;
  if (state[kind].rows === rows) change(kind, { rows: fresh.filter(Boolean), newer });
}

// With no `now`, the row goes.
export const replaceRow = (work, now) =>
  change(kindOf(work), {
    rows: state[kindOf(work)].rows?.flatMap((row) => (row.id === work.id ? (now ?? []) : row)) ?? null,
  });

// The job or batch that the address names: reading it, following it until it ends, and acting on it.
import { addressOf, attempt, hasEnded, pause, post, read, readBlob, readText } from "./service.js";
import { change, state, update } from "./state.js";
import { isPriorOnly } from "./words.js";

export const SHOWN_ITEMS = 50;
let visit = null; // Tells the requests for what is shown from those for what was.

// `known` holds anything that has been read already.
export function show(id, known = {}) {
  if (location.hash.slice(1) !== (id ?? "")) history.pushState(null, "", id ? `#${id}` : location.pathname);
  visit = Symbol();
  update({ shown: id && { id, ...known } });
  if (id) {
    document.getElementById("shown").scrollIntoView({ block: "start" });
    follow(id, visit);
  }
}

// Takes the result away, but leaves the address, so that Back leads to it from the next job.
export const hide = () => update({ shown: null });

export const showAddress = () => show(location.hash.slice(1) || null);

async function find(id) {
  const path = encodeURIComponent(id);
  const [job, batch] = await Promise.allSettled([read(`jobs/${path}`), read(`batches/${path}`)]);
  if (job.value || batch.value) return { job: job.value, batch: batch.value };
  throw job.reason.code === "not_found" ? batch.reason : job.reason;
}

async function results({ job, batch }) {
  if (job) return job.status === "succeeded" ? { summary: await read(`jobs/${job.id}/summary`) } : {};
  const [failed, table, some] = await Promise.all([
    read(`jobs?batch=${batch.id}&status=failed&limit=${SHOWN_ITEMS}`),
    read(`batches/${batch.id}/summary?partial=true&first=${SHOWN_ITEMS}`),
    // Either all the items of a formula are of the priors alone, or none is.
    batch.formula ? read(`jobs?batch=${batch.id}&status=succeeded&limit=1`) : { jobs: [] },
  ]);
  return { failures: failed.jobs.reverse(), rows: table.rows.filter((row) => row.name), ofPriors: some.jobs.some(isPriorOnly) };
}

async function follow(id, own) {
  const isCurrent = () => own === visit && state.shown?.id === id;
  let work = state.shown;
  while (isCurrent()) {
    try {
      const kind = work.job ? "job" : work.batch && "batch";
      const path = `${work.job ? "jobs" : "batches"}/${id}`;
      work = kind ? { [kind]: await read(path, { wait: work.job ? 0.4 : 2 }) } : await find(id);
      const found = await results(work);
      if (!isCurrent()) return;
      change("shown", { ...work, ...found, problem: null });
      if (hasEnded(work.job ?? work.batch)) return found.summary && work.job.keep_draws && drawPlot("trace", "");
    } catch (error) {
      if (!isCurrent()) return;
      if (error.code === "not_found") {
        return update({ shown: { id, problem: `There is no job or batch ${id}. It may have been deleted, or be another account's.` } });
      }
      change("shown", { problem: `${error.message} Trying again.` });
      await pause(1);
    }
  }
}

export async function drawPlot(kind, variables) {
  const { id, plot: earlier } = state.shown;
  const plot = { kind, variables };
  if (earlier?.url) URL.revokeObjectURL(earlier.url);
  change("shown", { plot });
  const drawn = await readBlob(`jobs/${id}/plots/${kind}?variables=${encodeURIComponent(variables)}`).then(
    (picture) => ({ url: addressOf(picture) }),
    (error) => ({ problem: error.message }),
  );
  if (state.shown?.plot === plot) change("shown", { plot: { ...plot, ...drawn } });
}

export const readLogs = (job) =>
  attempt("read the logs", async () => {
    const logs = await readText(`jobs/${job.id}/logs`);
    if (state.shown?.id === job.id) change("shown", { logs });
  });

const kindOf = (work) => (work.counts ? "batches" : "jobs");
const withRow = (kind, rowsFor) => change(kind, { rows: state[kind].rows?.flatMap(rowsFor) ?? null });

// `action` is cancel or retry.
export const act = (action, work) =>
  attempt(`${action} ${work.id}`, async () => {
    const now = await post(`${kindOf(work)}/${work.id}/${action}`);
    withRow(kindOf(work), (row) => (row.id === now.id ? now : row));
    if (action === "retry" && state.shown?.id === work.id) show(work.id);
  });

export const remove = (work) =>
  confirm(`Delete ${work.id}, with all its data and results?`) &&
  attempt(`delete ${work.id}`, async () => {
    await read(`${kindOf(work)}/${work.id}`, { method: "DELETE" });
    withRow(kindOf(work), (row) => (row.id === work.id ? [] : row));
    if (state.shown?.id === work.id) show(null);
  });

// The user's files, which are sent once and kept by the service as data sets. A job names its own in a label.
import { withAdvice } from "./advice.js";
import { post, query, read, remove } from "./service.js";
import { randomText, state } from "./state.js";

export const TABLE_FILES = ".csv,.tsv,.txt,.xlsx,.parquet";

// Each file as the browser gave it, by the page's record of it, so that it can be read again in another way.
export const originals = new WeakMap();

export const datasetOf = (work) => (/^[0-9a-f]{24}$/.test(work.labels.dataset) ? work.labels.dataset : null);
export const labelsFor = (file) => ({ file: file.name.slice(0, 200), dataset: file.id });

// Gives the file as the page holds it: its columns' kinds, and its first rows.
export async function describe(id, name) {
  const { kinds, rows, row_count, rows_examined, notes } = await post("tables", { dataset: id });
  return { id, name, kinds, rows, notes, count: row_count, isSampled: rows_examined < row_count };
}

// A file that cannot be read comes back with its `problem`.
// The bytes go as they are, since the browser would take any file for UTF-8 text. The service knows a workbook by them.
export async function upload(chosen, { retention, decimal, encoding }) {
  const isParquet = chosen.name.toLowerCase().endsWith(".parquet");
  const type = isParquet ? "application/vnd.apache.parquet" : "text/csv";
  const fields = { label: "stanserve=page", ...(!isParquet && { decimal, encoding: encoding.trim() }) };
  const send = (more) =>
    read(`datasets?${query({ ...fields, ...more })}`, { body: chosen, type, idempotencyKey: randomText() });
  // An operator who keeps work for less long refuses the retention, and then that limit holds.
  const sent = send({ retention }).catch((error) =>
    error.detail?.startsWith("retention is") ? send() : Promise.reject(error),
  );
  const file = await sent
    .then(({ id }) => describe(id, chosen.name))
    .catch((error) => ({ name: chosen.name, problem: withAdvice(error.message) }));
  originals.set(file, chosen);
  return file;
}

// Deletes a data set that the page sent, once neither the form nor any work refers to it. Failing that, it expires.
export async function release(id) {
  if (!id || [state.draft, state.formNote?.undo].some((draft) => draft?.file?.id === id)) return;
  const users = (kind) => read(`${kind}?limit=1&label=dataset=${id}`).then((page) => page[kind]);
  const found = await Promise.all([read(`datasets/${id}`), users("jobs"), users("batches")]).catch(() => null);
  const [dataset, ...lists] = found ?? [];
  if (dataset?.labels.stanserve === "page" && !lists.flat().length) await remove(`datasets/${id}`).catch(() => null);
}

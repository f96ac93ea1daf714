// Files for the user to keep. A plain link could not send the key.
import { attempt, readBlob } from "./service.js";
import { announce, state } from "./state.js";

// An address for a picture or a download, which lasts no longer than the key.
export function addressOf(blob) {
  const url = URL.createObjectURL(blob);
  state.session.signal.addEventListener("abort", () => URL.revokeObjectURL(url));
  return url;
}

export function fileName(work, ending) {
  const words = (work.labels.name ?? work.formula ?? work.model ?? "program").match(/[\p{L}\p{N}]+/gu) ?? [];
  return [...words.slice(0, 6), work.id.slice(0, 6), ending].join("-");
}

function save(blob, name) {
  const href = addressOf(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  announce(`Saved ${name}.`);
}

export const download = (path, name) => attempt(`download ${name}`, async () => save(await readBlob(path), name));

// Text that a spreadsheet would run as a formula gets an apostrophe, as in the service's own files.
function csvCell(cell) {
  const text = String(cell ?? "");
  const isFormula = /^([\t\r\n]|\s*[=+\-@])/.test(text) && !/^[+-]?[\d.,]+(e[+-]?\d+)?$/i.test(text);
  const safe = isFormula ? `'${text}` : text;
  return /[",;\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

// Excel takes a file for UTF-8 only if it starts with a byte order mark.
export const downloadRows = (rows, name) =>
  save(new Blob(["\ufeff", ...rows.map((row) => `${row.map(csvCell).join(",")}\r\n`)], { type: "text/csv" }), name);

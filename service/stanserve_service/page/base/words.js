// Records as text.
import { withAdvice } from "./advice.js";
import { datasetOf } from "./datasets.js";
import { isOver } from "./service.js";

export const STATUSES = ["succeeded", "failed", "canceled", "running", "queued"];
const PURPOSES = { effects: "Effects of", generate: "Predictions from", evaluate: "Evaluation of" };

export const count = (number, one, many = `${one}s`) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
export const listed = (names, type = "conjunction") => new Intl.ListFormat("en-GB", { type }).format(names);
export const time = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const messages = (work) => work.warnings.map(({ message }) => message);
export const said = (error) =>
  isOver(error) ? "The service did not answer then, but it does now. Try again." : withAdvice(error.message);

function labelsOf(work) {
  const shown = Object.entries(work.labels).filter(([name]) => name !== "dataset" || !datasetOf(work));
  return shown.map(([name, value]) =>
    ["name", "file"].includes(name) && !work.by?.includes(name) ? value : `${name}=${value}`,
  );
}

export function subject(work) {
  const model = [work.fit && PURPOSES[work.method], work.formula ?? work.model ?? "program"].filter(Boolean).join(" ");
  return work.counts && work.by ? `${model}, for each ${listed(work.by)}` : model;
}

export const title = (work) => [subject(work), ...labelsOf(work)].join(" · ");

// The names of the labels that tell an item from the others of its batch.
export const ownLabels = (batch, labels) =>
  batch.by ?? Object.keys(labels).filter((name) => labels[name] !== null && labels[name] !== batch.labels[name]);
export const itemName = (batch, item, labels) =>
  ownLabels(batch, labels)
    .filter((name) => name in labels)
    .map((name) => `${name} ${labels[name]}`)
    .join(", ") || `item ${item}`;

export function counts(batch) {
  const doubt = (status) =>
    status === "succeeded" && batch.not_converged ? ` (${batch.not_converged} not converged)` : "";
  return STATUSES.filter((status) => batch.counts[status])
    .map((status) => `${batch.counts[status]} ${status}${doubt(status)}`)
    .join(", ");
}

export const isPriorOnly = (work) => work.warnings.some(({ code }) => code === "prior_only");
export const PRIOR_ONLY = "Priors only: these draws ignore the outcome.";

export function standing(work) {
  if (work.counts) return counts(work);
  if (work.paused) return "paused, to make room";
  const status = work.converged === false ? "not converged" : (work.phase ?? work.status);
  return isPriorOnly(work) ? `${status}, priors only` : status;
}

export function verdict(job) {
  if (job.status !== "succeeded") return `The job ${job.status === "failed" ? "failed" : `is ${job.status}`}.`;
  const outcome = {
    true: "Converged.",
    false: "Did not converge. Do not rely on these numbers.",
    null: "The job succeeded.",
  }[job.converged];
  return isPriorOnly(job) ? `${PRIOR_ONLY} ${outcome}` : outcome;
}

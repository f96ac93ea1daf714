// Records as text.

const ROUNDING = 2e-15;
const STATUSES = ["succeeded", "failed", "canceled", "running", "queued"];

export const labelsOf = (work) => Object.entries(work.labels).map(([name, value]) => (name === "name" ? value : `${name}=${value}`));
export const title = (work) => [work.formula ?? work.model ?? "program", ...labelsOf(work)].join(" · ");
export const time = (text) => new Date(text).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
export const counts = (batch) => STATUSES.filter((status) => batch.counts[status]).map((status) => `${batch.counts[status]} ${status}`).join(", ");

export const isPriorOnly = (work) => work.warnings.some(({ code }) => code === "prior_only");
export const PRIOR_ONLY = "Priors only: these draws ignore the outcome.";

export function standing(job) {
  if (job.paused) return "paused, to make room";
  const status = job.converged === false ? "not converged" : (job.phase ?? job.status);
  return isPriorOnly(job) ? `${status}, priors only` : status;
}

export function verdict(job) {
  if (job.status !== "succeeded") return `The job ${job.status === "failed" ? "failed" : `is ${job.status}`}.`;
  const outcome = { true: "Converged.", false: "Did not converge.", null: "The job succeeded." }[job.converged];
  return isPriorOnly(job) ? `${PRIOR_ONLY} ${outcome}` : outcome;
}

// Gives enough decimals to show two digits of the sd, as in the text summary.
export function statistic(row, name) {
  const value = row[name];
  if (value === null) return "NA";
  if (name.startsWith("ess")) return value.toFixed(0);
  if (name === "r_hat") return value < 1000 ? value.toFixed(3) : value.toExponential(1);
  // An sd that is only rounding error, as on a correlation matrix's diagonal, is no spread to show.
  const isConstant = row.sd !== null && row.sd <= ROUNDING * Math.abs(row.mean);
  const cell = isConstant && ["sd", "mcse_mean"].includes(name) ? 0 : value;
  const scale = (isConstant ? 0 : row.sd) || Math.abs(row.mean) || 1;
  const decimals = Math.max(2, 1 - Math.floor(Math.log10(scale)));
  if (decimals <= 6 && Math.abs(cell) < 1e12) return cell.toFixed(decimals + (name === "mcse_mean")).replace(/^-(?=[0.]*$)/, "");
  const digits = cell ? Math.ceil(Math.log10(Math.abs(cell)) - Math.log10(scale)) + 1 : 2;
  return cell.toExponential(Math.min(Math.max(digits, 2), 16));
}

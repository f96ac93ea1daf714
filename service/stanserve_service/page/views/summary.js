// A job's summary, and the columns that its rows are shown in.
import { Action } from "../base/controls.js";
import { download, fileName } from "../base/downloads.js";
import { chance, statistic } from "../base/numbers.js";
import { html } from "../base/html.js";
import { useRemote } from "../base/remote.js";
import { pathOf, query, read } from "../base/service.js";

export const STATISTICS = [
  "mean",
  "mcse_mean",
  "sd",
  "q2.5",
  "q25",
  "q50",
  "q75",
  "q97.5",
  "ess_bulk",
  "ess_tail",
  "r_hat",
];
const HIGH_R_HAT = 1.01;
// Outputs that a fit has for each group or each row, or for the sampler's own use.
const FOLDED = ["lp__", "group_effect", "smooth_coef", "residual", "y_mean", "y_rep", "x_rep", "log_lik"];

export const labelOf = (row) => row.label ?? row.name;
export const isFolded = (row) => FOLDED.includes(row.name.split("[")[0]);

export const useSummary = (job, fields = {}, how = {}) =>
  useRemote(
    ({ signal }) => read(`jobs/${job.id}/summary?${query(fields)}`, { signal, isSlow: true }),
    [job.id, fields],
    how,
  );

export const DownloadSummary = ({ work, fields = {}, name = "summary" }) => {
  const path = `${pathOf(work)}/summary?${query({ format: "csv", [work.counts ? "partial" : "labels"]: true, ...fields })}`;
  return html`<${Action} act=${() => download(path, fileName(work, `${name}.csv`))}>Download ${name}<//>`;
};

// An optimum has one value, which is no sign that it is certain.
const isPoint = (row) => row.sd === null && row["q2.5"] === row["q97.5"];
export const hasChains = (rows) => rows.some((row) => row.r_hat !== null);
const plain = (name, heading = name, style) => ({ heading, style, cell: (row) => statistic(row, name) });
// A tail can be so heavy that the mean says nothing.
const estimate = {
  heading: "Estimate",
  cell: (row) => (row.pareto_k ? `${statistic(row, "q50")} (median)` : statistic(row, "mean")),
};
const interval = {
  heading: "95% interval",
  style: "range",
  cell: (row) =>
    row["q2.5"] === null || isPoint(row) ? "NA" : `${statistic(row, "q2.5")} to ${statistic(row, "q97.5")}`,
};
const rHat = {
  heading: "R-hat",
  style: "whole",
  cell: (row) =>
    row.r_hat >= HIGH_R_HAT ? html`<b class="bad">${statistic(row, "r_hat")} high</b>` : statistic(row, "r_hat"),
};

// The usual ones fit a phone, without those that are `wide`.
export function estimateColumns(rows, isWhole) {
  if (isWhole) return STATISTICS.map((name) => plain(name));
  const ofSpread = rows.every(isPoint) ? [] : [plain("sd", "sd", "wide"), interval];
  return [estimate, ...ofSpread, ...(hasChains(rows) ? [plain("ess_bulk", "Effective draws", "wide"), rHat] : [])];
}

// The value that stands for no effect, if the job kept the draws to be set against it.
export const neutral = (work) =>
  work.keep_draws === false ? undefined : { difference: 0, ratio: 1 }[work.options.kind];

const uncertaintyColumns = (work, rows) => [
  interval,
  neutral(work) !== undefined && {
    heading: `Chance above ${neutral(work)}`,
    style: "range",
    cell: (row) => chance(row.p_above),
  },
  rows.some((row) => typeof row.p_highest === "number") && {
    heading: "Chance of being highest",
    style: "range",
    cell: (row) => chance(row.p_highest),
  },
];
export const effectColumns = (work, rows) => [estimate, ...(rows.every(isPoint) ? [] : uncertaintyColumns(work, rows))];

// A label that compares no two levels is a slope's.
export function effectName(work, row) {
  const isSlope = work.options.kind !== "mean" && !/\] [-/] /.test(labelOf(row));
  return isSlope ? labelOf(row).replace(/( \| .*)?$/, ", per unit$1") : labelOf(row);
}

// Predictions beside the rows that they are for.
import { Action, Table } from "../base/controls.js";
import { download, downloadRows, fileName } from "../base/downloads.js";
import { interval, percent, rounded, spreadOf } from "../base/numbers.js";
import { html } from "../base/html.js";
import { Loaded, useRemote } from "../base/remote.js";
import { read } from "../base/service.js";
import { listed } from "../base/words.js";
import { Estimates } from "./estimates.js";

const EXPECTED = ["mean", "mean_lower", "mean_upper"];
const FIELDS = [...EXPECTED, "lower", "upper", "new_groups", "converged", "error"];
const MOST_NAMED = 6;

// Here a table is { names, cells }, with a list of cells for each row.
export function byRows(columns) {
  const lists = Object.values(columns);
  return { names: Object.keys(columns), cells: (lists[0] ?? []).map((_, place) => lists.map((list) => list[place])) };
}

const hasCategories = (row) => row.mean !== null && typeof row.mean === "object";
const categoriesOf = (rows) => [...new Set(rows.filter(hasCategories).flatMap((row) => Object.keys(row.mean)))];

// Only the download needs every digit of a cell.
function brief(cell) {
  const text = String(cell ?? "") || "missing";
  return /^-?\d{1,5}\.\d{7,}$/.test(text) ? Number(Number(text).toPrecision(6)) : text;
}

function remark(row) {
  if (row.error) return row.error;
  if (row.mean === null) return "A value is missing.";
  return [
    row.converged === false && "Its fit did not converge.",
    row.new_groups?.length && `The fit has not seen this ${listed(row.new_groups)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function columnsOf(rows, level, hasRanges) {
  const expected = (heading, of) => ({
    heading,
    style: "range",
    cell: (row) => {
      const [mean, lower, upper] = EXPECTED.map((name) => of(row[name]) ?? null);
      return html`${rounded(mean, spreadOf(lower, upper))}${lower !== null && html`
        <small>${interval(lower, upper)}</small>`}`;
    },
  });
  const categories = categoriesOf(rows);
  if (categories.length)
    return categories.map((category) => expected(`Chance of ${category}`, (chances) => chances?.[category]));
  const isWhole = rows.every(({ lower, upper }) => Number.isInteger(lower ?? 0) && Number.isInteger(upper ?? 0));
  const range = ({ lower, upper }) => (isWhole && lower !== null ? `${lower} to ${upper}` : interval(lower, upper));
  return [
    expected(
      rows.some(({ mean_lower }) => mean_lower !== null) ? `Expected, with ${percent(level)} interval` : "Expected",
      (value) => value,
    ),
    hasRanges && { heading: `${percent(level)} of new observations`, style: "range", cell: range },
  ];
}

function asFile({ names, cells }, rows) {
  const categories = categoriesOf(rows);
  const means = EXPECTED.flatMap((name) =>
    categories.length
      ? categories.map((each) => [`${name}[${each}]`, (row) => row[name]?.[each]])
      : [[name, (row) => row[name]]],
  );
  const own = [...means, ["lower", (row) => row.lower], ["upper", (row) => row.upper], ["note", remark]];
  const headings = own.map(([heading]) => heading);
  const given = names.map((name) => (headings.includes(name) ? `table:${name}` : name));
  return [
    [...given, ...headings],
    ...rows.map((row, place) => [...(cells[place] ?? []), ...own.map(([, cell]) => cell(row))]),
  ];
}

export function Predictions({
  work,
  table,
  rows,
  level,
  save = () => downloadRows(asFile(table, rows), fileName(work, "predictions.csv")),
}) {
  const named = (place) =>
    table.names
      .slice(0, MOST_NAMED)
      .map((name, column) => `${name} ${brief(table.cells[place]?.[column])}`)
      .join(", ");
  const lead = {
    heading: "Row",
    cell: (row, place) =>
      html`${named(place) || place + 1}${remark(row) && html`
        <small class=${row.error || row.converged === false ? "bad" : ""}>${remark(row)}</small>`}`,
  };
  // A new yes or no could always be either.
  const hasRanges = work.family !== "bernoulli" && rows.some(({ lower }) => lower !== null);
  return html`
    <${Table} label="Table of predictions" columns=${[lead, ...columnsOf(rows, level, hasRanges)]} rows=${rows} />
    ${hasRanges && html`
      <p class="quiet">The expected value is the average over many such rows. A single new observation varies more.</p>`}
    <p><${Action} act=${save}>Download predictions<//></p>`;
}

// A job that was not asked for `predictions` has the same numbers among its summary's rows, unless they are of categories.
function predictionsIn({ predictions, variables }) {
  if (predictions) return predictions;
  const [means, replicates] = ["y_mean", "y_rep"].map((name) =>
    variables.filter((row) => row.name.startsWith(`${name}[`)),
  );
  if (!means.length || means.length !== replicates.length) return null;
  return means.map((row, place) => ({
    mean: row.mean,
    mean_lower: row["q2.5"],
    mean_upper: row["q97.5"],
    lower: replicates[place]["q2.5"],
    upper: replicates[place]["q97.5"],
  }));
}

// Gives a generate job's predictions, with the columns that it used.
export async function readGenerated(job, { signal }) {
  const get = (path) => read(`jobs/${path}`, { signal, isSlow: true });
  const [summary, request] = await Promise.all([get(`${job.id}/summary`), get(`${job.id}/request`)]);
  const fitted = () =>
    get(`${job.fit}/request`).catch((error) => (error.code === "not_found" ? {} : Promise.reject(error)));
  const columns = request.table ?? (await fitted()).table ?? {};
  return { table: byRows(columns), rows: predictionsIn(summary), level: job.options.level ?? 0.95 };
}

export const Generated = ({ work: job }) => html`
  <${Loaded} remote=${useRemote((options) => readGenerated(job, options), job.id)}>
    ${(found) => (found.rows ? html`<${Predictions} work=${job} ...${found} />` : html`<${Estimates} work=${job} />`)}
  <//>`;

export function Forecasts({ work: batch }) {
  const path = `batches/${batch.id}/predictions?partial=true`;
  const forecasts = useRemote(({ signal }) => read(path, { signal, isSlow: true }), [path, batch.status], {
    keeps: true,
  });
  function shown({ rows }) {
    const names = Object.keys(rows[0] ?? {}).filter((name) => !FIELDS.includes(name));
    const table = { names, cells: rows.map((row) => names.map((name) => row[name])) };
    return html`
      <${Predictions} work=${batch} table=${table} rows=${rows} level=${batch.options.level}
        save=${() => download(`${path}&format=csv`, fileName(batch, "predictions.csv"))} />`;
  }
  return html`<${Loaded} remote=${forecasts}>${shown}<//>`;
}

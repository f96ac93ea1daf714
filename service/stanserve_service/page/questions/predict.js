// Predictions for new rows, typed in or from a file, from a fit or from each of a batch's.
import { Choice, FileChooser, Stale, Warnings, submitted } from "../base/controls.js";
import { TABLE_FILES, labelsFor, originals, release, upload } from "../base/datasets.js";
import { html } from "../base/html.js";
import { Reading } from "../base/reading.js";
import { useEntered, useRemote } from "../base/remote.js";
import { post, read } from "../base/service.js";
import { announce } from "../base/state.js";
import { count, listed } from "../base/words.js";
import { sendWithData } from "../form/request.js";
import { Estimates } from "../views/estimates.js";
import { Forecasts, Predictions, byRows, readGenerated } from "../views/predictions.js";
import { GroupChoice, chanceOf, withColumns } from "./columns.js";
import { Derived, NewWarnings, derive, ended, sender } from "./derived.js";
import { NewRows, fittedRange, typedTable } from "./new-rows.js";

const LEVELS = [
  ["0.5", "50%"],
  ["0.8", "80%"],
  ["0.9", "90%"],
  ["0.95", "95%"],
  ["0.99", "99%"],
];
const RETENTION = "1d";
const SUGGESTED_PARTS = 200;

function neededColumns(work, columns, by, groups, items) {
  const needed = columns.filter(
    ({ name, role, is_needed }) => is_needed && !by.includes(name) && (role !== "group" || groups !== "none"),
  );
  const parts = by.map((name) => ({
    name,
    role: "part",
    levels: [...new Set(items.map(({ labels }) => labels[name]))],
  }));
  return [
    ...parts,
    ...needed.map((column) => ({
      ...column,
      isOpen: Boolean(work.counts) || column.role === "group" || column.distinct > column.levels?.length,
    })),
  ];
}

// A job keeps only the columns that it used, so the others, such as an id, come from the file.
async function withWholeFile(found, file, { signal }) {
  const whole = await post(`tables?rows=${file.count}`, { dataset: file.id }, { signal }).catch((error) =>
    ["too_large", "not_found", "invalid_request"].includes(error.code) ? null : Promise.reject(error),
  );
  const isSame =
    whole?.rows.length === found.rows.length && found.table.names.every((name) => whole.columns.includes(name));
  return isSame ? { names: whole.columns, cells: whole.rows } : found.table;
}

// Gives the batch of forecasts, or else { table, used, rows, level, warnings }.
async function predict(work, columns, { rows, file, groups, level }, how) {
  const options = { groups, level: Number(level) };
  const source = file
    ? { dataset: file.id, labels: labelsFor(file) }
    : { table: await typedTable(work, columns, rows, { signal: how.signal }) };
  if (work.counts) return derive(work, { method: "generate", options, ...source }, how);
  if (!file) {
    const found = await post(`jobs/${work.id}/predictions`, { ...source, ...options }, { signal: how.signal });
    announce(`Predicted ${count(rows.length, "row")}.`);
    return { ...found, table: byRows(source.table), used: byRows(source.table) };
  }
  const job = await derive(
    work,
    { method: "generate", seed: work.seed, keep_draws: false, drop_missing: true, options, ...source },
    how,
  );
  const found = await readGenerated(job, how);
  return { ...found, used: found.table, table: await withWholeFile(found, file, how), warnings: job.warnings };
}

function extrapolations({ names, cells }, columns) {
  return columns
    .filter(({ role, least }) => role === "predictor" && least !== undefined)
    .flatMap((column) => {
      const place = names.indexOf(column.name);
      const beyond = cells.filter(
        (row) => row[place] !== null && (row[place] < column.least || row[place] > column.most),
      ).length;
      return beyond
        ? `In ${count(beyond, "row")}, ${column.name} is outside the fitted ${fittedRange(column)}. There the prediction rests on the model's form alone.`
        : [];
    });
}

function Answer({ work, columns, asked }) {
  const shown = (found) => html`
    <${NewWarnings} fit=${work} work=${found} />
    ${
      found.counts
        ? html`<${Forecasts} work=${{ ...found, family: work.family }} />`
        : html`
          <${Warnings} texts=${extrapolations(found.used, columns)} /><${Predictions} work=${work} table=${found.table}
            rows=${found.rows} level=${found.level} />`
    }`;
  return html`<${Derived} remote=${useRemote((how) => predict(work, columns, asked, how), asked)}>${shown}<//>`;
}

export const Predict = withColumns(({ work, columns, by }) => {
  const usual = { rows: [{}], file: null, decimal: "", encoding: "", groups: "known", level: "0.95", asked: null };
  const [{ asked, decimal, encoding, ...entered }, enter] = useEntered(work, "predict", usual);
  const { rows, file, groups, level } = entered;
  const readItems = async ({ signal }) =>
    by.length ? (await read(`batches/${work.id}/items?limit=${SUGGESTED_PARTS}`, { signal })).jobs : [];
  const { value: items = [] } = useRemote(readItems, work.id);
  const needed = (choice) => neededColumns(work, columns, by, choice, items);
  const names = needed(groups).map(({ name }) => name);
  const needs = names.length > 0 && ` with the ${names.length > 1 ? "columns" : "column"} ${listed(names)}`;
  function setFile(now) {
    enter({ file: now, asked: now?.id && { file: now, groups, level } });
    release(file?.id);
  }
  function typeInstead() {
    setFile(null);
    document.getElementById("new-file").focus();
  }
  const choose = async (chosen, how = { decimal, encoding }) =>
    setFile(await upload(chosen, { retention: RETENTION, ...how }));
  const original = originals.get(file);
  const expected = chanceOf(columns, work);
  return html`
    <form onSubmit=${submitted(() => file?.problem || enter({ asked: entered }))}>
      <p class="quiet">Type new rows, or choose a file${needs}.${expected && ` The prediction is ${expected}.`}</p>
      <div class="buttons">
        <${FileChooser} id="new-file" label=${file ? "Choose another file of new rows" : "Choose a file of new rows"}
          accept=${TABLE_FILES} choose=${choose} />
        ${file && html`
          <button type="button" onClick=${typeInstead}>Type rows instead</button>`}
      </div>
      ${!file && html`<${NewRows} columns=${needed(groups)} rows=${rows} set=${(now) => enter({ rows: now })} />`}
      ${file && html`
        <p><b>${file.name}</b>${file.id && `: ${count(file.count, "row")}`}</p>
        ${file.problem && html`<p class="problem" role="alert">${file.problem}</p>`}
        <${Reading} file=${file} decimal=${decimal} encoding=${encoding} set=${enter}
          readAgain=${original && ((how) => choose(original, how))} />`}
      <div class="inline">
        <${Choice} id="level" label="Intervals" value=${level} options=${LEVELS}
          set=${(now) => enter({ level: now })} />
        <${GroupChoice} columns=${columns} value=${groups} set=${(now) => enter({ groups: now })} />
        <button class="primary">Predict</button>
      </div>
    </form>
    ${asked && html`
      <${Stale} entered=${entered} asked=${asked} button="Predict" />
      <${Answer} work=${work} columns=${needed(asked.groups)} asked=${asked} />`}`;
});

function Regenerated({ fit, data }) {
  const generate = (how) =>
    ended(sendWithData(sender(fit, how), data, {}, { method: "generate", fit: fit.id, seed: fit.seed }), how);
  return html`
    <${Derived} remote=${useRemote(generate, data)}>
      ${(job) => html`<${NewWarnings} fit=${fit} work=${job} /><${Estimates} work=${job} />`}<//>`;
}

// A model or a program has inputs, and no table.
export function PredictWithData({ work: fit }) {
  const [{ typed, asked }, enter] = useEntered(fit, "predict", { typed: "", asked: null });
  return html`
    <form onSubmit=${submitted(() => enter({ asked: typed }))}>
      <p class="quiet">The program's generated quantities are drawn again, with these inputs in place of the fit's of the same names.</p>
      <label>New inputs, as JSON<textarea id="new-data" rows="4" spellcheck=${false} value=${typed}
        onInput=${(event) => enter({ typed: event.target.value })} /></label>
      <p><button class="primary">Predict</button></p>
    </form>
    ${asked !== null && html`<${Regenerated} fit=${fit} data=${asked} />`}`;
}

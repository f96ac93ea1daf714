// The summaries of a batch's items, some items at a time.
import { Choice, Steps, Table, Tick } from "../base/controls.js";
import { FINE, rounded } from "../base/numbers.js";
import { html } from "../base/html.js";
import { Loaded, useEntered, useRemote } from "../base/remote.js";
import { query, read } from "../base/service.js";
import { counts, itemName } from "../base/words.js";
import {
  DownloadSummary,
  STATISTICS,
  effectColumns,
  effectName,
  estimateColumns,
  isFolded,
  labelOf,
  neutral,
} from "./summary.js";

const ITEMS_A_PAGE = 20;
const MEASURES = [
  "observations",
  "elpd_loo",
  "elpd_loo_se",
  "p_loo",
  "max_pareto_k",
  "cv_loss",
  "waic_loss",
  "training_loss",
  "test_loss",
];
const NO_LABELS = [
  "item",
  "job",
  "converged",
  "label",
  "name",
  "p_highest",
  "p_above",
  "error",
  ...STATISTICS,
  ...MEASURES,
];

function Name({ batch, row, what }) {
  // A label that is named like another column is headed label:<name>.
  const isLabel = (name) => !(`label:${name}` in row) && (!NO_LABELS.includes(name) || batch.by?.includes(name));
  const named = Object.fromEntries(
    Object.keys(row)
      .filter(isLabel)
      .map((name) => [name.replace(/^label:/, ""), row[name]]),
  );
  return html`
    <a href=${`#${row.job}`}>${itemName(batch, row.item, named)}</a>
      ${row.converged === false && html` <b class="bad">(not converged)</b>`}${what && `: ${what}`}`;
}

function Rows({ batch, rows: all, entered: { chosen, isWhole }, enter }) {
  const lead = (what) => ({
    heading: "Item",
    cell: (row) => html`<${Name} batch=${batch} row=${row} what=${what(row)} />`,
  });
  if (batch.method === "evaluate") {
    const measures = MEASURES.filter((name) => all.some((row) => row[name] !== null));
    const columns = measures.map((name) => ({
      heading: name,
      cell: (row) => (name === "observations" ? row[name] : rounded(row[name], FINE)),
    }));
    return html`<${Table} label="Summary" columns=${[lead(() => null), ...columns]} rows=${all} />`;
  }
  const isEffects = batch.method === "effects";
  const named = all.filter((row) => row.name);
  const main = named.filter((row) => batch.fit || !isFolded(row));
  const nameOf = isEffects ? (row) => effectName(batch, row) : labelOf;
  const rows = chosen ? named.filter((row) => nameOf(row) === chosen) : main.length ? main : named;
  const names = new Set([...main.map(nameOf), ...named.map(nameOf).slice(0, 500), chosen].filter(Boolean));
  return html`
    <div class="inline">
      <${Choice} id="batch-row" label="Show" value=${chosen} options=${[["", "the main rows"], ...names]}
        set=${(name) => enter({ chosen: name })} />
      ${!isEffects && html`
        <${Tick} label="All statistics" checked=${isWhole} set=${(isOn) => enter({ isWhole: isOn })} />`}
    </div>
    <${Table} label="Summary" size=${400}
      columns=${[lead(nameOf), ...(isEffects ? effectColumns(batch, rows) : estimateColumns(named, isWhole))]}
      rows=${rows} />`;
}

export function BatchTable({ work: batch }) {
  const [entered, enter] = useEntered(batch, "table", { skip: 0, chosen: "", isWhole: false });
  const { succeeded } = batch.counts;
  const skip = entered.skip < succeeded ? entered.skip : 0;
  const fields = { above: batch.method === "effects" ? neutral(batch) : undefined };
  const path = `batches/${batch.id}/summary?${query({ partial: true, first: ITEMS_A_PAGE, skip, ...fields })}`;
  const table = useRemote(({ signal }) => read(path, { signal, isSlow: true }), [path, succeeded], { keeps: true });
  const missing = counts({ counts: { ...batch.counts, succeeded: 0 } });
  if (!succeeded) return html`<p class="quiet">No item has succeeded.</p>`;
  return html`
    ${missing && html`
      <p id="left-out"
        class="warning">The table and its download have no numbers for ${batch.total - succeeded} of ${batch.total} items: ${missing}.</p>`}
    <${Loaded} remote=${table}>
      ${({ rows }) => html`<${Rows} batch=${batch} rows=${rows} entered=${entered} enter=${enter} />`}<//>
    <${Steps} label="items" first=${skip} size=${ITEMS_A_PAGE} total=${succeeded}
      set=${(first) => enter({ skip: first })} />
    <p><${DownloadSummary} work=${batch} fields=${fields}
      name=${batch.method === "effects" ? "effects" : "table"} /></p>`;
}

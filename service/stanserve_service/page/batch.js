// One batch: how its items stand, why any failed, and their summaries.
import { SummaryTable } from "./job.js";
import { html } from "./preact-htm.js";
import { downloadTable, hasEnded } from "./service.js";
import { SHOWN_ITEMS, act, remove } from "./showing.js";
import { PRIOR_ONLY, counts, labelsOf, time, title } from "./words.js";

// A row has these two, then its item's labels, then `converged` and the statistics.
function nameOf(row) {
  const names = Object.keys(row).filter((name) => !["item", "job"].includes(name));
  const labels = names.slice(0, names.indexOf("converged")).map((name) => row[name]).filter((label) => label !== null);
  const doubt = row.converged === false ? " (not converged)" : "";
  return html`<a href=${`#${row.job}`}>${labels.join(", ") || `item ${row.item}`}</a>${doubt}: ${row.label ?? row.name}`;
}

function leftOut({ counts: each, total }) {
  const missing = counts({ counts: { ...each, succeeded: 0 } });
  return [
    missing && `The table and its download leave out ${total - each.succeeded} of ${total} items: ${missing}.`,
    each.succeeded > SHOWN_ITEMS && `Only the first ${SHOWN_ITEMS} that succeeded are shown here.`,
  ].filter(Boolean).join(" ");
}

const Failure = ({ job }) =>
  html`<li class="problem"><a href=${`#${job.id}`}>${[`Item ${job.item}`, ...labelsOf(job)].join(" · ")}</a>: ${job.error.detail}</li>`;

export const Batch = ({ batch, failures = [], rows = [], ofPriors }) => html`
  <h2>Batch: ${title(batch)}</h2>
  <p class="quiet">${batch.status} · ${batch.method} · seed ${batch.seed} · ${time(batch.created_at)} · ${batch.id}</p>
  <div class="buttons">
    <button disabled=${hasEnded(batch)} onClick=${() => act("cancel", batch)}>Cancel</button>
    <button disabled=${!batch.counts.failed && !batch.counts.canceled} onClick=${() => act("retry", batch)}>Retry the failed${batch.counts.canceled ? " and canceled" : ""}</button>
    <button onClick=${() => downloadTable(batch)}>Download table</button>
    <button onClick=${() => remove(batch)}>Delete</button>
  </div>
  ${ofPriors && html`<p id="verdict" class="warning"><b>${PRIOR_ONLY}</b></p>`}
  <p id="counts"><b>${counts(batch)}</b></p>
  ${!hasEnded(batch) && html`<progress aria-label="Items ended" max=${batch.total} value=${batch.total - batch.counts.queued - batch.counts.running} />`}
  ${batch.warnings.map(({ message }) => html`<p class="warning">${message}</p>`)}
  <ul id="failures">${failures.map((job) => html`<${Failure} job=${job} />`)}</ul>
  ${batch.counts.failed > failures.length && html`<p class="quiet">${batch.counts.failed - failures.length} more failed.</p>`}
  ${leftOut(batch) && html`<p id="left-out" class="warning">${leftOut(batch)}</p>`}
  ${rows.length > 0 && html`<${SummaryTable} rows=${rows} nameOf=${nameOf} />`}`;

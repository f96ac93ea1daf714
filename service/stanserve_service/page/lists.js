// The lists of jobs and batches. Rows move only when the user asks, so that a click never lands on another row.
import { html } from "./preact-htm.js";
import { attempt, downloadTable, hasEnded, read } from "./service.js";
import { act, remove } from "./showing.js";
import { change, state } from "./state.js";
import { counts, standing, time, title } from "./words.js";

const PAGE = 10;
const STATUSES = ["queued", "running", "succeeded", "failed", "canceled"];

function readPage(kind, cursor) {
  const { label, model, status } = state.filters;
  // A bare word looks for the form's Name.
  const query = { limit: PAGE, cursor, model: model.trim(), status, label: label.trim().replace(/^[^=]+$/, "name=$&") };
  if (kind === "jobs" && !query.label) query.in_batch = "false";
  return read(`${kind}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);
}

// Shows the page that the last of `cursors` leads to.
async function load(kind, cursors) {
  const { filters } = state;
  const page = await readPage(kind, cursors.at(-1));
  if (state.filters === filters) change(kind, { rows: page[kind], next: page.next, cursors, newer: 0 });
}

export const reloadList = (kind, cursors) => attempt(`list the ${kind}`, () => load(kind, cursors));

// Brings the rows up to date where they stand.
export async function refreshList(kind) {
  const { rows, cursors } = state[kind];
  if (!rows?.length) return load(kind, cursors);
  const latest = (await readPage(kind, cursors.at(-1)))[kind];
  const current = (row) => latest.find(({ id }) => id === row.id) ?? (hasEnded(row) ? row : read(`${kind}/${row.id}`).catch(() => row));
  const fresh = await Promise.all(rows.map(current));
  const newer = latest.filter(({ id, created_at }) => created_at >= rows[0].created_at && !rows.some((row) => row.id === id)).length;
  if (state[kind].rows === rows) change(kind, { rows: fresh, newer });
}

const Row = ({ work }) => html`
  <li data-id=${work.id} aria-current=${state.shown?.id === work.id}>
    <a href=${`#${work.id}`} title=${title(work)}>${title(work)}</a>
    <span class="status">${work.counts ? counts(work) : standing(work)}</span>
    <small>${time(work.created_at)} · ${work.id}</small>
    <span class="actions">
      ${work.counts && html`<button onClick=${() => downloadTable(work)}>Table</button>`}
      <button disabled=${hasEnded(work)} onClick=${() => act("cancel", work)}>Cancel</button>
      <button disabled=${Boolean(work.batch)} onClick=${() => remove(work)}>Delete</button>
    </span>
  </li>`;

function List({ kind, heading }) {
  const { rows, cursors, next, newer } = state[kind];
  return html`
    <section id=${kind}>
      <div class="heading">
        <h2>${heading}</h2>
        ${newer > 0 && html`<button onClick=${() => reloadList(kind, cursors)}>Show ${newer}${newer === PAGE && " or more"} new</button>`}
        <button disabled=${!cursors.length} onClick=${() => reloadList(kind, cursors.slice(0, -1))}>Newer</button>
        <button disabled=${!next} onClick=${() => reloadList(kind, [...cursors, next])}>Older</button>
      </div>
      <ul>${rows?.map((work) => html`<${Row} key=${work.id} work=${work} />`)}</ul>
      ${rows?.length === 0 && html`<p class="quiet">None.</p>`}
    </section>`;
}

export function Lists() {
  const filter = (name) => (event) => {
    change("filters", { [name]: event.target.value });
    for (const kind of ["jobs", "batches"]) load(kind, []).catch(() => change(kind, { rows: [], cursors: [], next: null }));
  };
  const { label, model, status } = state.filters;
  return html`
    <div id="lists" class="card">
      <div class="fields" role="search">
        <label>Label<input id="find-label" placeholder="name, or shop=north" value=${label} onInput=${filter("label")} /></label>
        <label>Model<input id="find-model" placeholder="normal, formula" value=${model} onInput=${filter("model")} /></label>
        <label>Status<select id="find-status" value=${status} onChange=${filter("status")}>
          <option value="">any</option>${STATUSES.map((each) => html`<option>${each}</option>`)}
        </select></label>
      </div>
      <${List} kind="jobs" heading="Jobs" />
      <${List} kind="batches" heading="Batches" />
    </div>`;
}

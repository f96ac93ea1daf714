// A batch's items by name: all of them, or those in trouble.
import { withAdvice } from "../base/advice.js";
import { Choice, Field, Pager } from "../base/controls.js";
import { html, useState } from "../base/html.js";
import { Loaded, useEntered, useRemote } from "../base/remote.js";
import { query, read } from "../base/service.js";
import { count, itemName, standing } from "../base/words.js";
import { STATUS_CHOICES, statusFilter } from "../lists/listing.js";

const [MANY, FEW] = [25, 5];

function Item({ batch, job }) {
  const why = job.error?.detail ?? (job.converged === false && job.warnings.at(-1)?.message);
  return html`
    <li><a href=${`#${job.id}`}>
      ${itemName(batch, job.item, job.labels)}</a>: ${standing(job)}${why && html`
        <small>${withAdvice(why)}</small>`}</li>`;
}

// `version` changes whenever the list may have.
function ItemList({ batch, label, filters, size, version }) {
  const [cursors, setCursors] = useState([]);
  const path = `batches/${batch.id}/items?${query({ ...filters, limit: size, cursor: cursors.at(-1) })}`;
  const page = useRemote(({ signal }) => read(path, { signal }), [path, version], {
    keeps: true,
    delay: filters.search ? 250 : 0,
  });
  return html`
    <${Loaded} remote=${page}>
      ${({ jobs, next }) => html`
        <ul class="items" aria-label=${label}>
          ${jobs.map((job) => html`<${Item} key=${job.id} batch=${batch} job=${job} />`)}</ul>
        ${!jobs.length && html`<p class="quiet">None.</p>`}
        <${Pager} label=${label} back=${cursors.length > 0 && (() => setCursors(cursors.slice(0, -1)))}
          on=${next && (() => next !== cursors.at(-1) && setCursors([...cursors, next]))} />`}
    <//>`;
}

export function Items({ work: batch }) {
  const [{ search, status }, enter] = useEntered(batch, "items", { search: "", status: "" });
  const filters = { search: search.trim(), ...statusFilter(status) };
  return html`
    <div class="fields uneven" role="search">
      <${Field} type="search" maxlength="256" label="Find an item" value=${search}
        set=${(text) => enter({ search: text })} />
      <${Choice} id="item-status" label="With the status" value=${status} options=${STATUS_CHOICES}
        set=${(chosen) => enter({ status: chosen })} />
    </div>
    <${ItemList} key=${JSON.stringify(filters)} batch=${batch} label="Items" filters=${filters} size=${MANY}
      version=${batch.counts} />
    ${!batch.fit && html`<p class="quiet">Each has its own checks, plots and report.</p>`}`;
}

function Trouble({ batch, id, number, text, filters }) {
  const label = `${count(number ?? 0, "item")} ${text}`;
  return (
    number > 0 &&
    html`
    <details id=${id} class="problem" open=${number <= FEW}>
      <summary>${label}</summary>
      <${ItemList} batch=${batch} label=${label} filters=${filters} size=${FEW} version=${number} />
    </details>`
  );
}

export const Troubles = ({ batch }) => html`
  <${Trouble} batch=${batch} id="failures" number=${batch.counts.failed} text="failed"
    filters=${{ status: "failed" }} />
  <${Trouble} batch=${batch} id="doubts" number=${batch.not_converged} text="did not converge"
    filters=${{ converged: false }} />`;

// The lists of jobs and batches.
import { Action, Choice, Field, Pager, Tick } from "../base/controls.js";
import { html } from "../base/html.js";
import { goTo } from "../base/showing.js";
import { state } from "../base/state.js";
import { standing, time, title } from "../base/words.js";
import { Cancel, Delete } from "./actions.js";
import { PAGE, STATUS_CHOICES, filter, reloadList } from "./listing.js";

function Row({ work }) {
  const isShown = state.shown?.id === work.id;
  return html`
    <li data-id=${work.id} aria-current=${String(isShown)}>
      <a href=${`#${work.id}`} onClick=${() => isShown && goTo("shown")}>${title(work)}</a>
      <small>${[standing(work), work.family, time(work.created_at)].filter(Boolean).join(" · ")}</small>
      <span class="actions">
        <${Cancel} work=${work} aria-label=${`Cancel ${title(work)}`} /><${Delete} work=${work}
          aria-label=${`Delete ${title(work)}`} />
      </span>
    </li>`;
}

function List({ kind, heading }) {
  const { rows, cursors, next, newer } = state[kind];
  const turn = (to) => () => reloadList(kind, to);
  return html`
    <section id=${kind}>
      <div class="heading">
        <h3>${heading}</h3>
        ${newer > 0 && html`<${Action} act=${turn(cursors)}>Show ${newer}${newer === PAGE && " or more"} new<//>`}
      </div>
      <ul>${rows?.map((work) => html`<${Row} key=${work.id} work=${work} />`)}</ul>
      <p class="quiet" aria-live="polite">${rows?.length === 0 && (next ? "None among the latest." : "None.")}</p>
      <${Pager} label=${kind} back=${cursors.length > 0 && turn(cursors.slice(0, -1))}
        on=${next && turn([...cursors, next])} />
    </section>`;
}

export function Lists() {
  const { search, status, derived } = state.filters;
  return html`
    <section id="lists" class="card" tabindex="-1" aria-labelledby="lists-heading">
      <h2 id="lists-heading">Earlier work</h2>
      <div role="search">
        <div class="fields uneven">
          <${Field} id="find" type="search" maxlength="256" label="Search" placeholder="Name or formula" value=${search}
            set=${(text) => filter({ search: text })} />
          <${Choice} id="find-status" label="Status" value=${status} options=${STATUS_CHOICES}
            set=${(chosen) => filter({ status: chosen })} />
        </div>
        <${Tick} id="find-derived" label="Also effects, predictions and evaluations" checked=${derived}
          set=${(isOn) => filter({ derived: isOn })} />
      </div>
      <${List} kind="jobs" heading="Jobs" />
      <${List} kind="batches" heading="Batches" />
    </section>`;
}

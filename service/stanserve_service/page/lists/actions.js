// Canceling, retrying and deleting work.
import { Action, Dialog, Field, Tick, submitted } from "../base/controls.js";
import { datasetOf, release } from "../base/datasets.js";
import { html, useState } from "../base/html.js";
import { useRemote } from "../base/remote.js";
import { attempt, hasEnded, pathOf, post, query, readAll, remove } from "../base/service.js";
import { followAgain, show } from "../base/showing.js";
import { announce, change, state, update } from "../base/state.js";
import { count, title } from "../base/words.js";
import { KINDS, replaceRow } from "./listing.js";

// The button that was pressed may be gone, and the keyboard would then start from the top.
const keepFocus = () =>
  document.activeElement === document.body && document.getElementById(state.pane).focus({ preventScroll: true });

const act = (action, work, fields = {}) =>
  attempt(`${action} ${title(work)}`, async () => {
    const now = await post(`${pathOf(work)}/${action}?${query(fields)}`);
    replaceRow(work, now);
    if (state.shown?.id !== work.id) return;
    change("shown", { work: now });
    followAgain();
    keepFocus();
  });

export const Cancel = ({ work, ...rest }) =>
  html`<${Action} isOff=${hasEnded(work)} act=${() => act("cancel", work)} ...${rest}>Cancel<//>`;
export const Delete = ({ work, ...rest }) =>
  html`<${Action} isOff=${Boolean(work.batch)} act=${() => update({ deleting: work })} ...${rest}>Delete<//>`;

// A job that ran out of time would do so again under the same limit.
export function Retry({ work, label }) {
  const [timeout, setLimit] = useState(
    work.error?.code === "timeout" ? String(Math.max(60, Math.ceil(2 * work.timeout))) : "",
  );
  return html`
    <form class="inline" onSubmit=${submitted(() => act("retry", work, { timeout }))}>
      <${Field} id="retry-timeout" label="Time limit, in seconds" type="number" min="0" step="any"
        placeholder=${work.timeout ?? "as before"} value=${timeout} set=${setLimit} />
      <button>${label}</button>
    </form>`;
}

async function erase(works) {
  for (const work of works) {
    await remove(pathOf(work));
    replaceRow(work, null);
    if ([state.shown?.id, state.shown?.work?.batch].includes(work.id)) show(null);
  }
  announce("Deleted.");
  keepFocus();
  await Promise.all(works.map(datasetOf).map(release));
}

export function DeletionQuestion({ work }) {
  const [takesDerived, setTakesDerived] = useState(true);
  const find = async ({ signal }) =>
    (await Promise.all(KINDS.map((kind) => readAll(kind, kind, { fit: work.id }, { signal })))).flat();
  const { value, error } = useRemote(find, work.id);
  const derived = (value ?? []).filter((each) => !each.batch);
  function answer({ target }) {
    update({ deleting: null });
    if (target.returnValue === "delete")
      attempt(`delete ${title(work)}`, () => erase([...(takesDerived ? derived : []), work]));
  }
  return html`
    <${Dialog} label="Delete" onClose=${answer}>
      <form method="dialog">
        <p>Delete <b>${title(work)}</b>, with its data and results?</p>
        ${derived.length > 0 && html`
          <${Tick} checked=${takesDerived} set=${setTakesDerived}
            label=${`Also the ${count(derived.length, "result")} worked out from it, such as effects`} />`}
        <div class="buttons"><button value="keep">Keep it</button><button value="delete" class="primary"
          disabled=${!value && !error}>Delete</button></div>
      </form>
    <//>`;
}

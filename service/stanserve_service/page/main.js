// The page as a whole, and its start. Preact draws it from the state, and puts text in only as text.
import { Batch } from "./batch.js";
import { reference } from "./draft.js";
import { Form } from "./form.js";
import { Job } from "./job.js";
import { Lists, refreshList } from "./lists.js";
import { html, render } from "./preact-htm.js";
import { hasEnded, read, useKey } from "./service.js";
import { showAddress } from "./showing.js";
import { change, onChange, state, update } from "./state.js";
import { counts, verdict } from "./words.js";

const openAsModal = (dialog) => dialog && queueMicrotask(() => dialog.isConnected && !dialog.open && dialog.showModal());

function KeyQuestion({ problem }) {
  function answer(event) {
    event.preventDefault();
    if (useKey(event.target.elements.key.value)) {
      showAddress();
      refresh();
    }
  }
  return html`
    <dialog ref=${openAsModal} onClose=${() => update({ keyQuestion: null })}>
      <form onSubmit=${answer}>
        <label>This service needs an API key<input id="key" type="password" required autocomplete="off" /></label>
        ${problem && html`<p class="problem" role="alert">${problem}</p>`}
        <button class="primary">Use this key</button>
      </form>
    </dialog>`;
}

const Enlarged = ({ plot }) => html`
  <dialog id="enlarged" ref=${openAsModal} onClose=${() => update({ enlarged: null })}>
    <form method="dialog"><button>Close</button></form>
    <img src=${plot.url} alt=${`${plot.kind} plot, enlarged`} />
  </dialog>`;

function Shown({ shown }) {
  if (!shown) return html`<p class="quiet">${state.isSubmitting ? "Sending..." : "Run a model, or pick a job."}</p>`;
  return html`
    ${shown.problem && html`<p class="problem" role="alert">${shown.problem}</p>`}
    ${shown.job && html`<${Job} ...${shown} />`}
    ${shown.batch && html`<${Batch} ...${shown} />`}`;
}

function Page() {
  const { shown, keyQuestion, enlarged, message, outage } = state;
  const work = shown?.job ?? shown?.batch;
  return html`
    <header>
      <h1>stanserve</h1>
      ${state.key && html`<button onClick=${() => update({ keyQuestion: {} })}>Change key</button>`}
      <a href="docs">API reference</a>
    </header>
    <main key=${state.session}>
      <${Form} />
      <section id="shown" class="card"><${Shown} key=${shown?.id} shown=${shown} /></section>
      <${Lists} />
    </main>
    <p id="announcement" class="unseen" role="status">${work && hasEnded(work) && (shown.job ? verdict : counts)(work)}</p>
    ${(message || outage) && html`
      <p id="message" class="problem" role="alert">
        ${message ?? outage} ${message && html`<button onClick=${() => update({ message: null })}>Dismiss</button>`}
      </p>`}
    ${keyQuestion && html`<${KeyQuestion} ...${keyQuestion} />`}
    ${enlarged && html`<${Enlarged} plot=${enlarged} />`}`;
}

async function refresh() {
  if (document.hidden || state.keyQuestion || state.isRefreshing) return;
  update({ isRefreshing: true });
  try {
    if (!state.models) {
      const [{ models }, { families }] = await Promise.all([read("models?limit=20"), read("families")]);
      update({ models, families });
      if (state.draft.model === null) change("draft", { model: reference(state.models[0]) });
    }
    await Promise.all(["jobs", "batches"].map(refreshList));
    update({ outage: null });
  } catch (error) {
    update({ outage: error.code === "unavailable" ? `${error.message} Trying again.` : null });
  }
  update({ isRefreshing: false });
}

onChange(() => render(html`<${Page} />`, document.body));
addEventListener("hashchange", showAddress);
showAddress();
refresh();
setInterval(refresh, 2000);

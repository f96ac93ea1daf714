// The form that makes a job.
import { Choice, Field, submitted } from "../base/controls.js";
import { release } from "../base/datasets.js";
import { html } from "../base/html.js";
import { kindOf } from "../base/service.js";
import { hide, show } from "../base/showing.js";
import { FORMULA, OWN_PROGRAM, blankDraft, change, state, update } from "../base/state.js";
import { said } from "../base/words.js";
import { reloadList } from "../lists/listing.js";
import { DraftField, knownModels, reference, set } from "./draft.js";
import { fileIsRead } from "./file.js";
import { Model } from "./model.js";
import { RefusalPointer } from "./pointer.js";
import { Regression } from "./regression.js";
import { submit } from "./request.js";

const METHODS = ["sample", "optimize", "laplace", "pathfinder", "variational"];
const SAMPLING_OPTIONS =
  "chains iter_warmup iter_sampling thin target_ess effort adapt_delta max_treedepth metric step_size inits save_warmup".split(
    " ",
  );

async function run() {
  if (state.isSubmitting) return;
  const replaced = state.formNote?.undo?.file;
  update({ isSubmitting: true, refusal: null, message: null, formNote: null });
  if (replaced && !replaced.table) release(replaced.id);
  hide();
  try {
    await fileIsRead();
    const { draft } = state;
    const { work, notes } = await submit();
    update({ sent: { id: work.id, draft } });
    show(work.id, { work, notes }, { movesFocus: false });
    reloadList(kindOf(work), []);
  } catch (error) {
    show(null);
    update({ refusal: error });
    document.getElementById("refusal")?.scrollIntoView({ block: "nearest" });
  }
  update({ isSubmitting: false });
}

function Options() {
  const { method, options } = state.draft;
  const given = Object.keys(options).filter((name) => options[name]);
  const names = new Set([...(method === "sample" ? SAMPLING_OPTIONS : []), ...given]);
  const setOption = (name) => (text) => change("draft", { options: { ...options, [name]: text } });
  const changed = [method !== "sample" && method, ...given, state.draft.moreOptions.trim() && "others"].filter(Boolean);
  return html`
    <details id="options">
      <summary>Options${changed.length > 0 && `: ${changed.join(", ")}`}</summary>
      <p class="quiet">What you leave empty is the service's to choose.</p>
      <div class="fields">
        <${Choice} id="method" label="method" value=${method} options=${[...new Set([...METHODS, method])]}
          set=${set("method")} />
        ${[...names].map((name) => html`
          <${Field} key=${name} id=${`option-${name}`} label=${name} value=${options[name] ?? ""}
            set=${setOption(name)} />`)}
        <${DraftField} name="timeout" label="timeout (s)" />
      </div>
      <${DraftField} name="moreOptions" label="Other options" placeholder="threads_per_chain = 2; iter = 5000" />
    </details>`;
}

function replaceDraft(draft, formNote) {
  update({ draft, formNote, refusal: null });
  document.getElementById("request").focus();
}

const clear = () => replaceDraft(blankDraft(), { text: "The form has been cleared.", undo: state.draft });

export function Form() {
  const { draft, refusal, formNote } = state;
  const models = [
    [FORMULA, "A formula and a table"],
    ...new Set(knownModels().map(reference)),
    [OWN_PROGRAM, "Paste a program"],
  ];
  return html`
    <form id="request" class="card" tabindex="-1" aria-labelledby="form-heading" autocomplete="off"
      onSubmit=${submitted(run)}>
      <h2 id="form-heading">New fit</h2>
      ${formNote && html`
        <p id="form-note" class="note">
          ${formNote.text} ${formNote.undo && html`
            <button type="button" onClick=${() => replaceDraft(formNote.undo, null)}>Undo</button>`}</p>`}
      <${Choice} id="model" label="Model" value=${draft.model} options=${models}
        set=${(model) => update({ draft: { ...draft, model }, refusal: null })} />
      ${draft.model === FORMULA ? html`<${Regression} />` : html`<${Model} />`}
      <${Options} />
      <div class="fields">
        <${DraftField} name="seed" label="Seed" placeholder="random" />
        <${DraftField} name="name" label="Name" maxlength="256" />
      </div>
      <div class="buttons pinned">
        <button id="run" class="primary" aria-busy=${String(state.isSubmitting)}
          onClick=${(event) => event.detail > 1 && event.preventDefault()}>Run</button>
        <button type="button" onClick=${clear}>Clear the form</button>
      </div>
      ${refusal && html`
        <div id="refusal"><pre class="problem" role="alert">${said(refusal)}</pre><${RefusalPointer}
          refusal=${refusal} /></div>`}
    </form>`;
}

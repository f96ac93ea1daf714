// The form's part for a named model or a program.
import { html } from "../base/html.js";
import { change, state } from "../base/state.js";
import { DraftField, chosenModel, dataText, programText, set } from "./draft.js";
import { TableFile } from "./file.js";

export function Model() {
  const [{ draft }, model] = [state, chosenModel()];
  const setProgram = (text) => change("draft", { programs: { ...draft.programs, [draft.model]: text } });
  const isEdited = model && model.program !== programText();
  return html`
    <p class="quiet">${model?.description}</p>
    <details id="source" key=${draft.model} open=${!model?.name}>
      <summary>Program${isEdited && " (edited)"}</summary>
      <textarea id="program" rows="14" spellcheck=${false} wrap="off" aria-label="Program" value=${programText()}
        onInput=${(event) => setProgram(event.target.value)} />
      ${isEdited && html`<button type="button" onClick=${() => setProgram(undefined)}>Undo my edits</button>`}
    </details>
    <${TableFile} />
    ${draft.file && html`
      <${DraftField} name="columns" label="Columns, where not named like the inputs"
        placeholder="x=age,height; y=weight" />`}
    <label>${draft.file ? "Other inputs" : draft.data === null && model?.example ? "Example data" : "Data"}, as JSON
      <textarea id="data" rows=${draft.file ? 2 : 7} spellcheck=${false} value=${dataText()}
        onInput=${(event) => set("data")(event.target.value)} />
    </label>
    ${draft.data !== null && !draft.file && model?.example && html`
      <p><button type="button" onClick=${() => set("data")(null)}>Use the example</button></p>`}`;
}

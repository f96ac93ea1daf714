// The pane of the job or batch that the address names.
import { html } from "../base/html.js";
import { state } from "../base/state.js";
import { Batch } from "./batch.js";
import { Job } from "./job.js";

const Welcome = () => html`
  <h2>From a table to an answer</h2>
  <ol>
    <li>Choose a file, and say which column is the outcome and which explain it.</li>
    <li>Run the fit, and check that it describes the data.</li>
    <li>Compare it with another, read its effects, and predict for new rows.</li>
    <li>Download the report, which anyone can open.</li>
  </ol>
  <p class="quiet">The result appears here, as does any earlier work that you pick.</p>`;

function Content({ shown }) {
  if (!shown) return state.isSubmitting ? html`<p class="quiet">Sending...</p>` : html`<${Welcome} />`;
  const { work, tab, notes, problem } = shown;
  return html`
    ${problem && html`<p class="problem" role="alert">${problem}</p>`}
    ${work && html`<${work.counts ? Batch : Job} work=${work} tab=${tab} notes=${notes} />`}`;
}

export const Shown = () => html`
  <section id="shown" class="card" tabindex="-1" aria-label="Result"><${Content} key=${state.shown?.id}
    shown=${state.shown} /></section>`;

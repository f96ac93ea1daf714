// The form that makes a job.
import { chooseFile, chosenModel, dataText, programText, reference, submit } from "./draft.js";
import { reloadList } from "./lists.js";
import { html } from "./preact-htm.js";
import { attempt } from "./service.js";
import { hide, show } from "./showing.js";
import { FORMULA, OWN_PROGRAM, change, state, update } from "./state.js";

const METHODS = ["sample", "optimize", "laplace", "pathfinder", "variational"];
const SAMPLING_OPTIONS = "chains iter_warmup iter_sampling thin target_ess effort adapt_delta max_treedepth metric step_size inits save_warmup".split(" ");

const set = (name) => (event) => change("draft", { [name]: event.target.type === "checkbox" ? event.target.checked : event.target.value });
const choices = (values) => values.map((value) => html`<option value=${value}>${value}</option>`);

const Text = ({ name, label, ...rest }) =>
  html`<label>${label}<input id=${name} value=${state.draft[name]} onInput=${set(name)} spellcheck=${false} ...${rest} /></label>`;
const Tick = ({ name, label }) =>
  html`<label><input id=${name} type="checkbox" checked=${state.draft[name]} onChange=${set(name)} /> ${label}</label>`;

async function run(event) {
  event.preventDefault();
  if (state.isSubmitting) return;
  update({ isSubmitting: true, refusal: null, message: null });
  hide();
  try {
    const { job, notes } = await submit();
    show(job.id, { job, notes });
    reloadList("jobs", []);
  } catch (error) {
    show(null);
    update({ refusal: error });
    document.getElementById("refusal")?.scrollIntoView({ block: "nearest" });
  }
  update({ isSubmitting: false });
}

// Returns the field and the stretch of it that a problem is about, if it is about one.
function placeOf({ variable, line, file, dataLine }) {
  if (state.draft.model === FORMULA) return null;
  const start = variable ? dataText().indexOf(`"${variable}"`) : -1;
  if (start >= 0) return ["data", start, start + variable.length + 2];
  if (!dataLine && (!line || file)) return null;
  const [id, lines, number] = dataLine ? ["data", dataText().split("\n"), dataLine] : ["program", programText().split("\n"), line];
  const first = lines.slice(0, number - 1).reduce((sum, text) => sum + text.length + 1, 0);
  return [id, first, first + (lines[number - 1] ?? "").length];
}

// The focus moves only on a click, so that a job which fails cannot have the next key overwrite a line.
export function Pointer({ problem }) {
  const place = placeOf(problem);
  function point() {
    const [id, start, end] = place;
    const area = document.getElementById(id);
    area.closest("details")?.setAttribute("open", "");
    area.focus();
    area.setSelectionRange(start, end);
    area.scrollTop = ((area.value.slice(0, start).split("\n").length - 2) / area.value.split("\n").length) * area.scrollHeight;
  }
  return place && html`<button type="button" onClick=${point}>Show in the form</button>`;
}

function TableFile() {
  const { file, decimal } = state.draft;
  async function pick({ target }) {
    const [chosen] = target.files;
    if (chosen) await attempt("read the file", () => chooseFile(chosen));
    target.value = ""; // Choosing a corrected file of the same name then counts as a change.
  }
  const line = (Cell, cells) => html`<tr>${cells.map((cell) => html`<${Cell}>${cell}<//>`)}</tr>`;
  return html`
    <label class="chooser">
      <span>${file ? "Choose another file" : "Choose a CSV, Excel or JSON file"}</span>
      <input id="file" type="file" accept=".csv,.tsv,.txt,.xlsx,.json" onChange=${pick} />
    </label>
    ${file && html`
      <p class="buttons"><b id="file-name">${file.name}</b> <button type="button" onClick=${() => change("draft", { file: null })}>Remove</button></p>
      ${file.problem && html`<p class="warning">${file.problem}</p>`}
      ${file.columns && html`
        <div class="scroll"><table id="preview" class="numbers">${line("th", file.columns)}${file.rows?.map((row) => line("td", row))}</table></div>`}
      <div class="fields">
        <label>Decimal mark<select id="decimal" value=${decimal} onChange=${set("decimal")}><option value="">detected</option>${choices([".", ","])}</select></label>
        <${Text} name="encoding" label="Encoding" placeholder="detected" />
      </div>`}`;
}

function Family() {
  const { family, link } = state.draft;
  const families = state.families ?? [];
  const links = families.find(({ name }) => name === family)?.links ?? [];
  return html`
    <div class="fields">
      <label>Family
        <select id="family" value=${family} onChange=${(event) => change("draft", { family: event.target.value, link: "" })}>
          ${families.map(({ name, suits }) => html`<option value=${name}>${name}: ${suits}</option>`)}
        </select>
      </label>
      <label>Link
        <select id="link" value=${link === links[0] ? "" : link} onChange=${set("link")}><option value="">${links[0]}</option>${choices(links.slice(1))}</select>
      </label>
    </div>`;
}

const Regression = () => html`
  <${TableFile} />
  <${Text} name="formula" label="Formula" placeholder="y ~ x + (1 | group)" />
  <${Family} />
  <${Text} name="levels" label="Order of levels, if not the sorted one" placeholder="rating = low, mid, high" />
  <label>Priors, if not the weak ones<textarea id="typed-priors" rows="2" placeholder="x = normal(0, 1)" value=${state.draft.priors} onInput=${set("priors")} /></label>
  <${Tick} name="drop_missing" label="Leave out rows with missing values (drop_missing)" />
  <${Tick} name="prior_only" label="Draw from the priors alone (prior_only)" />`;

function Model() {
  const [{ draft }, model] = [state, chosenModel()];
  const setProgram = (text) => change("draft", { programs: { ...draft.programs, [draft.model]: text } });
  const isEdited = model && model.program !== programText();
  return html`
    <p class="quiet">${model?.description}</p>
    <details id="source" key=${draft.model} open=${!model?.name}>
      <summary>Program${isEdited && " (edited)"}</summary>
      <textarea id="program" rows="14" spellcheck=${false} wrap="off" aria-label="Program" value=${programText()} onInput=${(event) => setProgram(event.target.value)} />
      ${isEdited && html`<button type="button" onClick=${() => setProgram(undefined)}>Undo my edits</button>`}
    </details>
    <${TableFile} />
    ${draft.file && html`<${Text} name="columns" label="Columns, where not named like the inputs" placeholder="x=age,height; y=weight" />`}
    <label>${draft.file ? "Other inputs" : draft.data === null && model?.example ? "Example data" : "Data"}, as JSON
      <textarea id="data" rows=${draft.file ? 2 : 7} spellcheck=${false} value=${dataText()} onInput=${set("data")} />
    </label>
    ${draft.data !== null && !draft.file && model?.example &&
      html`<p><button type="button" onClick=${() => change("draft", { data: null })}>Use the example</button></p>`}`;
}

function Options() {
  const { method, options } = state.draft;
  const names = new Set([...(method === "sample" ? SAMPLING_OPTIONS : []), ...Object.keys(options).filter((name) => options[name])]);
  const setOption = (name) => (event) => change("draft", { options: { ...options, [name]: event.target.value } });
  const given = [...names].filter((name) => options[name]);
  return html`
    <details id="options">
      <summary>Options${given.length > 0 && `: ${given.join(", ")}`}</summary>
      <p class="quiet">What you leave empty is the service's to choose.</p>
      <div class="fields">
        <label>method<select id="method" value=${method} onChange=${set("method")}>${choices([...new Set([...METHODS, method])])}</select></label>
        ${[...names].map((name) => html`<label key=${name}>${name}<input id=${`option-${name}`} value=${options[name] ?? ""} onInput=${setOption(name)} /></label>`)}
        <${Text} name="timeout" label="timeout (s)" />
      </div>
      <${Text} name="moreOptions" label="Other options" placeholder="threads_per_chain = 2; iter = 5000" />
    </details>`;
}

export function Form() {
  const { draft, models, refusal } = state;
  return html`
    <form id="request" class="card" autocomplete="off" onSubmit=${run}>
      <label>Model
        <select id="model" value=${draft.model} onChange=${set("model")}>
          <option value=${FORMULA}>A formula and a table</option>
          ${choices((models ?? []).map(reference))}
          <option value=${OWN_PROGRAM}>Paste a program</option>
        </select>
      </label>
      ${draft.model === FORMULA ? html`<${Regression} />` : html`<${Model} />`}
      <${Options} />
      <div class="fields">
        <${Text} name="seed" label="Seed" placeholder="random" />
        <${Text} name="name" label="Name" maxlength="256" />
      </div>
      <button id="run" class="primary" aria-busy=${state.isSubmitting} onClick=${(event) => event.detail > 1 && event.preventDefault()}>Run</button>
      ${refusal && html`<div id="refusal"><pre class="problem" role="alert">${refusal.message}</pre><${Pointer} problem=${refusal} /></div>`}
    </form>`;
}

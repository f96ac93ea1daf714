// From a problem to the place in the form that it is about.
import { Action } from "../base/controls.js";
import { html } from "../base/html.js";
import { attempt } from "../base/service.js";
import { FORMULA, state, update } from "../base/state.js";
import { dataText, programText } from "./draft.js";
import { refill } from "./refill.js";

// Returns the field and the stretch of it that a problem is about, if it is about one.
function placeOf({ variable, line, file, dataLine }) {
  const start = variable ? dataText().indexOf(`"${variable}"`) : -1;
  if (start >= 0) return ["data", start, start + variable.length + 2];
  if (!dataLine && (!line || file)) return null;
  const [id, lines, number] = dataLine
    ? ["data", dataText().split("\n"), dataLine]
    : ["program", programText().split("\n"), line];
  const first = lines.slice(0, number - 1).reduce((sum, text) => sum + text.length + 1, 0);
  return [id, first, first + (lines[number - 1] ?? "").length];
}

// The focus moves only on a click, so that a job which fails cannot have the next key overwrite a line.
function point(problem) {
  update({ pane: "request" });
  const [id, start, end] = placeOf(problem) ?? ["data", 0, 0];
  const area = document.getElementById(id);
  area.closest("details")?.setAttribute("open", "");
  area.focus();
  area.setSelectionRange(start, end);
  area.scrollTop =
    ((area.value.slice(0, start).split("\n").length - 2) / area.value.split("\n").length) * area.scrollHeight;
}

const Pointer = ({ act }) => html`<p><${Action} act=${act}>Show in the form<//></p>`;

export const RefusalPointer = ({ refusal }) =>
  state.draft.model !== FORMULA && placeOf(refusal) && html`<${Pointer} act=${() => point(refusal)} />`;

// The form may hold anything by now, so it first gets the job's own program and data.
export function FailurePointer({ job }) {
  const { variable, line, file } = job.error;
  async function act() {
    const isInForm =
      state.sent?.id === job.id &&
      ["model", "programs", "data", "file"].every((name) => state.sent.draft[name] === state.draft[name]);
    if (!isInForm) await refill(job);
    point(job.error);
  }
  return (
    !job.formula &&
    !job.fit &&
    Boolean(variable || (line && !file)) &&
    html`<${Pointer} act=${() => attempt("fill the form", act)} />`
  );
}

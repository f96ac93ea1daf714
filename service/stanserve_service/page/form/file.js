// The form's file, and its columns.
import { withAdvice } from "../base/advice.js";
import { FileChooser, Select, Warnings } from "../base/controls.js";
import { TABLE_FILES, originals, release, upload } from "../base/datasets.js";
import { html } from "../base/html.js";
import { Reading } from "../base/reading.js";
import { attempt, whileKeyLasts } from "../base/service.js";
import { FORMULA, announce, change, state } from "../base/state.js";
import { count } from "../base/words.js";
import { roleOf, withRole } from "./formula.js";

const RETENTION = "30d";
const KINDS = {
  number: "numbers",
  count: "different whole numbers",
  binary: "two values",
  labels: "labels",
  date: "dates",
  empty: "empty",
  unreadable: "unreadable",
};

let reading = null;
export const fileIsRead = () => (reading?.session === state.session ? reading : null);

function replaceFile(file) {
  const { file: before, by } = state.draft;
  change("draft", { file, by: by.filter((name) => file?.kinds?.some((column) => column.name === name)) });
  if (before && !before.table) release(before.id);
}

async function readFile(chosen) {
  if (chosen.name.toLowerCase().endsWith(".json")) {
    if (state.draft.model === FORMULA)
      return replaceFile({ name: chosen.name, problem: "A formula needs a table: a CSV, Excel or Parquet file." });
    change("draft", { data: await whileKeyLasts(chosen.text()) });
    return replaceFile(null);
  }
  const { decimal, encoding } = state.draft;
  const file = await upload(chosen, { retention: RETENTION, decimal, encoding });
  replaceFile(file);
  if (file.kinds) announce(`Read ${count(file.count, "row")} and ${count(file.kinds.length, "column")}.`);
}

// Files are read in turn, so the last that was chosen is the one that stays.
function choose(chosen) {
  const before = fileIsRead();
  reading = Object.assign(
    attempt("read the file", async () => (await before, readFile(chosen))),
    { session: state.session },
  );
  return reading;
}

function Role({ column: { name, kind } }) {
  const { formula, by } = state.draft;
  const role = by.includes(name) ? "by" : roleOf(formula, name);
  const isNumber = !["labels", "binary"].includes(kind);
  // The arrow keys choose each role that they pass, so none lies beyond the outcome, which displaces another column.
  const roles = [
    ["outcome", "Outcome"],
    ["", "Not used"],
    ["predictor", "Predictor"],
    (isNumber || role === "curve") && ["curve", "Curve"],
    (isNumber || role === "factor") && ["factor", "Categories"],
    ["group", "Group"],
    ["by", "A fit for each"],
  ];
  const options =
    role === "typed"
      ? [
          ["typed", "As typed"],
          ["by", "A fit for each"],
        ]
      : roles.filter(Boolean);
  function setRole(now) {
    const parts = [...by.filter((each) => each !== name), ...(now === "by" ? [name] : [])];
    change("draft", {
      formula: withRole(formula, name, now),
      by: parts,
      ...(now === "outcome" && { family: "", link: "" }),
    });
  }
  return html`<${Select} aria-label=${`Role of ${name}`} value=${role} options=${options} set=${setRole} />`;
}

function described({ kind, distinct, missing, problem }, examples, isSampled) {
  if (!kind) return "";
  const what = ["labels", "count"].includes(kind)
    ? `${distinct}${isSampled ? " or more" : ""} ${KINDS[kind]}`
    : KINDS[kind];
  const some = [...new Set(examples)].filter(Boolean).join("; ");
  const gaps = missing > 0 && `${isSampled ? "some" : missing} missing`;
  return problem ? withAdvice(problem) : [what, some && `such as ${some}`, gaps].filter(Boolean).join(", ");
}

const Columns = ({ file: { kinds, rows = [], isSampled } }) => html`
  <ul id="table-columns" aria-label="Columns">
    ${kinds.map(
      (column, place) =>
        column.name &&
        html`
      <li>
        <span><b>${column.name}</b><small>${described(
          column,
          rows.map((row) => row[place]),
          isSampled,
        )}</small></span>
        ${state.draft.model === FORMULA && html`<${Role} column=${column} />`}
      </li>`,
    )}
  </ul>`;

export function TableFile() {
  const { file, decimal, encoding, model } = state.draft;
  const isFormula = model === FORMULA;
  const label = file ? "Choose another file" : `Choose a CSV${isFormula ? " or Excel" : ", Excel or JSON"} file`;
  const original = originals.get(file);
  function remove() {
    replaceFile(null);
    document.getElementById("file").focus();
  }
  return html`
    <div class="buttons">
      <${FileChooser} id="file" label=${label} accept=${isFormula ? TABLE_FILES : `${TABLE_FILES},.json`}
        choose=${choose} />
      ${file && html`<button type="button" onClick=${remove}>Remove the file</button>`}
    </div>
    ${!file && isFormula && html`
      <p class="quiet">It needs a row of column names, and below that a row for each observation.</p>`}
    ${file && html`
      <p><b id="file-name">${file.name}</b>${file.count !== undefined && `: ${count(file.count, "row")}`}</p>
      ${file.problem ? html`<p class="problem" role="alert">${file.problem}</p>` : html`<${Columns} file=${file} />`}
      <${Warnings} texts=${file.notes ?? []} />`}
    ${file && !file.table && html`
      <${Reading} file=${file} decimal=${decimal} encoding=${encoding} set=${(how) => change("draft", how)}
        readAgain=${original && (() => choose(original))} />`}`;
}

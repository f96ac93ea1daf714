// What still holds of a job that is run again. The form does not show these fields, so none may outlive what it described.
import { datasetOf } from "../base/datasets.js";
import { problem } from "../base/service.js";
import { FORMULA } from "../base/state.js";
import { dataText, programText } from "./draft.js";
import { familyOf } from "./family.js";
import { namesIn } from "./formula.js";

// Leaves out the names that stand only for labels: those in factor(), and those after a group's bar.
const plainNamesIn = (formula) => namesIn(formula.replace(/\bfactor\s*\([^()]*\)|\|[^()|]*\)/g, " "));
const isEmpty = (value) => Object.keys(value ?? {}).length === 0;

// A single number, such as a prior's scale, can change without moving anything that has a name.
function hasSameArrays(typed, data) {
  const arrays = (values) => JSON.stringify(Object.entries(values).filter(([, value]) => typeof value === "object"));
  try {
    return arrays(JSON.parse(typed)) === arrays(data);
  } catch {
    return false;
  }
}

// Returns the earlier request's `fields` that go into the new one, and `notes` on those that a change has voided.
export function inherited(draft) {
  if (draft.earlier?.model !== draft.model) return { fields: {}, notes: [] };
  const { request, fileId, isItem } = draft.earlier;
  const ownLabels = ["name", ...(datasetOf(request) ? ["file", "dataset"] : [])];
  const labels = Object.fromEntries(Object.entries(request.labels).filter(([name]) => !ownLabels.includes(name)));
  const isFormula = draft.model === FORMULA;
  const hasSameData = draft.file?.id === fileId && (isFormula || hasSameArrays(dataText(), request.data));
  const hasSameModel = isFormula
    ? draft.formula === request.formula && familyOf(draft) === request.family
    : request.program
      ? programText() === request.program
      : draft.programs[draft.model] === undefined;
  // A formula's coords order the levels of its table's columns. A program's name the elements of its outputs.
  const hasSameNames = hasSameData && (isFormula || hasSameModel);
  const coords = Object.entries(request.coords ?? {}).filter(
    ([axis]) => !isFormula || namesIn(draft.formula).includes(axis),
  );
  const candidates = [
    ["variables", request.variables, hasSameModel],
    ["coords", Object.fromEntries(coords), hasSameNames],
    ["dims", request.dims, hasSameNames],
    ["labels", labels, hasSameData || !isItem], // An item's labels say which part of the data it had.
  ].filter(([, value]) => !isEmpty(value));
  const voided = candidates.filter(([, , holds]) => !holds).map(([field]) => field);
  return {
    fields: { keep_draws: request.keep_draws, ...Object.fromEntries(candidates.filter(([, , holds]) => holds)) },
    notes: voided.length
      ? [`The earlier job's ${voided.join(" and ")} were left out, since its data or model has changed.`]
      : [],
  };
}

// A job keeps its table as its own formula read it, which another formula may not have done.
export function requireWholeTable({ formula, file: { table }, earlier: { request, lacksRows } }) {
  if (formula === request.formula) return;
  if (lacksRows) throw problem("The earlier job kept only the rows that its formula could use. Choose the file again.");
  const [before, now] = [request.formula, formula].map(plainNamesIn);
  const wasNumbers = (cells) =>
    cells.every((cell) => cell === null || (typeof cell === "string" && Number.isFinite(Number(cell))));
  const column = Object.keys(table).find(
    (name) => now.includes(name) && !before.includes(name) && wasNumbers(table[name]),
  );
  if (column)
    throw problem(
      `The earlier job kept ${column} as labels. Write factor(${column}), or choose the file again to use its numbers.`,
    );
}

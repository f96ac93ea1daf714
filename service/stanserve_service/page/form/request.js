// From the form to a job, or to a batch of fits.
import { labelsFor } from "../base/datasets.js";
import { create, isOutage, post, problem, read } from "../base/service.js";
import { FORMULA, randomText, state, update } from "../base/state.js";
import { chosenModel, dataText, namedLists, pairs, programText, reference } from "./draft.js";
import { inherited, requireWholeTable } from "./earlier.js";
import { familyOf } from "./family.js";
import { partsOf, uses } from "./formula.js";

function setting(text) {
  try {
    return JSON.parse(text);
  } catch {
    return Number.isFinite(Number(text)) ? Number(text) : text;
  }
}

// Until the service has answered, the same request has the same key, so a reply that was lost makes no second job.
async function send(kind, body) {
  const work = await create(kind, body, state.nonce).catch((error) => {
    if (!isOutage(error)) update({ nonce: randomText() });
    throw error;
  });
  update({ nonce: randomText() });
  return work;
}

// The data goes first and as typed: the service's reader is the one that names a duplicate key or a bad line.
export async function sendWithData(sendBody, typed, filled, fields) {
  const more = JSON.stringify(filled).slice(1);
  const data = /^\s*(\{\s*\})?\s*$/.test(typed)
    ? `{${more}`
    : more === "}"
      ? typed
      : typed.replace(/\}\s*$/, () => `,${more}`);
  const rest = Object.keys(fields).length ? `,${JSON.stringify(fields).slice(1)}` : "}";
  try {
    return await sendBody(`{"data":\n${data}\n${rest}`);
  } catch (error) {
    const [, line, column, reason] =
      error.message.match(/^The body is not JSON. At line (\d+), column (\d+): (.*)/) ?? [];
    const [, twice] = error.message.match(/^data\.(\w+) is given twice/) ?? [];
    if (twice in filled)
      throw problem(`${twice} comes from the file, and is also typed as data. Keep one.`, { variable: twice });
    if (!line) throw error;
    const lines = typed.trimEnd().split("\n").length;
    if (line - 1 > lines)
      throw problem("The data is not JSON: it ends too soon. Is a bracket missing?", { dataLine: lines });
    throw problem(`The data is not JSON. At line ${line - 1}, column ${column}: ${reason}`, { dataLine: line - 1 });
  }
}

function requireReadable({ file }) {
  if (file?.problem) throw problem(`${file.name} could not be read. Choose it again, or another.`);
}

// The fields that a fit shares with the preview of its priors.
export function regressionFields(draft) {
  const { file, formula, drop_missing } = draft;
  if (!file) throw problem("Choose a file that holds the table.");
  requireReadable(draft);
  if (!partsOf(formula).outcome) throw problem("Choose a column as the outcome, or type a formula.");
  if (file.table) requireWholeTable(draft);
  // An order stays in the form while its column is out of the formula.
  const isIdle = (name) => file.kinds.some((column) => column.name === name) && !uses(formula, name);
  const orders = Object.entries({
    ...inherited(draft).fields.coords,
    ...namedLists(draft.levels, "the order of labels"),
  });
  return {
    formula,
    family: familyOf(draft),
    link: draft.link || null,
    coords: Object.fromEntries(orders.filter(([name]) => !isIdle(name))),
    // A label may hold = or ~, as sigma~x does, but a prior holds neither.
    priors: Object.fromEntries(pairs(draft.priors, "the priors", /^(.+)[=~](.+)$/)),
    drop_missing,
    ...(file.table ? { table: file.table } : { dataset: file.id }),
  };
}

async function submitFormula(draft, common) {
  const { file, by, prior_only } = draft;
  const request = { ...common, ...regressionFields(draft), prior_only, ...(by.length && { by }) };
  if (!file.table) request.labels = { ...common.labels, ...labelsFor(file) };
  return { notes: [], work: await send(by.length ? "batches" : "jobs", JSON.stringify(request)) };
}

async function submitModel(draft, common) {
  const [model, program] = [chosenModel(), programText()];
  const isEdited = model?.program !== program;
  const includes =
    model?.includes ?? (draft.earlier?.model === draft.model ? draft.earlier.request.includes : undefined);
  const source = isEdited ? { program, includes } : { model: reference(model) };
  let filled = { data: {}, coords: {}, notes: [] };
  requireReadable(draft);
  if (draft.file?.table) throw problem("This table was kept for a formula. Choose the file again for a model.");
  if (draft.file) {
    const columns = namedLists(draft.columns, "the columns");
    const id = model?.name ?? source.model ?? (await post("models", source)).id;
    filled = await post("tables", { model: id, columns, dataset: draft.file.id });
  }
  const { notes, coords } = filled;
  if (isEdited && model?.name) {
    // An edited copy needs the inputs that the service works out for the original.
    const complete = (body) => read(`models/${encodeURIComponent(model.name)}/inputs`, { body });
    const { data } = await sendWithData(complete, dataText(), filled.data, {});
    return {
      notes,
      work: await send("jobs", JSON.stringify({ ...common, ...source, data, coords: null, dims: null })),
    };
  }
  return {
    notes,
    work: await sendWithData((body) => send("jobs", body), dataText(), filled.data, { coords, ...common, ...source }),
  };
}

// Returns the job or batch, and any notes on how its request was made.
export async function submit() {
  const { draft } = state;
  // The service refuses an option that does not apply, so only what the user filled in is sent.
  const typed = [...Object.entries(draft.options), ...pairs(draft.moreOptions, "the other options")].filter(
    ([, text]) => text.trim(),
  );
  const { fields: carried, notes: losses } = inherited(draft);
  const common = {
    ...carried,
    method: draft.method,
    options: Object.fromEntries(typed.map(([name, text]) => [name, setting(text)])),
    seed: draft.seed.trim() ? setting(draft.seed) : null,
    timeout: draft.timeout.trim() ? setting(draft.timeout) : null,
    labels: { ...carried.labels, ...(draft.name && { name: draft.name }) },
  };
  const { work, notes } = await (draft.model === FORMULA ? submitFormula : submitModel)(draft, common).catch(
    (error) => {
      const isFileGone = error.code === "not_found" && error.message.includes(draft.file?.id);
      throw isFileGone ? problem(`The service no longer has ${draft.file.name}. Choose the file again.`) : error;
    },
  );
  return { work, notes: [...notes, ...losses] };
}

// The job that is being put together: from the form to a request, and from an earlier request back to the form.
import { inherited, requireWholeTable } from "./earlier.js";
import { post, problem, read, whileKeyLasts } from "./service.js";
import { FORMULA, OWN_PROGRAM, blankDraft, change, state } from "./state.js";

// What /request fills in, and a user would not have typed.
const USUAL_OPTIONS = { algorithm: "nuts", chains: 4, save_warmup: false, inits: 2, adapt_engaged: true, step_size: 1, effort: 6, threads_per_chain: 1 };

// A named model goes by its name, which also stands for its defaults.
export const reference = (model) => model.name ?? model.id;
export const chosenModel = () => state.models?.find((model) => reference(model) === state.draft.model);
export const programText = () => state.draft.programs[state.draft.model] ?? chosenModel()?.program ?? "";
export const dataText = () => state.draft.data ?? asText((state.draft.file ? {} : chosenModel()?.example) ?? {});

function asText(data) {
  const lines = Object.entries(data).map(([name, value]) => `  ${JSON.stringify(name)}: ${JSON.stringify(value)}`);
  return lines.length ? `{\n${lines.join(",\n")}\n}` : "{}";
}

// Reads "a = 1; b = 2", or one such pair a line.
function pairs(text, what, form = /^(.+?)[=~](.+)$/) {
  const entries = text.split(/[;\n]/).filter((entry) => entry.trim());
  return entries.map((entry) => {
    const [, name, value] = entry.match(form) ?? [];
    if (!value) throw problem(`In ${what}, "${entry.trim()}" is not of the form name = value.`);
    return [name.trim(), value.trim()];
  });
}

// A label may hold = or ~, as sigma~x does, but a prior holds neither.
const priorPairs = (text) => pairs(text, "the priors", /^(.+)[=~](.+)$/);
const namedLists = (text, what) => Object.fromEntries(pairs(text, what).map(([name, list]) => [name, list.split(",").map((each) => each.trim())]));

function setting(text) {
  try {
    return JSON.parse(text);
  } catch {
    return Number.isFinite(Number(text)) ? Number(text) : text;
  }
}

// The bytes go as they are, since the browser would take any file for UTF-8 text.
const base64 = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

const fileFields = ({ file, decimal, encoding }) => ({ file: file.base64, decimal: decimal || null, encoding: encoding.trim() || null });

// A file is only looked at now. It fills the inputs when the job is run, so it always suits the model of that moment.
export async function chooseFile(chosen) {
  if (chosen.name.toLowerCase().endsWith(".json")) return change("draft", { file: null, data: await whileKeyLasts(chosen.text()) });
  const file = { name: chosen.name, base64: await whileKeyLasts(base64(chosen)) };
  change("draft", { file });
  const seen = await post("tables", fileFields(state.draft)).catch((error) => ({ problem: error.message }));
  if (state.draft.file === file) change("draft", { file: { ...file, ...seen } });
}

// The data goes first and as typed: the service's reader is the one that names a duplicate key or a bad line.
async function postWithData(path, typed, filled, fields) {
  const more = JSON.stringify(filled).slice(1);
  const data = /^\s*(\{\s*\})?\s*$/.test(typed) ? `{${more}` : more === "}" ? typed : typed.replace(/\}\s*$/, () => `,${more}`);
  try {
    return await read(path, { body: `{"data":\n${data}\n${`,${JSON.stringify(fields).slice(1)}`.replace(",}", "}")}` });
  } catch (error) {
    const [, line, column, reason] = error.message.match(/^The body is not JSON. At line (\d+), column (\d+): (.*)/) ?? [];
    const [, twice] = error.message.match(/^data\.(\w+) is given twice/) ?? [];
    if (twice in filled) throw problem(`${twice} comes from the file, and is also typed as data. Keep one.`, { variable: twice });
    if (!line) throw error;
    const lines = typed.trimEnd().split("\n").length;
    if (line - 1 > lines) throw problem("The data is not JSON: it ends too soon. Is a bracket missing?", { dataLine: lines });
    throw problem(`The data is not JSON. At line ${line - 1}, column ${column}: ${reason}`, { dataLine: line - 1 });
  }
}

async function submitFormula(draft, common) {
  const { file, formula, family, prior_only, drop_missing } = draft;
  if (!file) throw problem("Choose a file that holds the table.");
  if (file.table) requireWholeTable(draft);
  const { table, notes = [] } = file.table ? file : await post("tables", { formula, drop_missing, ...fileFields(draft) });
  const priors = Object.fromEntries(priorPairs(draft.priors));
  const coords = { ...common.coords, ...namedLists(draft.levels, "the order of levels") };
  return { notes, job: await post("jobs", { ...common, formula, family, link: draft.link || null, table, coords, priors, prior_only, drop_missing }) };
}

async function submitModel(draft, common) {
  const [model, program] = [chosenModel(), programText()];
  const isEdited = model?.program !== program;
  const source = isEdited ? { program, includes: model?.includes ?? (draft.earlier?.model === draft.model ? draft.earlier.request.includes : undefined) } : { model: reference(model) };
  let filled = { data: {}, coords: {}, notes: [] };
  if (draft.file?.table) throw problem("This table was kept for a formula. Choose the file again for a model.");
  if (draft.file) {
    const columns = namedLists(draft.columns, "the columns");
    const id = model?.name ?? source.model ?? (await post("models", source)).id;
    filled = await post("tables", { model: id, columns, ...fileFields(draft) });
  }
  const { notes, coords } = filled;
  if (isEdited && model?.name) {
    // An edited copy needs the inputs that the service works out for the original.
    const { data } = await postWithData(`models/${encodeURIComponent(model.name)}/inputs`, dataText(), filled.data, {});
    return { notes, job: await post("jobs", { ...common, ...source, data, coords: null, dims: null }) };
  }
  return { notes, job: await postWithData("jobs", dataText(), filled.data, { coords, ...common, ...source }) };
}

// Returns the job, and any notes on how its request was made.
export async function submit() {
  const { draft } = state;
  // The service refuses an option that does not apply, so only what the user filled in is sent.
  const typed = [...Object.entries(draft.options), ...pairs(draft.moreOptions, "the other options")].filter(([, text]) => text.trim());
  const { fields: carried, notes: losses } = inherited(draft, programText(), dataText());
  const common = {
    ...carried,
    method: draft.method,
    options: Object.fromEntries(typed.map(([name, text]) => [name, setting(text)])),
    seed: draft.seed.trim() ? setting(draft.seed) : null,
    timeout: draft.timeout.trim() ? setting(draft.timeout) : null,
    labels: { ...carried.labels, ...(draft.name && { name: draft.name }) },
  };
  const { job, notes } = await (draft.model === FORMULA ? submitFormula : submitModel)(draft, common);
  return { job, notes: [...notes, ...losses] };
}

export async function refill(job) {
  const request = await read(`jobs/${job.id}/request`);
  const model = request.formula ? FORMULA : (request.model ?? OWN_PROGRAM);
  const options = Object.entries(request.options).filter(([option, value]) => value !== null && value !== USUAL_OPTIONS[option]);
  const draft = {
    ...blankDraft(),
    model,
    name: request.labels.name ?? "",
    programs: { ...state.draft.programs, [model]: request.program },
    data: request.data ? asText(request.data) : null,
    method: request.method,
    options: Object.fromEntries(options.map(([option, value]) => [option, typeof value === "string" ? value : JSON.stringify(value)])),
    seed: String(request.seed),
    timeout: String(request.timeout),
  };
  if (request.formula) {
    const { formula, family, prior_only, drop_missing = false, table } = request;
    const priors = Object.entries(request.priors).map(([label, prior]) => `${label} = ${prior}`).join("\n");
    const file = { name: `The table of job ${job.id}`, table, columns: Object.keys(table) };
    Object.assign(draft, { formula, family, link: request.link ?? "", prior_only, drop_missing, priors, file });
  }
  const lacksRows = !request.drop_missing && job.warnings.some(({ code }) => code === "rows_dropped");
  change("draft", { ...draft, earlier: { request, model, file: draft.file, isItem: Boolean(job.batch), lacksRows } });
}

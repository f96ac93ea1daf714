// From an earlier job, or a batch of fits, back to the form.
import { datasetOf, describe } from "../base/datasets.js";
import { attempt, pathOf, read } from "../base/service.js";
import { goTo } from "../base/showing.js";
import { FORMULA, OWN_PROGRAM, blankDraft, state, update } from "../base/state.js";
import { subject } from "../base/words.js";
import { asText, reference } from "./draft.js";

// What /request fills in, and a user would not have typed.
const USUAL_OPTIONS = {
  algorithm: "nuts",
  chains: 4,
  save_warmup: false,
  inits: 2,
  adapt_engaged: true,
  step_size: 1,
  effort: 6,
  threads_per_chain: 1,
};

const isTypable = (text) => !/[,;=~\n]|^\s|\s$/.test(text);

// An item has its batch's label, but only a part of that table.
async function wholeFile(work) {
  const id = !work.batch && datasetOf(work);
  return id
    ? describe(id, work.labels.file ?? "The table").catch((error) =>
        error.code === "not_found" ? null : Promise.reject(error),
      )
    : null;
}

async function regressionDraft(work, request, table) {
  const { formula, family, prior_only, coords = {} } = request;
  const priors = Object.entries(request.priors)
    .map(([label, prior]) => `${label} = ${prior}`)
    .join("\n");
  const kept = {
    id: work.id,
    name: "The columns that the job used",
    table,
    kinds: Object.keys(table).map((name) => ({ name })),
    count: Object.values(table)[0].length,
  };
  const file = (await wholeFile(work)) ?? (work.counts ? null : kept);
  // An order that can be typed goes into its field, and any other stays with the request.
  const typed = Object.entries(coords).filter(([name, levels]) => [name, ...levels].every(isTypable));
  for (const [name] of typed) delete coords[name];
  const levels = typed.map(([name, order]) => `${name} = ${order.join(", ")}`).join("; ");
  const drop_missing = Boolean(request.drop_missing) || work.warnings.some(({ code }) => code === "rows_dropped");
  return {
    formula,
    family,
    link: request.link ?? "",
    prior_only,
    drop_missing,
    priors,
    levels,
    file,
    by: (work.counts && work.by) || [],
  };
}

// The model is as the job ran it, which the service's of that name may no longer be.
async function modelDraft(job, request) {
  const document = request.model ? await read(`jobs/${job.id}/model`) : null;
  const model = document ? reference(document) : OWN_PROGRAM;
  const current = state.models?.find((each) => reference(each) === model) ?? document;
  const program = request.program ?? (current.program === document.program ? undefined : document.program);
  return {
    document,
    fields: { model, programs: { ...state.draft.programs, [model]: program }, data: asText(request.data ?? {}) },
  };
}

export async function refill(work) {
  // A batch's items differ only in their rows, labels and seeds.
  const job = work.counts ? (await read(`${pathOf(work)}/items?limit=1`)).jobs[0] : work;
  const { table, ...request } = await read(`jobs/${job.id}/request`, { isSlow: true });
  request.labels = work.labels;
  const options = Object.entries(request.options).filter(
    ([option, value]) => value !== null && value !== USUAL_OPTIONS[option],
  );
  const { document, fields } = request.formula
    ? { fields: await regressionDraft(work, request, table) }
    : await modelDraft(job, request);
  const draft = {
    ...blankDraft(),
    programs: state.draft.programs,
    name: work.labels.name ?? "",
    method: request.method,
    options: Object.fromEntries(
      options.map(([option, value]) => [option, typeof value === "string" ? value : JSON.stringify(value)]),
    ),
    seed: String(work.seed),
    timeout: String(request.timeout),
    ...fields,
  };
  const lacksRows = !request.drop_missing && job.warnings.some(({ code }) => code === "rows_dropped");
  draft.earlier = {
    request,
    document,
    model: draft.model,
    fileId: draft.file?.id,
    isItem: Boolean(work.batch),
    lacksRows,
  };
  const lack =
    draft.model === FORMULA && !draft.file?.rows
      ? ` The service does not have its whole file. ${draft.file ? "For other columns, choose" : "Choose"} that again.`
      : "";
  update({
    draft,
    refusal: null,
    formNote: { text: `The form now holds ${subject(work)}.${lack}`, undo: state.draft },
  });
}

export const runAgain = (work) =>
  attempt("fill the form", async () => {
    await refill(work);
    goTo("request");
  });

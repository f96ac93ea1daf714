// All that the page knows. Every change goes through `update`, which draws the page again from it.

export const FORMULA = "~";
export const OWN_PROGRAM = "{}";

export const blankDraft = () => ({
  model: null, // A model's name or id, FORMULA or OWN_PROGRAM.
  programs: {}, // By model: what the user has typed in place of its program.
  data: null, // What the user has typed, or null while the model's example stands.
  file: null, // { name, base64 or table, columns, rows, problem }
  columns: "",
  decimal: "",
  encoding: "",
  formula: "",
  family: "gaussian",
  link: "", // Empty for the family's usual one.
  levels: "",
  priors: "",
  prior_only: false,
  drop_missing: false,
  method: "sample",
  options: {}, // As typed, by name.
  moreOptions: "",
  seed: "",
  timeout: "",
  name: "",
  earlier: null, // { request, model, file, isItem, lacksRows } of a job that is being run again.
});

const blankList = () => ({ rows: null, cursors: [], next: null, newer: 0 });

// What depends on the key, and must go when that changes.
export const blankSession = () => ({
  session: new AbortController(), // Aborted when the key goes.
  draft: blankDraft(),
  isRefreshing: false,
  models: null,
  families: null,
  filters: { label: "", model: "", status: "" },
  jobs: blankList(),
  batches: blankList(),
  shown: null, // { id, job or batch, problem, ... }
  isSubmitting: false,
  refusal: null,
  message: null, // Why the last thing that the user asked for was not done.
  enlarged: null,
});

export const state = {
  key: sessionStorage.getItem("key") ?? "",
  keyQuestion: null, // { problem } while the page asks for a key.
  outage: null,
  ...blankSession(),
};

let draw = () => {};
export const onChange = (drawing) => (draw = drawing);

export function update(changes) {
  Object.assign(state, changes);
  draw();
}

// Changes some fields of one part of the state, such as the draft.
export const change = (part, changes) => update({ [part]: { ...state[part], ...changes } });

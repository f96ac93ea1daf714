// All that the page knows. Every change goes through `update`, which draws the page again from it.

export const FORMULA = "~";
export const OWN_PROGRAM = "{}";

export const randomText = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export const blankDraft = () => ({
  model: FORMULA, // Or a model's name or id, or OWN_PROGRAM.
  programs: {}, // By model: what the user has typed in place of its program.
  data: null, // What the user has typed, or null while the model's example stands.
  file: null, // { id, name, kinds, ... } of a data set, or with the `table` that a job kept, or with a `problem`.
  columns: "",
  decimal: "",
  encoding: "",
  formula: "",
  family: "", // Empty for the one that the outcome suggests.
  link: "", // Empty for the family's usual one.
  by: [],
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
  earlier: null, // { request, model, document, fileId, isItem, lacksRows } of a job that is being run again.
});

const blankList = () => ({ rows: null, cursors: [], next: null, newer: 0 });

// What depends on the key, and must go when that changes.
const blankSession = () => ({
  session: new AbortController(), // Aborted when the key goes.
  draft: blankDraft(),
  asked: {}, // By work and view: what the user has entered there.
  nonce: randomText(), // Part of the next job's idempotency key. It changes once the service has answered.
  formNote: null, // { text, undo }: what the page did to the form, and the draft before that.
  sent: null, // { id, draft } of the last job that the form made.
  isRefreshing: false,
  isSubmitting: false,
  models: null,
  families: null,
  filters: { search: "", status: "", derived: false },
  jobs: blankList(),
  batches: blankList(),
  shown: null, // { id, tab, work, problem, notes }
  refusal: null,
  message: null, // { what, error } of the last thing that the user asked for, if it was not done.
  announcement: "",
  enlarged: null,
  deleting: null,
});

export const state = {
  key: sessionStorage.getItem("key") ?? "",
  keyQuestion: null, // { problem } while the page asks for a key.
  pane: "request", // The one that a narrow screen shows.
  outage: null,
  contacts: 0, // How often the service has answered a refresh.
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

export const announce = (announcement) => update({ announcement });

export function startSession(key, keyQuestion) {
  state.session.abort();
  sessionStorage.clear();
  if (key) sessionStorage.setItem("key", key);
  update({ ...blankSession(), key, keyQuestion });
}

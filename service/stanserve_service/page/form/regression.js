// The form's part for a formula.
import { Folded, Table, Warnings } from "../base/controls.js";
import { html } from "../base/html.js";
import { Loaded, useRemote } from "../base/remote.js";
import { isOutage, post } from "../base/service.js";
import { state } from "../base/state.js";
import { listed, said } from "../base/words.js";
import { DraftField, DraftTick, set } from "./draft.js";
import { Family, familyOf } from "./family.js";
import { TableFile } from "./file.js";
import { uses } from "./formula.js";
import { regressionFields } from "./request.js";

const ROLES = [
  ["Outcome", "what is to be explained"],
  ["Predictor", "what may explain it"],
  ["Curve", "a predictor whose effect may bend"],
  ["Categories", "a predictor whose numbers are only codes"],
  ["Group", "such as people or shops with several rows each. They share one fit, and learn from each other"],
  ["A fit for each", "splits the table, and fits each part alone"],
];
const NOTATION = [
  ["y ~ a + b", "y depends on a and b"],
  ["y ~ a * b", "and the effect of a depends on b"],
  ["y ~ s(x)", "a smooth curve"],
  ["y ~ x + (1 | g)", "each group g has its own level"],
  ["y ~ x + (x | g)", "and its own slope"],
  ["log(y) ~ log(x)", "transformed columns"],
  ["y | trials(n) ~ x", "y successes out of n"],
  ["y ~ x + offset(log(t))", "a count over an exposure t"],
  ["y ~ t + ar(t)", "a series in time"],
  ["`body mass` ~ x", "a name with spaces"],
];

function startPrior({ label, prior }) {
  set("priors")(`${state.draft.priors.trim()}\n${label} = ${prior}`.trim());
  const area = document.getElementById("typed-priors");
  area.focus();
  area.setSelectionRange(area.value.length - prior.length, area.value.length);
}

const PRIOR_COLUMNS = [
  { heading: "Parameter", cell: ({ label }) => label },
  { heading: "Prior", style: "text", cell: ({ prior }) => prior },
  {
    heading: "Your own",
    cell: (term) =>
      term.is_default
        ? html`
          <button type="button" aria-label=${`Change the prior of ${term.label}`}
            onClick=${() => startPrior(term)}>Change</button>`
        : "yes",
  },
];

function PriorPreview() {
  const { draft } = state;
  const needs = [
    draft.file?.id,
    draft.formula,
    familyOf(draft),
    draft.link,
    draft.levels,
    draft.priors,
    draft.drop_missing,
  ];
  const preview = useRemote(({ signal }) => post("tables", regressionFields(draft), { signal }), needs, {
    delay: 400,
    keeps: true,
  });
  // What is half typed is no alarm.
  if (preview.error && !isOutage(preview.error)) return html`<p class="warning">${said(preview.error)}</p>`;
  return html`
    <${Loaded} remote=${preview} waiting="Working out the priors...">
      ${({ terms, notes }) => html`
        <p class="quiet">The defaults are wide, and follow the table's units.</p>
        ${draft.by.length > 0 && html`<p class="quiet">These are for the whole table. Each fit gets its own.</p>`}
        <${Table} label="Priors" columns=${PRIOR_COLUMNS} rows=${terms} size=${15} />
        <${Warnings} texts=${notes} />`}
    <//>`;
}

export function Regression() {
  const { file, formula, by, priors, prior_only } = state.draft;
  const gaps = (file?.kinds ?? [])
    .filter(({ name, missing }) => missing && (uses(formula, name) || by.includes(name)))
    .map(({ name }) => name);
  const parts = by.length === 1 && file?.kinds?.find(({ name }) => name === by[0])?.distinct;
  const inAll = parts > 0 && `: ${parts}${file.isSampled ? " or more" : ""} in all`;
  return html`
    <${TableFile} />
    <${DraftField} name="formula" label="Formula" placeholder="y ~ x + (1 | group)"
      hint=${file?.kinds && "Give the columns their roles above, or type it."} />
    ${by.length > 0 && html`
      <p id="by" class="note">There will be a separate fit for each ${listed(by)}${inAll}.</p>`}
    <details>
      <summary>Roles, and how to write a formula</summary>
      <dl>${ROLES.map(([role, meaning]) => html`<dt>${role}</dt><dd>${meaning}</dd>`)}</dl>
      <dl>${NOTATION.map(([text, meaning]) => html`<dt><code>${text}</code></dt><dd>${meaning}</dd>`)}</dl>
    </details>
    <${Family} />
    <${DraftField} name="levels" label="Order of labels, if not the sorted one" placeholder="rating = low, mid, high" />
    <${DraftTick} name="drop_missing"
      label=${`Leave out rows with missing values${gaps.length ? `, as in ${listed(gaps)}` : ""}`} />
    <${Folded} id="prior-choice"
      summary=${`Priors${priors.trim() ? ": some of your own" : ""}${prior_only ? ", alone" : ""}`}>
      <${PriorPreview} />
      <label>Your own priors, one a line
        <textarea id="typed-priors" rows="2" spellcheck=${false} placeholder="x = normal(0, 1)" value=${priors}
          onInput=${(event) => set("priors")(event.target.value)} />
      </label>
      <${DraftTick} name="prior_only" label="Draw from the priors alone, to see what they imply" />
    <//>`;
}

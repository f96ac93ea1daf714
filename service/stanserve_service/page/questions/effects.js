// What each predictor does to the outcome, for a fit or for each of a batch's.
import { Choice, Field, Stale, submitted } from "../base/controls.js";
import { html } from "../base/html.js";
import { useEntered, useRemote } from "../base/remote.js";
import { BatchTable } from "../views/batch-table.js";
import { EffectTable } from "../views/effects.js";
import { Troubles } from "../views/items.js";
import { Plot } from "../views/plots.js";
import { GroupChoice, chanceOf, withColumns } from "./columns.js";
import { Derived, NewWarnings, derive } from "./derived.js";

const KINDS = [
  ["difference", "differences"],
  ["ratio", "ratios"],
  ["mean", "expected outcomes"],
];
const MOST_PARTS = 20;

// Commas part the values, unless there is a semicolon, which leaves them free to be decimal marks.
function valuesOf(text, column) {
  const values = text
    .split(text.includes(";") ? ";" : ",")
    .map((each) => each.trim())
    .filter(Boolean);
  const asNumber = (value) =>
    Number.isFinite(Number(value.replace(",", "."))) ? Number(value.replace(",", ".")) : value;
  return column.kind === "number" ? values.map(asNumber) : values;
}

function optionsFor({ kind, of, at, by, groups }, columns) {
  const values = of
    ? valuesOf(
        at,
        columns.find(({ name }) => name === of),
      )
    : [];
  return {
    kind,
    groups,
    ...(of && { of: [of] }),
    ...(values.length && { at: { [of]: values } }),
    ...(by && by !== of && { by: [by] }),
  };
}

function meaning({ kind }, columns, work) {
  const outcome =
    chanceOf(columns, work) ??
    (["binomial", "beta_binomial"].includes(work.family) ? "the chance of a success" : "the expected outcome");
  if (!columns.some(({ role }) => role === "predictor"))
    return `With no predictor to change, there is only ${outcome} over all the rows.`;
  const what = {
    difference: `How much ${outcome} changes`,
    ratio: `By what factor ${outcome} changes`,
    mean: `What ${outcome} would be`,
  }[kind];
  return `${what} when one column is changed and the others stay as they are, averaged over the table's rows. Whether that is a cause depends on how the data came about.`;
}

export const Effects = withColumns(({ work, columns, by: parts }) => {
  const predictors = columns.filter(({ role }) => role === "predictor");
  const usual = { kind: predictors.length ? "difference" : "mean", of: "", at: "", by: "", groups: "known" };
  const [{ asked, ...entered }, enter] = useEntered(work, "effects", { ...usual, asked: usual });
  const options = optionsFor(asked, columns);
  const remote = useRemote((how) => derive(work, { method: "effects", seed: work.seed, options }, how), options);
  const chosen = columns.find(({ name }) => name === entered.of);
  const splits = columns.filter(
    ({ name, role, distinct }) =>
      ["predictor", "group"].includes(role) && distinct <= MOST_PARTS && name !== entered.of && !parts.includes(name),
  );
  const bind = (name) => ({ id: `effect-${name}`, value: entered[name], set: (value) => enter({ [name]: value }) });
  const example = chosen && (chosen.levels?.slice(0, 2) ?? [chosen.least ?? 0, chosen.most ?? 10]).join(", ");
  const isSplitPlot = options.by && predictors.some(({ name }) => name === asked.by);
  return html`
    <form class="inline" onSubmit=${submitted(() => enter({ asked: entered }))}>
      <${Choice} label="Show" options=${KINDS} ...${bind("kind")} />
      <${Choice} label="Of" options=${[["", "every predictor"], ...predictors.map(({ name }) => name)]} ...${bind("of")}
        set=${(of) => enter({ of, at: "", by: entered.by === of ? "" : entered.by })} />
      ${chosen && html`<${Field} label="At the values (optional)" placeholder=${example} ...${bind("at")} />`}
      ${splits.length > 0 && html`
        <${Choice} label="Within each" options=${[["", "no split"], ...splits.map(({ name }) => name)]}
          ...${bind("by")} />`}
      <${GroupChoice} columns=${columns} ...${bind("groups")} />
      <button>Show effects</button>
    </form>
    <${Stale} entered=${entered} asked=${asked} button="Show effects" />
    <p class="quiet">${meaning(asked, columns, work)}</p>
    <${Derived} remote=${remote}>
      ${(found) => html`
        <${NewWarnings} fit=${work} work=${found} />
        ${found.counts ? html`
          <${Troubles} batch=${found} /><${BatchTable} work=${found} />` : html`<${EffectTable} work=${found} />`}`}
    <//>
    ${!work.counts && predictors.length > 0 && html`
      <${Plot} job=${work} kind="effect"
        variables=${asked.of && isSplitPlot ? `${asked.of}:${asked.by}` : asked.of} />`}`;
});

// One batch: how its items stand, and the views that apply to it.
import { Warnings } from "../base/controls.js";
import { html } from "../base/html.js";
import { Loaded, useRemote } from "../base/remote.js";
import { hasEnded } from "../base/service.js";
import { PRIOR_ONLY, counts, isPriorOnly, messages } from "../base/words.js";
import { Retry } from "../lists/actions.js";
import { firstFit } from "../questions/columns.js";
import { Effects } from "../questions/effects.js";
import { Predict } from "../questions/predict.js";
import { BatchTable } from "../views/batch-table.js";
import { Items, Troubles } from "../views/items.js";
import { Forecasts } from "../views/predictions.js";
import { Heading, Tabs } from "./frame.js";

function tabsOf(batch) {
  const canAnswer = batch.formula && !batch.fit && hasEnded(batch) && batch.keep_draws;
  const name = { effects: "Effects", evaluate: "Evaluations" }[batch.method] ?? "Estimates";
  return [
    batch.links.predictions ? ["", "Predictions", Forecasts] : ["", name, BatchTable],
    ["items", batch.fit ? "Each job" : "Each fit", Items],
    canAnswer && ["effects", "Effects", Effects],
    canAnswer && ["predict", "Predict", Predict],
  ];
}

export function Batch({ work: batch, tab, notes = [] }) {
  const { failed, canceled, queued, running, succeeded } = batch.counts;
  // Only an item tells its family, whether it kept its draws and whether it is of the priors alone, which all share.
  const example = useRemote((options) => firstFit(batch, options), succeeded > 0, { keeps: true });
  const first = example.value;
  const work = { ...batch, family: first?.family, keep_draws: first?.keep_draws };
  const tone = !hasEnded(batch) ? "note" : succeeded < batch.total || batch.not_converged ? "warning" : "good";
  return html`
    <${Heading} work=${batch} facts=${[`batch of ${batch.total}`, work.family, `seed ${batch.seed}`]} />
    ${first && isPriorOnly(first) && html`<p id="verdict" class="warning"><b>${PRIOR_ONLY}</b></p>`}
    <p id="counts" class=${tone}><b>${counts(batch)}</b></p>
    ${!hasEnded(batch) && html`
      <progress aria-label="Items ended" max=${batch.total} value=${batch.total - queued - running} />`}
    <${Warnings} texts=${[...notes, ...messages(batch)]} />
    <${Troubles} batch=${batch} />
    ${failed + canceled > 0 && html`
      <${Retry} work=${batch}
        label=${`Retry the ${[failed && "failed", canceled && "canceled"].filter(Boolean).join(" and ")}`} />`}
    <${Loaded} remote=${example}>${() => html`<${Tabs} work=${work} tab=${tab} tabs=${tabsOf(work)} />`}<//>`;
}

// A job's estimates, and quantities that the user derives from them.
import { Field, Table, Tick, submitted } from "../base/controls.js";
import { html } from "../base/html.js";
import { Loaded, useEntered } from "../base/remote.js";
import { count } from "../base/words.js";
import { DownloadSummary, estimateColumns, hasChains, isFolded, labelOf, useSummary } from "./summary.js";

const NAME = { heading: "Parameter", cell: labelOf };
const FEW_ROWS = 12;

function Derived({ job, expression }) {
  const summary = useSummary(job, { derive: expression });
  return html`
    <${Loaded} remote=${summary}>
      ${({ variables }) => html`
        <${Table} label="Derived quantity" columns=${[NAME, ...estimateColumns(variables.slice(-1))]}
          rows=${variables.slice(-1)} />`}<//>`;
}

function Derive({ job, example }) {
  const [{ typed, asked }, enter] = useEntered(job, "derive", { typed: "", asked: "" });
  const name = /^\w+(\[[\w,]+\])?$/.test(example) ? example : `\`${example}\``;
  return html`
    <details open=${Boolean(asked)}>
      <summary>Work out a quantity</summary>
      <form class="inline" onSubmit=${submitted(() => enter({ asked: typed.trim() }))}>
        <${Field} id="derive" label="Expression" placeholder=${`exp(${name})`} value=${typed}
          set=${(text) => enter({ typed: text })} />
        <button>Work it out</button>
      </form>
      <p class="quiet">For a comparison such as <code>${name} > 0</code>, the estimate is the chance that it holds.</p>
      ${asked && html`<${Derived} job=${job} expression=${asked} />`}
    </details>`;
}

function Summary({ job, summary: { variables, diagnostics } }) {
  const [{ isWhole, isUnfolded, search }, enter] = useEntered(job, "estimates", {
    isWhole: false,
    isUnfolded: false,
    search: "",
  });
  const main = variables.filter((row) => !isFolded(row));
  const folded = job.fit || !main.length ? 0 : variables.length - main.length;
  const words = search.trim().toLowerCase();
  const rows = words
    ? variables.filter((row) => labelOf(row).toLowerCase().includes(words))
    : folded && !isUnfolded
      ? main
      : variables;
  return html`
    ${job.method === "optimize" && html`
      <p class="warning">These are the likeliest values alone. For intervals, fit with the method sample.</p>`}
    ${diagnostics.approximate && html`<p class="warning">These draws only approximate the posterior.</p>`}
    ${diagnostics.tries?.map((each, index) => each.reason && html`
      <p class="quiet">Try ${index + 1}. ${each.reason}</p>`)}
    ${variables.length > FEW_ROWS && html`
      <${Field} type="search" class="short" label="Find a row" value=${search}
        set=${(text) => enter({ search: text })} />`}
    <${Table} key=${words} label="Summary" columns=${[NAME, ...estimateColumns(variables, isWhole)]} rows=${rows} />
    ${hasChains(variables) && html`
      <p class="quiet">
        R-hat should be below 1.01. ${job.formula && job.keep_draws && html`
          <a href=${`#${job.id}/effects`}>The effects</a> say what these numbers mean for the outcome.`}
      </p>`}
    <div class="buttons">
      <${DownloadSummary} work=${job} />
      <${Tick} label="All statistics" checked=${isWhole} set=${(isOn) => enter({ isWhole: isOn })} />
      ${folded > 0 && html`
        <${Tick} label=${`All ${count(variables.length, "row")}`} checked=${isUnfolded}
          set=${(isOn) => enter({ isUnfolded: isOn })} />`}
    </div>
    ${job.keep_draws && main.length > 0 && html`<${Derive} job=${job} example=${labelOf(main[1] ?? main[0])} />`}`;
}

export const Estimates = ({ work: job }) =>
  html`<${Loaded} remote=${useSummary(job)}>${(summary) => html`<${Summary} job=${job} summary=${summary} />`}<//>`;

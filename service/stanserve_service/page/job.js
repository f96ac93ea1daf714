// One job: its chains while it runs, then its verdict, summary and plots.
import { refill } from "./draft.js";
import { Pointer } from "./form.js";
import { html } from "./preact-htm.js";
import { attempt, download, hasEnded } from "./service.js";
import { act, drawPlot, readLogs, remove } from "./showing.js";
import { update } from "./state.js";
import { isPriorOnly, standing, statistic, time, title, verdict } from "./words.js";

const PLOTS = ["trace", "density", "rank", "pairs", "forest", "ppc"];
const FORMULA_PLOTS = ["residuals", "effect", "coefficients", "groups"];
const FILES = { csv: "csv", parquet: "parquet", netcdf: "nc", json: "json", cmdstan: "zip" };
const STATISTICS = ["mean", "mcse_mean", "sd", "q2.5", "q25", "q50", "q75", "q97.5", "ess_bulk", "ess_tail", "r_hat"];
const MOST_ROWS = 500;

export const SummaryTable = ({ rows, nameOf = (row) => row.label ?? row.name }) => html`
  <div class="scroll" tabindex="0" role="region" aria-label="Summary">
    <table class="numbers">
      <tr><td></td>${STATISTICS.map((name) => html`<th scope="col">${name}</th>`)}</tr>
      ${rows.slice(0, MOST_ROWS).map((row) => html`<tr><th scope="row">${nameOf(row)}</th>${STATISTICS.map((name) => html`<td>${statistic(row, name)}</td>`)}</tr>`)}
    </table>
  </div>
  ${rows.length > MOST_ROWS && html`<p class="quiet">These are the first ${MOST_ROWS} of ${rows.length} rows. The download has them all.</p>`}`;

const Progress = ({ progress }) => html`
  ${progress.reason && html`<p class="warning">Try ${progress.try}. ${progress.reason}</p>`}
  ${progress.chains.map((chain) => html`<label>Chain ${chain.chain}: ${chain.phase}<progress max=${chain.iterations} value=${chain.iteration} /></label>`)}`;

const Plots = ({ job, plot }) => html`
  <div class="buttons">
    ${[...PLOTS, ...(job.formula && !job.fit ? FORMULA_PLOTS : [])].map((kind) => html`<button aria-pressed=${kind === plot.kind} onClick=${() => drawPlot(kind, plot.variables)}>${kind}</button>`)}
    <input aria-label="Variables to plot" placeholder="Variables, such as mu,theta[2]" onChange=${(event) => drawPlot(plot.kind, event.target.value)} />
  </div>
  ${plot.url
    ? html`<button class="picture" title="Enlarge" onClick=${() => update({ enlarged: plot })}><img src=${plot.url} alt=${`${plot.kind} plot`} /></button>`
    : html`<p class=${plot.problem ? "problem" : "quiet"}>${plot.problem ?? "Drawing..."}</p>`}
  <div class="buttons">
    Download draws:
    ${Object.entries(FILES).map(([format, ending]) => html`
      <button onClick=${() => download(`jobs/${job.id}/draws?format=${format}`, `${job.id}.${ending}`)}>${format}</button>`)}
  </div>`;

function Results({ job, summary, plot }) {
  const other = summary.evaluation ?? summary.log_prob;
  return html`
    ${summary.diagnostics.tries?.map((each, index) => each.reason && html`<p class="quiet">Try ${index + 1}. ${each.reason}</p>`)}
    ${summary.variables.length > 0 && html`<${SummaryTable} rows=${summary.variables} />`}
    ${other && html`<pre>${JSON.stringify(other, (_, value) => (value?.length > 20 ? undefined : value), 1)}</pre>`}
    <p class="buttons">
      <button onClick=${() => download(`jobs/${job.id}/summary?format=csv`, `${job.id}-summary.csv`)}>Download summary</button>
      ${!job.fit && html`<button onClick=${() => download(`jobs/${job.id}/report`, `${job.id}.html`)}>Download report</button>`}
    </p>
    ${plot && html`<${Plots} job=${job} plot=${plot} />`}`;
}

function InForce({ job }) {
  const priors = Object.entries(job.priors).map(([name, prior]) => `${name} ~ ${prior}`);
  const options = Object.entries(job.options).filter(([, value]) => value !== null).map(([name, value]) => `${name} = ${JSON.stringify(value)}`);
  return html`
    ${priors.length > 0 && html`<h3>Priors</h3><pre id="priors">${priors.join("\n")}</pre>`}
    ${options.length > 0 && html`<h3>Options</h3><pre id="options-used">${options.join("; ")}</pre>`}`;
}

function Verdict({ job }) {
  const ofPriors = job.status === "succeeded" && isPriorOnly(job);
  if (job.converged === null && !ofPriors) return null;
  const tone = job.converged === false ? "problem" : ofPriors ? "warning" : "good";
  return html`<p id="verdict" class=${tone}>${ofPriors ? html`<b>${verdict(job)}</b>` : verdict(job)}</p>`;
}

const runAgain = (job) =>
  attempt("fill the form", async () => {
    await refill(job);
    document.getElementById("request").scrollIntoView();
  });

export const Job = ({ job, summary, plot, logs, notes = [] }) => html`
  <h2>${title(job)}</h2>
  <p class="quiet">
    ${standing(job)} · ${job.family && `${job.family}${job.link ? ` (${job.link})` : ""} · `}${job.method} · seed ${job.seed} · ${time(job.created_at)} · ${job.id}
    ${job.batch && html` · item ${job.item} of <a href=${`#${job.batch}`}>its batch</a>`}
    ${job.fit && html` · from <a href=${`#${job.fit}`}>its fit</a>`}
  </p>
  <div class="buttons">
    <button disabled=${hasEnded(job)} onClick=${() => act("cancel", job)}>Cancel</button>
    ${!job.fit && html`<button onClick=${() => runAgain(job)}>Run again with changes</button>`}
    ${!job.batch && html`<button onClick=${() => remove(job)}>Delete</button>`}
    ${job.status === "failed" && html`<button onClick=${() => act("retry", job)}>Retry</button>`}
  </div>
  <${Verdict} job=${job} />
  ${job.error && html`<pre class="problem">${job.error.detail}</pre><${Pointer} problem=${job.error} />`}
  ${[...notes, ...job.warnings.map(({ message }) => message)].map((text) => html`<p class="warning">${text}</p>`)}
  ${!hasEnded(job) && html`<${Progress} progress=${job.progress} />`}
  ${summary && html`<${Results} job=${job} summary=${summary} plot=${plot} />`}
  <${InForce} job=${job} />
  <details onToggle=${(event) => event.target.open && readLogs(job)}><summary>Logs</summary><pre>${logs}</pre></details>`;

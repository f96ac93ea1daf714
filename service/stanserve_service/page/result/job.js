// One job: its chains while it runs, then its verdict and the views that apply to it.
import { withAdvice } from "../base/advice.js";
import { Action, Warnings } from "../base/controls.js";
import { download, fileName } from "../base/downloads.js";
import { html } from "../base/html.js";
import { hasEnded } from "../base/service.js";
import { isPriorOnly, messages, standing, verdict } from "../base/words.js";
import { FailurePointer } from "../form/pointer.js";
import { Retry } from "../lists/actions.js";
import { Checks } from "../questions/checks.js";
import { Compare } from "../questions/compare.js";
import { Effects } from "../questions/effects.js";
import { Predict, PredictWithData } from "../questions/predict.js";
import { EffectTable } from "../views/effects.js";
import { Estimates } from "../views/estimates.js";
import { Densities, Evaluation } from "../views/evaluation.js";
import { Plots } from "../views/plots.js";
import { Generated } from "../views/predictions.js";
import { Details } from "./details.js";
import { Heading, Tabs } from "./frame.js";

const Progress = ({ progress }) => html`
  ${progress.reason && html`<p class="warning">Try ${progress.try}. ${progress.reason}</p>`}
  ${progress.chains.map((chain) => html`
    <label>Chain ${chain.chain}: ${chain.phase}<progress max=${chain.iterations} value=${chain.iteration} />
      </label>`)}`;

function Verdict({ job }) {
  const ofPriors = job.status === "succeeded" && isPriorOnly(job);
  if (job.converged === null && !ofPriors) return null;
  const tone = job.converged === false ? "problem" : ofPriors ? "warning" : "good";
  return html`<p id="verdict" class=${tone}><b>${verdict(job)}</b></p>`;
}

function tabsOf(job) {
  const details = ["details", "Details", Details];
  if (job.status !== "succeeded") return [details];
  if (job.method === "evaluate") return [["", "Evaluation", Evaluation], details];
  if (job.method === "log_prob") return [["", "Densities", Densities], details];
  const plots = job.keep_draws && ["plots", "Plots", Plots];
  if (job.method === "effects") return [["", "Effects", EffectTable], plots, details];
  if (job.fit) return [["", "Predictions", job.formula ? Generated : Estimates], plots, details];
  const [hasDraws, isPoint] = [job.keep_draws, job.method === "optimize"];
  return [
    ["", "Estimates", Estimates],
    hasDraws && !isPoint && ["checks", "Checks", Checks],
    hasDraws && !isPoint && !isPriorOnly(job) && ["compare", "Compare", Compare],
    hasDraws && job.formula && ["effects", "Effects", Effects],
    hasDraws && ["predict", "Predict", job.formula ? Predict : PredictWithData],
    plots,
    details,
  ];
}

const factsOf = (job) => [
  standing(job),
  job.link ? `${job.family} (${job.link})` : job.family,
  !job.fit && job.method !== "sample" && job.method,
];

export const Job = ({ work: job, tab, notes = [] }) => html`
  <${Heading} work=${job} facts=${factsOf(job)}>
    ${job.status === "succeeded" && !job.fit && html`
      <${Action} class="primary"
        act=${() => download(`jobs/${job.id}/report`, fileName(job, "report.html"))}>Download report<//>`}
  <//>
  <${Verdict} job=${job} />
  ${job.error && html`<pre class="problem">${withAdvice(job.error.detail)}</pre><${FailurePointer} job=${job} />`}
  ${job.status === "failed" && html`<${Retry} work=${job} label="Retry" />`}
  <${Warnings} texts=${[...notes, ...messages(job)]} />
  ${!hasEnded(job) && html`<${Progress} progress=${job.progress} />`}
  <${Tabs} work=${job} tab=${tab} tabs=${tabsOf(job)} />`;

// Whether a fit describes its data.
import { Warnings } from "../base/controls.js";
import { html } from "../base/html.js";
import { Loaded, useRemote } from "../base/remote.js";
import { read } from "../base/service.js";
import { announce } from "../base/state.js";
import { count, isPriorOnly } from "../base/words.js";
import { rSquared } from "../views/evaluation.js";
import { Plot } from "../views/plots.js";

const failures = ({ checks }) => checks.filter(({ passed }) => !passed);
const headline = (found) =>
  found.passed
    ? `None of ${count(found.checks.length, "check")} found a misfit.`
    : `${failures(found).length} of ${count(found.checks.length, "check")} found a misfit.`;

const Findings = ({ checks, tone }) => html`
  <ul class="items">
    ${checks.map(({ name, message }) => html`
      <li class=${tone}><b>${name.replaceAll("_", " ")}:</b> ${message}</li>`)}</ul>`;

function Found({ job, found }) {
  const passed = found.checks.filter(({ passed }) => passed);
  return html`
    <p id="misfits" class=${found.passed ? "good" : "warning"}><b>${headline(found)}</b></p>
    <${Findings} checks=${failures(found)} />
    <${Warnings} texts=${found.notes} />
    ${passed.length > 0 && html`
      <details><summary>${count(passed.length, "check")} passed</summary><${Findings} checks=${passed} /></details>`}
    ${found.r_squared && html`
      <p>The share of the variation that the model explains (R²) is ${rSquared(found.r_squared)}.</p>`}
    <${Plot} job=${job} kind="ppc" />
    <${Plot} job=${job} kind="residuals" />`;
}

function OfData({ job }) {
  async function check({ signal }) {
    const found = await read(`jobs/${job.id}/checks`, { signal, isSlow: true });
    announce(headline(found));
    return found;
  }
  return html`
    <p class="quiet">Each check sets the data beside data that the fit would produce. None can see a column that the model leaves out.</p>
    <${Loaded} remote=${useRemote(check, job.id)}
      waiting="Checking...">${(found) => html`<${Found} job=${job} found=${found} />`}<//>`;
}

export const Checks = ({ work: job }) =>
  isPriorOnly(job)
    ? html`
      <p class="quiet">The priors should allow every plausible outcome, and few absurd ones.</p><${Plot} job=${job}
        kind="ppc" />`
    : html`<${OfData} job=${job} />`;

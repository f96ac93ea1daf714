// What a job ran with, and its draws and logs.
import { Action, Facts, Folded } from "../base/controls.js";
import { download, fileName } from "../base/downloads.js";
import { html } from "../base/html.js";
import { Loaded, useRemote } from "../base/remote.js";
import { readText } from "../base/service.js";

const FILES = [
  ["csv", "CSV", "csv"],
  ["parquet", "Parquet", "parquet"],
  ["netcdf", "NetCDF", "nc"],
  ["json", "JSON", "json"],
  ["cmdstan", "CmdStan", "zip"],
];

function Logs({ job }) {
  const logs = useRemote(({ signal }) => readText(`jobs/${job.id}/logs`, { signal }), job.status, { keeps: true });
  return html`
    <${Loaded} remote=${logs}>${(text) => html`<pre tabindex="0">${text || "Nothing has been logged."}</pre>`}<//>
    ${job.status === "running" && html`<button onClick=${logs.again}>Read them again</button>`}`;
}

const Draws = ({ job }) => html`
  <h3>Download the draws</h3>
  <div class="buttons">
    ${FILES.map(
      ([format, name, ending]) => html`
      <${Action} act=${() => download(`jobs/${job.id}/draws?format=${format}&labels=true`, fileName(job, `draws.${ending}`))}>${name}<//>`,
    )}
  </div>
  <p class="quiet">The first three have the labels that this page shows. JSON and CmdStan's files are for programs, and have Stan's own names.</p>`;

export function Details({ work: job }) {
  const facts = { Id: job.id, Method: job.method, Seed: job.seed, "Time limit": `${job.timeout} s` };
  const priors = Object.entries(job.priors).map(([name, prior]) => `${name} ~ ${prior}`);
  const options = Object.entries(job.options)
    .filter(([, value]) => value !== null)
    .map(([name, value]) => `${name} = ${JSON.stringify(value)}`);
  return html`
    ${job.status === "succeeded" && job.keep_draws && !["evaluate", "log_prob"].includes(job.method) && html`
      <${Draws} job=${job} />`}
    ${priors.length > 0 && html`<h3>Priors</h3><pre id="priors" tabindex="0">${priors.join("\n")}</pre>`}
    <h3>The job</h3>
    <${Facts} pairs=${[...Object.entries(facts), options.length > 0 && ["Options", options.join("; ")]]} />
    <${Folded} summary="Logs"><${Logs} job=${job} /><//>`;
}

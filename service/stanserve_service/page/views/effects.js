// The result of a job of method effects.
import { Table } from "../base/controls.js";
import { html } from "../base/html.js";
import { Loaded } from "../base/remote.js";
import { DownloadSummary, effectColumns, effectName, neutral, useSummary } from "./summary.js";

export function EffectTable({ work: job }) {
  const fields = { above: neutral(job) };
  const name = { heading: job.options.kind === "mean" ? "Case" : "Change", cell: (row) => effectName(job, row) };
  return html`
    <${Loaded} remote=${useSummary(job, fields)}>
      ${({ variables }) => html`
        <${Table} label="Table of effects" columns=${[name, ...effectColumns(job, variables)]} rows=${variables} />
        <p><${DownloadSummary} work=${job} fields=${fields} name="effects" /></p>`}
    <//>`;
}

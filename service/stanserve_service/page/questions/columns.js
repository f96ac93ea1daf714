// The columns that a fit of a formula has, or a batch of such fits.
import { Choice } from "../base/controls.js";
import { html } from "../base/html.js";
import { Loaded, useRemote } from "../base/remote.js";
import { read } from "../base/service.js";
import { ownLabels } from "../base/words.js";

export const firstFit = async (batch, { signal }) =>
  (await read(`batches/${batch.id}/items?status=succeeded&limit=1`, { signal })).jobs[0] ?? null;

// One fit of a batch stands for all in its columns' names and kinds, but not in their ranges. `by` tells the fits apart.
async function readColumns(work, options) {
  const job = work.counts ? await firstFit(work, options) : work;
  const { columns } = await read(`jobs/${job.id}/columns`, { signal: options.signal, isSlow: true });
  if (!work.counts) return { columns, by: [] };
  return { columns: columns.map(({ least, most, ...column }) => column), by: ownLabels(work, job.labels) };
}

// Shows `View` once the columns are known.
export const withColumns =
  (View) =>
  ({ work }) =>
    html`
      <${Loaded} remote=${useRemote((options) => readColumns(work, options), work.id)}>
        ${(found) => html`<${View} work=${work} ...${found} />`}<//>`;

// Says what the expected outcome is, where it is a chance.
export function chanceOf(columns, { family }) {
  const { name, levels } = columns.find(({ role }) => role === "outcome") ?? {};
  if (family === "bernoulli") return levels ? `the chance that ${name} is ${levels[1]}` : `the chance of ${name}`;
  return ["cumulative", "categorical"].includes(family) ? `the chance of each category of ${name}` : null;
}

const GROUPS = [
  ["known", "its own"],
  ["none", "a typical one"],
];
export const GroupChoice = ({ columns, ...rest }) =>
  columns.some(({ role }) => role === "group") &&
  html`<${Choice} id="groups" label="For which group" options=${GROUPS} ...${rest} />`;

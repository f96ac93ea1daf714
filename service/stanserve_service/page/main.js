// The lists of jobs and batches, and the page's start.
import { button, byId, call, download, element, hasEnded, pause, read } from "./common.js";
import { pointTo, startForm } from "./form.js";
import { showJob, title } from "./job.js";

function row(work, name, state, action) {
  const last = hasEnded(work) ? action : button("Cancel", () => call(work.links.cancel, { method: "POST" }).then(refresh));
  return element("tr", {}, element("td", {}, name), element("td", { className: "status" }, state), element("td", {}, last));
}

function jobRow(job) {
  const onclick = (event) => {
    event.preventDefault();
    showJob(job);
  };
  const state = job.converged === false ? "not converged" : job.status;
  return row(job, element("a", { href: `#${job.id}`, onclick }, title(job)), state);
}

function batchRow(batch) {
  const table = button("Table", () => download(`${batch.links.summary}?format=csv`, `${batch.id}.csv`));
  return row(batch, title(batch), `${batch.status}, ${batch.counts.succeeded} of ${batch.total}`, table);
}

// Rows are replaced only when they change, so that a click is not lost to a refresh.
async function list(kind, makeRow) {
  const rows = (await read(`/v1/${kind}?limit=12`))[kind].map(makeRow);
  const fresh = element("tbody", { id: kind }, ...(rows.length ? rows : [element("tr", {}, element("td", { className: "quiet" }, "None yet."))]));
  if (!fresh.isEqualNode(byId(kind))) byId(kind).replaceWith(fresh);
}

const refresh = () => Promise.allSettled([list("jobs", jobRow), list("batches", batchRow)]);

await startForm((job) => {
  refresh();
  showJob(job).then((ended) => {
    if (ended?.error) pointTo(ended.error);
    refresh();
  });
});
for (;;) {
  if (!document.hidden) await refresh();
  await pause(2);
}

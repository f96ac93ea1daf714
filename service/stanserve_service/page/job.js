// One job: its chains while it runs, then its verdict, summary and plots.
import { button, byId, call, download, element, hasEnded, pause, read } from "./common.js";

const PLOTS = ["trace", "density", "rank", "pairs", "forest"];
const FILES = { csv: "csv", parquet: "parquet", netcdf: "nc", json: "json" };
const MOST_ROWS = 500;
const ROUNDING = 2e-15;
let shown = null;

export const title = (work) =>
  [work.model ?? "program", ...Object.entries(work.labels).map(([name, value]) => `${name}=${value}`)].join(" · ");
const notice = (className, text) => element("p", { className }, text);

function chains(job) {
  return job.progress.chains.map((chain) =>
    element("label", {}, `Chain ${chain.chain}: ${chain.phase}`, element("progress", { max: chain.iterations, value: chain.iteration })),
  );
}

// Enough decimals to show two digits of the sd, as in the text summary.
function format(row, name) {
  const value = row[name];
  if (name === "name" || value === null) return value ?? "NA";
  if (name.startsWith("ess")) return value.toFixed(0);
  if (name === "r_hat") return value < 1000 ? value.toFixed(3) : value.toExponential(1);
  // An sd that is only rounding error, as on a correlation matrix's diagonal, is no spread to show.
  const constant = row.sd !== null && row.sd <= ROUNDING * Math.abs(row.mean);
  const cell = constant && ["sd", "mcse_mean"].includes(name) ? 0 : value;
  const scale = (constant ? 0 : row.sd) || Math.abs(row.mean) || 1;
  const decimals = Math.max(2, 1 - Math.floor(Math.log10(scale)));
  if (decimals <= 6 && Math.abs(cell) < 1e12) return cell.toFixed(decimals + (name === "mcse_mean")).replace(/^-(?=[0.]*$)/, "");
  const digits = cell ? Math.ceil(Math.log10(Math.abs(cell)) - Math.log10(scale)) + 1 : 2;
  return cell.toExponential(Math.min(Math.max(digits, 2), 16));
}

function priors(job) {
  const lines = Object.entries(job.priors ?? {}).map(([name, text]) => `${name} ~ ${text}`);
  return lines.length > 0 && element("pre", { id: "priors" }, ["Priors:", ...lines].join("\n  "));
}

function summaryTable(rows) {
  const names = Object.keys(rows[0]);
  const line = (tag, texts) => element("tr", {}, ...texts.map((text) => element(tag, {}, text)));
  const lines = rows.slice(0, MOST_ROWS).map((row) => line("td", names.map((name) => format(row, name))));
  const table = element("table", { className: "numbers" }, line("th", names), ...lines);
  return element("div", { className: "scroll" }, table, rows.length > MOST_ROWS && notice("quiet", "The summary's download has the rest."));
}

function plots(job) {
  const place = element("div", { id: "plot" });
  const variables = element("input", { placeholder: "Variables, such as mu,theta[2]", onchange: () => draw(kind) });
  const tabs = PLOTS.map((name) => button(name, () => draw(name)));
  let kind;
  async function draw(name) {
    kind = name;
    tabs.forEach((tab) => (tab.ariaPressed = tab.textContent === name));
    place.replaceChildren(notice("quiet", "Drawing..."));
    const picture = await call(`${job.links.self}/plots/${name}?variables=${encodeURIComponent(variables.value)}`)
      .then(async (reply) => element("img", { src: URL.createObjectURL(await reply.blob()), alt: `${name} plot` }))
      .catch((error) => notice("problem", error.message));
    if (kind === name) place.replaceChildren(picture);
  }
  draw("trace");
  const files = Object.entries(FILES).map(([format, suffix]) =>
    button(format, () => download(`${job.links.draws}?format=${format}`, `${job.id}.${suffix}`)),
  );
  return [element("div", { className: "buttons" }, ...tabs, variables), place, element("div", { className: "buttons" }, "Download draws:", ...files)];
}

function logs(job) {
  const text = element("pre", {});
  const ontoggle = async () => (text.textContent = await (await call(job.links.logs)).text());
  return element("details", { ontoggle }, element("summary", {}, "Logs"), text);
}

async function results(job) {
  if (job.status !== "succeeded") return [job.error && element("pre", { className: "problem" }, job.error.detail), logs(job)];
  const summary = await read(job.links.summary);
  const other = summary.evaluation ?? summary.log_prob;
  return [
    job.converged !== null && notice(job.converged ? "good" : "problem", job.converged ? "Converged." : "Did not converge."),
    ...job.warnings.map((warning) => notice("warning", warning.message)),
    summary.variables.length > 0 && summaryTable(summary.variables),
    priors(job),
    other && element("pre", {}, JSON.stringify(other, (_, value) => (value?.length > 20 ? undefined : value), 1)),
    ...(job.keep_draws ? plots(job) : []),
    element("div", { className: "buttons" }, button("Download summary", () => download(`${job.links.summary}?format=csv`, `${job.id}-summary.csv`))),
    logs(job),
  ];
}

// Follows the job until it ends, and returns it; or returns nothing once another is shown.
export async function showJob(job) {
  const turn = (shown = Symbol());
  const [state, body] = [notice("quiet", ""), element("div", {})];
  const cancel = button("Cancel", () => call(job.links.cancel, { method: "POST" }));
  byId("job").replaceChildren(element("h2", {}, title(job)), state, cancel, body);
  while (turn === shown) {
    state.textContent = `${job.phase ?? job.status} · ${job.method} · seed ${job.seed} · ${job.id}`;
    try {
      if (hasEnded(job)) {
        cancel.remove();
        body.replaceChildren(...(await results(job)).filter(Boolean));
        return job;
      }
      body.replaceChildren(...chains(job));
      job = await read(job.links.self, { wait: 0.4 });
    } catch (error) {
      body.replaceChildren(notice("problem", error.message));
      if (error.problem?.code === "not_found") return;
      await pause(1);
    }
  }
}

// Which of several fits predicts best.
import { Action, Choice, Stale, Table, Tick, Warnings, submitted } from "../base/controls.js";
import { datasetOf } from "../base/datasets.js";
import { html } from "../base/html.js";
import { Loaded, useEntered, useRemote } from "../base/remote.js";
import { query, read } from "../base/service.js";
import { announce } from "../base/state.js";
import { count, isPriorOnly, listed, standing, time, title } from "../base/words.js";
import { partsOf, uses } from "../form/formula.js";
import { runAgain } from "../form/refill.js";
import { Derived, derive } from "./derived.js";

const CANDIDATES = 30;
// A difference in elpd below this matters little, and its standard error is not reliable.
const SMALL_DIFFERENCE = 4;

const named = (fit) =>
  [title(fit), fit.family, fit.link, fit.converged === false && standing(fit)].filter(Boolean).join(" · ");
const outcomeOf = (fit) => partsOf(fit.formula ?? "").outcome;

// Those of the same file come first. The service refuses any whose observations turn out to differ.
async function readCandidates(fit, { signal }) {
  const dataset = !fit.batch && datasetOf(fit);
  const list = (more) =>
    read(`jobs?${query({ status: "succeeded", derived: false, in_batch: false, limit: CANDIDATES, ...more })}`, {
      signal,
    });
  const pages = await Promise.all(
    [dataset && list({ label: `dataset=${dataset}` }), list({ search: outcomeOf(fit).slice(0, 256) })].filter(Boolean),
  );
  const suits = (job) =>
    job.id !== fit.id &&
    job.keep_draws &&
    !["optimize", "log_prob"].includes(job.method) &&
    !isPriorOnly(job) &&
    outcomeOf(job) === outcomeOf(fit);
  return [
    ...new Map(
      pages
        .flatMap(({ jobs }) => jobs)
        .filter(suits)
        .map((job) => [job.id, job]),
    ).values(),
  ];
}

// A scheme is the options of method evaluate, as JSON.
function schemesOf(fit, columns) {
  const each = (field, text, suits) =>
    columns.filter(suits).map(({ name }) => [{ [field]: name }, `${text} ${name} (slow)`]);
  return [
    [{}, "each row (quick)"],
    ...(fit.formula ? [[{ folds: 10 }, "a tenth of the rows at a time (slow)"]] : []),
    ...each("group", "whole groups of", ({ role }) => role === "group"),
    ...each(
      "time",
      "later values of",
      ({ name, role, kind }) => role !== "outcome" && (kind === "date" || fit.formula.includes(`ar(${name}`)),
    ),
  ].map(([options, text]) => [JSON.stringify(options), text]);
}

// A fit whose formula lacks the scheme's column is given its values, from the first fit.
async function optionsFor(fit, first, scheme, { signal }) {
  const options = JSON.parse(scheme);
  const field = ["group", "time"].find((name) => name in options);
  if (!field || uses(fit.formula, options[field])) return options;
  const { table } = await read(`jobs/${first.id}/request`, { signal, isSlow: true });
  return { [field]: table[options[field]] };
}

async function compare(fits, scheme, how) {
  const evaluations = [];
  for (const fit of fits)
    evaluations.push(
      await derive(fit, { method: "evaluate", options: await optionsFor(fit, fits[0], scheme, how) }, how),
    );
  const found = await read(`compare?jobs=${evaluations.map(({ id }) => id).join(",")}`, {
    signal: how.signal,
    isSlow: true,
  });
  const ranking = found.ranking.map((row) => ({ ...row, name: named(fits.find(({ id }) => id === row.fit)) }));
  announce(conclusion(ranking));
  return { ...found, ranking };
}

function conclusion([best, ...others]) {
  const close = others.filter(
    ({ elpd_diff, elpd_diff_se }) => -elpd_diff < Math.max(SMALL_DIFFERENCE, 2 * elpd_diff_se),
  );
  if (!close.length)
    return `Fit 1 predicts clearly better than the ${others.length > 1 ? "others" : "other"}: ${best.name}.`;
  return `The data cannot tell fits ${listed([best, ...close].map(({ rank }) => String(rank)))} apart. It is reasonable to prefer the simpler.`;
}

const COLUMNS = [
  { heading: "Fit, best first", cell: ({ rank, fit, name }) => html`${rank}. <a href=${`#${fit}`}>${name}</a>` },
  {
    heading: "Score (elpd)",
    style: "wide",
    cell: ({ elpd, job }) => html`<a href=${`#${job}`}>${elpd.toFixed(1)}</a>`,
  },
  {
    heading: "Behind the best",
    style: "range",
    cell: ({ rank, elpd_diff, elpd_diff_se }) => rank > 1 && `${(-elpd_diff).toFixed(1)} ± ${elpd_diff_se.toFixed(1)}`,
  },
  { heading: "Weight", cell: ({ weight }) => weight.toFixed(2) },
];

function Ranking({ ranking, observations }) {
  const codes = ranking.flatMap(({ warnings }) => warnings.map(({ code }) => code));
  const isDoubtful = codes.some((code) => ["high_pareto_k", "fit_not_converged", "refit_not_converged"].includes(code));
  return html`
    <p id="conclusion" class=${isDoubtful ? "warning" : "note"}><b>${conclusion(ranking)}</b>
      ${isDoubtful && " The warnings below put this in doubt."}</p>
    <${Table} label="Ranking" columns=${COLUMNS} rows=${ranking} />
    <p class="quiet">
      The score is for ${count(observations, "observation")}, each predicted without itself. A gap counts if it is over ${SMALL_DIFFERENCE}, and over twice the
      standard error after the ±. The weights would mix the fits' predictions best, and are not the chances that they are true.
    </p>
    <${Warnings} texts=${ranking.flatMap(({ rank, warnings }) => warnings.map(({ message }) => `Fit ${rank}: ${message}`))} />`;
}

function Answer({ fits, scheme }) {
  const remote = useRemote((how) => compare(fits, scheme, how), [fits.map(({ id }) => id), scheme]);
  return html`<${Derived} remote=${remote}>${(found) => html`<${Ranking} ...${found} />`}<//>`;
}

function Candidates({ fit, candidates }) {
  const usual = { chosen: candidates.slice(0, 1).map(({ id }) => id), scheme: "{}", asked: null };
  const [{ asked, chosen, scheme }, enter] = useEntered(fit, "compare", usual);
  const { value: found } = useRemote(
    ({ signal }) => (fit.formula ? read(`jobs/${fit.id}/columns`, { signal, isSlow: true }) : null),
    fit.id,
  );
  const among = (ids) => candidates.filter(({ id }) => ids.includes(id));
  const tick = (id) => (isOn) => enter({ chosen: [...chosen.filter((each) => each !== id), ...(isOn ? [id] : [])] });
  return html`
    <form onSubmit=${submitted(() => enter({ asked: { chosen, scheme } }))}>
      <fieldset id="candidates">
        <legend>Compare this fit with</legend>
        ${candidates.map((job) => html`
          <${Tick} key=${job.id} label=${html`${named(job)} <small>${time(job.created_at)}</small>`}
            checked=${chosen.includes(job.id)} set=${tick(job.id)} />`)}
      </fieldset>
      <div class="inline">
        <${Choice} id="scheme" label="By leaving out" value=${scheme} options=${schemesOf(fit, found?.columns ?? [])}
          set=${(now) => enter({ scheme: now })} />
        <button class="primary">Compare</button>
      </div>
    </form>
    ${asked && html`<${Stale} entered=${{ chosen, scheme }} asked=${asked} button="Compare" />`}
    ${asked && (among(asked.chosen).length ? html`
      <${Answer} fits=${[fit, ...among(asked.chosen)]}
        scheme=${asked.scheme} />` : html`<p class="problem" role="alert">Tick at least one other fit.</p>`)}`;
}

export const Compare = ({ work: fit }) => html`
  <p class="quiet">Fits of the same outcome, in the same rows, are ranked by how well they predict rows that they have not seen.</p>
  <${Loaded} remote=${useRemote((options) => readCandidates(fit, options), fit.id)}>
    ${(candidates) => (candidates.length ? html`
      <${Candidates} fit=${fit} candidates=${candidates} />` : html`<p>There is no other fit of this outcome yet.</p>`)}
  <//>
  <p><${Action} act=${() => runAgain(fit)}>Fit another model to this data<//></p>`;

// The family: the one that the outcome suggests, and the user's choice.
import { Choice, optionsOf } from "../base/controls.js";
import { html } from "../base/html.js";
import { change, state } from "../base/state.js";
import { isOutcome, partsOf } from "./formula.js";

const MOST_RATINGS = 7;
const ROWS_A_RATING = 5;

const outcomeColumn = ({ file, formula }) => file?.kinds?.find(({ name }) => isOutcome(formula, name));

// Gives a family and the reason for it. The service says which families can take a column, and this picks among them.
function suggestion(draft) {
  const { outcome, additions } = partsOf(draft.formula);
  const column = outcomeColumn(draft);
  if (/\btrials\s*\(/.test(additions) || /^cbind\s*\(/.test(outcome))
    return ["binomial", "The outcome is successes out of a total."];
  if (!column?.families?.length || /\bse\s*\(/.test(additions)) return ["gaussian"];
  const { name, kind, distinct, families } = column;
  const suits = (family) => families.includes(family);
  if (/\bcens\s*\(/.test(additions) && suits("weibull"))
    return ["weibull", `${name} is censored, so it is taken as a time until an event.`];
  if (kind === "binary") return ["bernoulli", `${name} has two values.`];
  if (kind === "labels")
    return [
      "categorical",
      `${name} holds categories. If they have an order, choose cumulative and give that order below.`,
    ];
  if (kind === "count") {
    // Only a column that has a 0 is offered the families for extra zeros.
    if (suits("hurdle_poisson"))
      return [
        "negbinomial",
        `${name} holds whole numbers from 0, like a count. If it is a measurement, choose gaussian.`,
      ];
    const isRating = suits("cumulative") && distinct <= MOST_RATINGS && draft.file.count >= ROWS_A_RATING * distinct;
    if (isRating)
      return [
        "cumulative",
        `${name} has only ${distinct} whole values, like a rating. If it is a count, choose negbinomial.`,
      ];
    return [
      "gaussian",
      `${name} holds whole numbers above 0, and is taken as a measurement. If it is a count, choose negbinomial.`,
    ];
  }
  if (suits("beta"))
    return ["beta", `${name} lies between 0 and 1, like a share. If it could be beyond those, choose gaussian.`];
  if (suits("hurdle_gamma"))
    return ["gaussian", `${name} holds numbers from 0. If many are exactly 0, choose hurdle_gamma.`];
  return [
    "gaussian",
    `${name} holds numbers.${suits("gamma") ? " If they are skewed, as costs are, choose gamma or lognormal." : ""}`,
  ];
}

export const familyOf = (draft) => draft.family || suggestion(draft)[0];
const linksOf = (draft) => state.families?.find(({ name }) => name === familyOf(draft))?.links ?? [];

export function Family() {
  const { draft } = state;
  const [family, [suggested, reason], links] = [familyOf(draft), suggestion(draft), linksOf(draft)];
  const suiting = outcomeColumn(draft)?.families ?? [];
  const those = (suit) =>
    optionsOf(
      (state.families ?? [])
        .filter(({ name }) => suiting.includes(name) === suit)
        .map(({ name, suits }) => [name, `${name}: ${suits}`]),
    );
  return html`
    <div class="fields uneven">
      <${Choice} id="family" label="Family" aria-describedby="suggestion" value=${family}
        set=${(name) => change("draft", { family: name, link: "" })}>
        ${suiting.length ? html`
          <optgroup label="These can take the outcome">${those(true)}</optgroup><optgroup label="Others">
            ${those(false)}</optgroup>` : those(false)}
      <//>
      <${Choice} id="link" label="Link" value=${draft.link === links[0] ? "" : draft.link}
        options=${[["", links[0]], ...links.slice(1)]}
        set=${(link) => change("draft", { family, link })} />
    </div>
    <p id="suggestion" class="quiet" aria-live="polite">
      ${reason && `Suggested: ${suggested}. ${reason} `}
      ${reason && family !== suggested && html`
        <button type="button" onClick=${() => change("draft", { family: "", link: "" })}>Use ${suggested}</button>`}
    </p>`;
}

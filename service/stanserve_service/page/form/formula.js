// A formula's text, as far as the form has to understand it to say, and to change, what each column does there.

export const namesIn = (formula) =>
  (formula.normalize().match(/`[^`]*`|[\p{L}\p{M}\p{N}._]+/gu) ?? []).map((name) => name.replaceAll("`", ""));
export const uses = (formula, name) => namesIn(formula).some((each) => each === "." || each === name.normalize());

const isPlain = (name) => /^\p{L}[\p{L}\p{M}\p{N}._]*$/u.test(name) && !["TRUE", "FALSE"].includes(name);
const quoted = (name) => (isPlain(name) ? name : `\`${name}\``);
const TERMS = {
  predictor: quoted,
  factor: (name) => `factor(${quoted(name)})`,
  curve: (name) => `s(${quoted(name)})`,
  group: (name) => `(1 | ${quoted(name)})`,
};
const bare = (term) =>
  term
    .normalize()
    .replace(/`[^`]*`|\s/g, (found) =>
      found.trim() && isPlain(found.slice(1, -1)) ? found.slice(1, -1) : found.trim(),
    );

// Splits at a sign, except inside brackets and quotes.
function split(text, sign) {
  const parts = [""];
  let depth = 0;
  for (const piece of text.match(/`[^`]*`|"[^"]*"|'[^']*'|[^]/g) ?? []) {
    depth += (piece === "(") - (piece === ")");
    if (piece === sign && !depth) parts.push("");
    else parts[parts.length - 1] += piece;
  }
  return parts.map((part) => part.trim());
}

// `others` are the formulas for other parameters than the mean.
export function partsOf(formula) {
  const [main, ...others] = split(formula, ";");
  const [left, ...right] = split(main, "~");
  const [outcome, additions = ""] = split(left, "|");
  return { left, outcome, additions, terms: split(right.join("~"), "+").filter(Boolean), others };
}

export const isOutcome = (formula, name) => bare(partsOf(formula).outcome) === bare(quoted(name));

// Gives "outcome", a key of TERMS, "" if it is not used, or "typed" if it is used in any other way.
export function roleOf(formula, name) {
  const { additions, terms, others, outcome } = partsOf(formula);
  const places = [outcome, additions, ...terms, ...others].filter((text) => namesIn(text).includes(name.normalize()));
  if (isOutcome(formula, name) && places.length === 1) return "outcome";
  if (!places.length) return uses(formula, name) ? "typed" : "";
  const role = Object.keys(TERMS).find((each) => terms.some((term) => bare(term) === bare(TERMS[each](name))));
  return (places.length === 1 && role) || "typed";
}

export function withRole(formula, name, role) {
  const { left, outcome, terms, others } = partsOf(formula);
  const own = Object.values(TERMS).map((term) => bare(term(name)));
  const kept = terms.filter((term) => !own.includes(bare(term)) && term !== "1");
  const right = [...kept, ...(role in TERMS ? [TERMS[role](name)] : [])];
  const head = role === "outcome" ? quoted(name) : isOutcome(formula, name) ? "" : outcome;
  if (!head && !right.length) return "";
  return [`${head}${left.slice(outcome.length)} ~ ${right.join(" + ") || "1"}`.trim(), ...others].join("; ");
}

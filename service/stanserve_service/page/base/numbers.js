// Numbers as text, with as many digits as their uncertainty supports.

const ROUNDING = 2e-15;
export const FINE = 0.5; // A spread that gives two decimals.
const isMissing = (value) => value === null || value === undefined;

// Gives enough decimals to show two digits of `spread`.
export function rounded(value, spread, more = 0) {
  if (isMissing(value)) return "NA";
  const scale = spread || Math.abs(value) / 1000 || FINE;
  const decimals = Math.max(scale >= 100 ? 0 : scale >= 1 ? 1 : 2, 1 - Math.floor(Math.log10(scale)));
  if (decimals <= 6 && Math.abs(value) < 1e12) return value.toFixed(decimals + more).replace(/^-(?=[0.]*$)/, "");
  const digits = value ? Math.ceil(Math.log10(Math.abs(value)) - Math.log10(scale)) + 1 : 2;
  return value.toExponential(Math.min(Math.max(digits, 2), 16));
}

// A normal's 95% interval is four standard deviations wide.
export const spreadOf = (lower, upper) => (upper - lower) / 4;
export const interval = (lower, upper, spread = spreadOf(lower, upper)) =>
  isMissing(lower) ? "NA" : `${rounded(lower, spread)} to ${rounded(upper, spread)}`;

// Draws cannot show that anything is certain.
export const chance = (value) =>
  isMissing(value) ? "NA" : value > 0.99 ? "over 99%" : value < 0.01 ? "under 1%" : `${Math.round(100 * value)}%`;
export const percent = (share) => `${Number((100 * share).toFixed(2))}%`;

// One cell of a summary's row.
export function statistic(row, name) {
  const value = row[name];
  if (isMissing(value)) return "NA";
  if (name.startsWith("ess")) return value.toFixed(0);
  if (name === "r_hat") return value < 1000 ? value.toFixed(3) : value.toExponential(1);
  // An sd that is only rounding error, as on a correlation matrix's diagonal, is no spread to show.
  const isConstant = row.sd !== null && row.sd <= ROUNDING * Math.abs(row.mean);
  const cell = isConstant && ["sd", "mcse_mean"].includes(name) ? 0 : value;
  return rounded(
    cell,
    (isConstant ? 0 : row.sd) || Math.min(Math.abs(row.mean), FINE) || FINE,
    Number(name === "mcse_mean"),
  );
}

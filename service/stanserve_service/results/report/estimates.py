"""The report's tables of numbers."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy

from stanserve_common.problems import StanserveError
from stanserve_core.results.fits import Fit
from stanserve_modelling.regression.coding.design import INTERCEPT
from stanserve_modelling.regression.posterior.checking import Fitted
from stanserve_modelling.regression.posterior.effects.averages import Question, average_effects
from stanserve_modelling.regression.priors import Prior
from stanserve_modelling.regression.shape import Shape

MOST_ROWS = 40
_MOST_COLUMNS, _MOST_CELLS, _FEWEST_DRAWS, _MOST_DRAWS = 12, 10**8, 200, 4000
_FOLDED = ("group_effect", "smooth_coef", "residual", "y_mean", "y_rep", "log_lik")


@dataclass(frozen=True)
class Line:
    label: str
    estimate: str
    interval: str
    more: str = ""


@dataclass(frozen=True)
class Table:
    lines: list[Line]
    more: str  # The heading of the last column, if it has one.
    notes: list[str]


def _shown(middle: float | None, lower: float | None, upper: float | None) -> tuple[str, str]:
    """Show enough digits to tell the interval's ends apart."""
    if middle is None or lower is None or upper is None or not math.isfinite(middle + lower + upper):
        return "not defined", ""
    width = upper - lower or abs(middle) or 1
    decimals = max(0, 2 - math.floor(math.log10(width * 1.5)))
    style = f"z,.{decimals}f" if decimals <= 7 and max(abs(lower), abs(upper)) < 1e12 else ".4g"
    return f"{middle:{style}}", f"{lower:{style}} to {upper:{style}}"


def _ratio_name(formula: Fitted) -> str:
    shape = formula.stored.shape
    family, link = shape.family, shape.link.name
    if link == "logit" and family.domain.is_discrete:
        return "relative risk ratio" if family.domain.categories == "unordered" else "odds ratio"
    if link != "log" and family.name not in ("lognormal", "hurdle_lognormal"):
        return ""
    return "risk ratio" if family.has_trials else "rate ratio" if family.domain.is_discrete else "ratio"


def ratio_cautions(shape: Shape) -> list[str]:
    """Say what a coefficient's ratio is of, where a reader would take it for another."""
    family, varying, found = shape.family, {part.name for part in shape.parts[1:]}, []
    if family.name == "weibull":
        found.append("These are ratios of times, and not of hazards: above 1 means longer.")
    if family.domain.categories == "ordered":
        found.append("The odds are those of a higher category.")
    if "sigma" in varying and family.name.endswith("lognormal"):
        found.append("Since sigma varies, these are ratios of medians, and not of means.")
    if "trunc" in shape.additions or (family.name.startswith("hurdle") and family.domain.is_discrete):
        found.append("They are of the distribution before it is cut off, and not of the mean that is observed.")
    for name in varying & {"zi", "hu"}:
        found.append(f"They leave out what a predictor does to {name}, which the average effects include.")
    return found


def estimates(fit: Fit, formula: Fitted | None) -> Table:
    """A formula's groups are folded away, and a program's smallest variables come first."""
    by_variable: dict[str, list[Line]] = {}
    total, ratio = 0, _ratio_name(formula) if formula and not fit.job.fit else ""
    others = tuple(f"{part.name}~" for part in formula.stored.shape.parts[1:]) if formula else ()
    slopes = _plain_slopes(formula) if formula and ratio else set()
    for row in fit.summary.rows():
        variable, label = row.name.partition("[")[0], row.label or row.name
        if variable == "lp__" or (fit.job.formula and not fit.job.fit and variable in _FOLDED):
            continue
        total += 1
        if len(lines := by_variable.setdefault(variable, [])) < MOST_ROWS:
            more = ""
            if variable == "b" and label in slopes and not label.startswith(others) and row.q97_5 is not None:
                ends = (math.exp(min(each or 0, 700)) for each in (row.q50, row.q2_5, row.q97_5))
                more = "{:#.3g} ({:#.3g} to {:#.3g})".format(*ends)
            middle = row.q50 if row.pareto_k else row.mean
            lines.append(Line(label + " (median)" * bool(row.pareto_k), *_shown(middle, row.q2_5, row.q97_5), more))
    ordered = by_variable.values() if fit.job.formula else sorted(by_variable.values(), key=len)
    shown = [line for lines in ordered for line in lines][:MOST_ROWS]
    notes = [f"{len(shown)} of {total:,} rows. The summary has them all."] * (len(shown) < total)
    if has_ratios := any(line.more for line in shown):
        notes.append(f"Each {ratio} is for one more unit, or against the first level, with the other terms held fixed.")
        notes += ratio_cautions(formula.stored.shape) if formula else []
    if has_ratios and any(":" in line.label for line in shown):
        notes.append("A term that is in an interaction has its ratio where the other is 0, or at its first level.")
    return Table(shown, f"{ratio} (95% interval)" * has_ratios, notes)


def _plain_slopes(formula: Fitted) -> set[str]:
    """Return the labels of the coefficients that compare two rows. An intercept or a piece of a curve does not."""
    found = set()
    for linear in formula.coded.linears:
        design = linear.labelled
        curves = ("s(", "ns(", "poly(")
        for label, term in zip(design.labels, design.terms, strict=True):
            if (
                linear.design.has_intercept
                and term != INTERCEPT
                and not any(each.startswith(curves) for each in term.split(":"))
            ):
                found.add(label)
    return found


def priors(given: Mapping[str, str], formula: Fitted | None) -> list[tuple[str, str, str]]:
    """Return each prior with its range in words, unless a bound of its parameter may cut it short."""
    unbounded = {label for linear in formula.coded.linears for label in linear.labelled.labels} if formula else set()
    found = []
    for label, text in given.items():
        words = ""
        with suppress(StanserveError):
            prior = Prior.read(label, text, "positive")
            if prior.kind == "exponential" and label != "nu":
                words = f"95% sure to be below {-math.log(0.05) / prior.arguments[0]:.3g}"
            elif prior.kind in ("normal", "student_t") and label in unbounded:
                *freedom, centre, scale = prior.arguments
                reach = scale * scipy.stats.t.ppf(0.975, *freedom or [math.inf])
                words = f"95% sure to be from {_shown(centre, centre - reach, centre + reach)[1]}"
        found.append((label, text, words))
    return found


def effects(formula: Fitted) -> Table:
    """Work grows with the rows, the levels and the draws, so a large fit gets fewer draws, or no table."""
    coded, columns = formula.coded, formula.predictors[:_MOST_COLUMNS]
    each = len(coded.frame) * sum(len(linear.design.labels) + len(columns) for linear in coded.linears)
    if not columns:
        return Table([], "", [])
    if each * _FEWEST_DRAWS > _MOST_CELLS:
        return Table([], "", ["This fit is too large to average its effects here. Ask for them with method effects."])
    layout = formula.draws.layout
    count = min(_MOST_DRAWS, _MOST_CELLS // each, layout.chains * layout.draws)
    found, lines = average_effects(formula.posterior(count), formula.stored, Question(of=columns)), []
    for effect in found.rows[:MOST_ROWS]:
        lower, upper = np.quantile(effect.draws, [0.025, 0.975])
        chance = float(np.mean(effect.draws > 0))
        above = (
            "" if np.isnan(lower) else "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"
        )
        lines.append(
            Line(effect.label + ", per unit" * effect.is_slope, *_shown(effect.draws.mean(), lower, upper), above)
        )
    is_cut = len(lines) < len(found.rows) or len(columns) < len(formula.predictors)
    notes = [notice.message for notice in found.notices] + ["There are more. Method effects gives them all."] * is_cut
    return Table(lines, "chance that it is above 0", notes)

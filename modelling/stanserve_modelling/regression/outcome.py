"""Reads a table's outcome, with what the formula adds to it, and checks that it suits the family."""

from dataclasses import replace

import numpy as np

from stanserve_common.formulas.expressions import column_names
from stanserve_common.formulas.syntax import Node
from stanserve_common.formulas.terms import Formula
from stanserve_common.problems import clip, invalid_data, listed
from stanserve_common.tables.table import as_number
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.variables import Variables
from stanserve_modelling.regression.families import FAMILIES, record
from stanserve_modelling.regression.families.record import Family, Outcome, are_counts

MOST_CATEGORIES = 100
_CENSORING = {"left": -1, "none": 0, "right": 1, "interval": 2}
_NARROWEST_FIRST = (record.BINARY, record.COUNT, record.SHARE, record.POSITIVE, record.ZERO_OR_POSITIVE, record.NUMBER)


def read_trials(formula: Formula, variables: Variables) -> Floats:
    trials = variables.numbers(node) if (node := formula.additions.trials) else np.ones(len(variables.frame))
    variables.frame.require(are_counts(trials), "the number of trials", trials, "a whole number, 0 or more")
    return trials


def read_outcome(formula: Formula, family: Family, variables: Variables, *, is_known: bool = True) -> Outcome:
    """An outcome that is not known is left as 0."""
    added, frame, trials = formula.additions, variables.frame, read_trials(formula, variables)
    levels = outcome_levels(formula, family, variables)
    outcome = Outcome(np.zeros(len(frame)), trials, levels, bounds=_bounds(formula, family, variables))
    if added.se:
        outcome = replace(outcome, se=_errors(added.se, variables))
    if not is_known:
        return outcome
    y = variables.codes(formula.outcome).astype(float) if levels else _numbers(formula, family, variables, trials)
    if levels and variables.is_fitting and (unseen := np.setdiff1d(np.arange(len(levels)), y)).size:
        variables.note(
            f"No row has {clip(str(formula.outcome))} {listed(repr(levels[place]) for place in unseen)}, so the "
            "estimates that involve it rest on their priors."
        )
    if added.weights:
        outcome = replace(outcome, weights=_weights(added.weights, variables))
    outcome = replace(outcome, y=y, censored=_censored(formula, family, variables, y) if added.cens else None)
    _require_possible(outcome, str(formula.outcome), family, variables)
    return outcome


def outcome_levels(formula: Formula, family: Family, variables: Variables) -> list[str]:
    """Return the outcome's categories in order, or none if it is a number. The coding learns them when fitting."""
    node, name, categories = formula.outcome, str(formula.outcome), family.domain.categories
    if not variables.is_fitting:
        return variables.coding.levels.get(name, [])
    is_text = node.kind == "name" and variables.frame.columns[node.text].dtype == object
    if not (is_text or categories):
        return []
    if not is_text:
        _require_domain(family, variables, name, variables.numbers(node))
    levels = variables.order(node)  # These rows may lack some.
    if not categories and (_domain(formula, family) is not record.BINARY or len(levels) > 2):
        suiting = 'bernoulli"' if len(levels) == 2 else 'categorical", or "cumulative" if they have an order'
        raise invalid_data(
            f"The outcome {clip(name)} holds labels ({listed(levels, 4)}), but the {family.name} family needs numbers. "
            f'For labels, use "family": "{suiting}.'
        )
    if not 2 <= len(levels) <= MOST_CATEGORIES:
        advice = "so there is nothing to explain" if len(levels) < 2 else f"but may have {MOST_CATEGORIES} categories"
        raise invalid_data(
            f"The outcome {clip(name)} has {len(levels):,} distinct values ({listed(levels, 4)}), {advice}."
        )
    if categories == "ordered" and is_text and not variables.has_order(node) and values_of(levels) is None:
        raise invalid_data(
            f"The outcome {clip(name)} holds labels ({listed(levels, 4)}), whose order the table does not tell. "
            f'Give it from the lowest up, as "coords": {{"{clip(name)}": [...]}}.'
        )
    variables.coding.levels[name] = levels
    return levels


def values_of(levels: list[str]) -> Floats | None:
    """Return the numbers that the categories' labels spell, if they all do."""
    numbers = [as_number(level, ".") for level in levels]
    return None if None in numbers else np.array(numbers)


def _domain(formula: Formula, family: Family) -> record.Domain:
    return record.BINARY if "trials" in family.additions and not formula.additions.trials else family.domain


def _numbers(formula: Formula, family: Family, variables: Variables, trials: Floats) -> Floats:
    y, name = variables.numbers(formula.outcome), str(formula.outcome)
    _require_domain(replace(family, domain=_domain(formula, family)), variables, name, y)
    if formula.additions.trials:
        variables.frame.require(y <= trials, name, y, "at most the number of trials")
    return y


def _require_domain(family: Family, variables: Variables, name: str, y: Floats) -> None:
    if not (is_fine := family.domain.holds(y)).all():
        domain = next(each for each in _NARROWEST_FIRST if each.holds(y).all())
        suiting = [each.name for each in FAMILIES.values() if each.domain is domain and "trials" not in each.additions]
        advice = f"{family.domain.advice} These values suit {listed(suiting, 6)}".lstrip()
        variables.frame.require(is_fine, name, y, f"{family.domain.rule} for the {family.name} family. {advice}")


def _weights(node: Node, variables: Variables) -> Floats:
    weights = variables.numbers(node)
    variables.frame.require(weights >= 0, f"the weight {node}", weights, "0 or more")
    if variables.is_fitting and not weights.any():
        raise invalid_data("Every weight is 0, so there is nothing to fit.")
    if variables.is_fitting and abs(weights.mean() - 1) > 0.05:
        variables.note(
            f"A weight counts a row that many times, so these {len(weights):,} rows count as {weights.sum():,.6g} "
            "observations. If they are survey weights, divide them by their mean."
        )
    return weights


def _errors(node: Node, variables: Variables) -> Floats:
    if not variables.frame.columns.keys() >= {*column_names([node])}:
        variables.note(f"The new rows have no {clip(str(node))}, so they are simulated with a standard error of 0.")
        return np.zeros(len(variables.frame))
    errors = variables.numbers(node)
    variables.frame.require(errors > 1e-100, f"the standard error {node}", errors, "above 0")
    return errors


def _bounds(formula: Formula, family: Family, variables: Variables) -> Floats | None:
    """A count may equal its lower bound. A bound beyond the family's own is none."""
    added, domain, frame = formula.additions, family.domain, variables.frame
    if not (added.lower or added.upper):
        return None
    lower, upper = (
        variables.numbers(node) if node else np.full(len(frame), none)
        for node, none in ((added.lower, -np.inf), (added.upper, np.inf))
    )
    if domain.is_discrete:
        lower, upper = np.ceil(lower) - 1, np.floor(upper)
    highest = read_trials(formula, variables) if added.trials else domain.edges[1]
    frame.require(
        np.maximum(lower, domain.edges[0]) < np.minimum(upper, highest),
        "the upper bound",
        upper,
        "above the lower one, with possible outcomes between",
    )
    return np.column_stack(
        [np.where(lower > domain.edges[0], lower, -np.inf), np.where(upper < highest, upper, np.inf)]
    )


def _censored(formula: Formula, family: Family, variables: Variables, y: Floats) -> Floats:
    added, frame = formula.additions, variables.frame
    assert added.cens
    name = clip(str(added.cens))
    if added.cens.kind == "name" and (cells := frame.columns[added.cens.text]).dtype == object:
        kinds = np.array([_CENSORING.get(cell.lower(), np.nan) for cell in cells])
        for place in np.flatnonzero(np.isnan(kinds))[:1]:
            raise invalid_data(
                f"In row {frame.rows[place]}, {name} is {clip(cells[place])!r}, but must be one of "
                f'{listed(_CENSORING)}. Or compare it, as in cens({name} == "alive").'
            )
    else:
        kinds = variables.numbers(added.cens)
    rule = (
        "0 for an exact outcome, 1 if right-censored or -1 if left-censored. 2 needs an interval's end, as cens(c, end)"
    )
    frame.require(np.isin(kinds, [-1, 0, 1, *[2] * bool(added.cens_upper)]), str(added.cens), kinds, rule)
    ends = variables.numbers(added.cens_upper) if added.cens_upper else y
    is_fine = (ends > y) & family.domain.holds(ends)
    frame.require(is_fine | (kinds != 2), str(added.cens_upper), ends, f"above the outcome, and {family.domain.rule}")
    if family.domain is record.ZERO_OR_POSITIVE:
        frame.require((y > 0) | (kinds == 0), str(formula.outcome), y, "above 0 where it is censored")
    if variables.is_fitting:
        if not np.isin(kinds, [0, 2]).any() and len(np.unique(kinds)) == 1:
            raise invalid_data(
                "Every outcome is censored on one side, so nothing bounds it. In cens(), 0 is an exact outcome."
            )
        counts = (
            f"{np.sum(kinds == code):,} {name}-censored" for name, code in _CENSORING.items() if code and code in kinds
        )
        variables.note(f"Of {len(y):,} outcomes, {listed([f'{np.sum(kinds == 0):,} are exact', *counts])}.")
    lower = np.select([kinds == -1, kinds > 0], [-np.inf, y], np.nan)
    return np.column_stack([lower, np.select([kinds == -1, kinds == 1, kinds == 2], [y, np.inf, ends], np.nan)])


def _require_possible(outcome: Outcome, name: str, family: Family, variables: Variables) -> None:
    y, censored, require = outcome.y, outcome.censored, variables.frame.require
    if censored is not None and "trials" in family.additions:
        require(~(censored[:, 0] >= outcome.trials), name, y, "below the number of trials where it is right-censored")
    if outcome.bounds is not None:
        lower, upper = outcome.bounds.T
        is_inside = ((y > lower) if family.domain.is_discrete else (y >= lower)) & (y <= upper)
        if censored is not None:
            overlaps = np.maximum(censored[:, 0], lower) < np.minimum(censored[:, 1], upper)
            is_inside = np.where(np.isnan(censored[:, 0]), is_inside, overlaps)
        require(is_inside, name, y, "within the bounds of trunc()")

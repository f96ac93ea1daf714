"""Samples a formula's rows and replicates them, for its checks and their plots."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stanserve_common.checks import Estimate, OutcomeKind
from stanserve_common.formulas.expressions import column_names
from stanserve_modelling.diagnostics.checks.explained import r_squared
from stanserve_modelling.diagnostics.checks.replicated import (
    MOST_ROWS,
    Places,
    Replicated,
    draw_count,
    sample_rows,
    table_order,
    thinned,
)
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.outcome import values_of
from stanserve_modelling.regression.posterior.linear import Posterior, needed_outputs
from stanserve_modelling.regression.posterior.outcomes import Outcomes
from stanserve_modelling.regression.posterior.remedies import remedies
from stanserve_modelling.regression.stored import Stored

_TIME = re.compile(r"(?i)(.*[_. ])?(t|time|date|hour|day|week|month|quarter|year|period)s?")
_MOST_CATEGORY_ROWS = 6 * MOST_ROWS
_MOST_CELLS, _FEWEST_DRAWS = 2**25, 200


@dataclass(frozen=True)
class Fitted:
    """A job of a formula, for questions that a few hundred of its draws can answer."""

    stored: Stored
    draws: Draws

    @functools.cached_property
    def coded(self) -> Coded:
        return self.stored.code(needs_outcome=False)

    @property
    def has_coefficients(self) -> bool:
        return self.draws.spans.keys() >= {*needed_outputs(self.stored.shape)}

    @property
    def weights(self) -> Floats:
        outcome = self.coded.outcome
        return np.where(outcome.trials > 0, 1.0 if outcome.weights is None else outcome.weights, 0.0)

    @property
    def kind(self) -> OutcomeKind:
        family, outcome = self.coded.shape.family, self.coded.outcome
        if outcome.censored is not None and not np.isnan(outcome.censored).all():
            return "censored"
        if family.domain.categories:
            return "categories"
        if family.has_trials and (outcome.trials <= 1).all():
            return "binary"
        return "count" if family.domain.is_discrete else "continuous"

    def posterior(self, count: int) -> Posterior:
        """Return so many draws, or fewer of a fit that has very many groups."""
        width = sum(len(self.draws.spans[name]) for name in needed_outputs(self.stored.shape))
        count, variables = min(count, max(_FEWEST_DRAWS, _MOST_CELLS // max(width, 1))), self.draws.layout.variables
        return Posterior(lambda name: thinned(self.draws, [each for each in variables if each.name == name], count))

    def column(self, name: str) -> NDArray[Any]:
        """Return a column as labels if the model takes it so, and otherwise as numbers."""
        frame = self.coded.frame
        if name in self.stored.coding.dates:
            return frame.days(name)
        values = frame.columns[name]
        return np.where(values, "TRUE", "FALSE").astype(object) if values.dtype == bool else values

    @property
    def predictors(self) -> list[str]:
        return column_names(self.stored.formula.variables())

    @functools.cached_property
    def given_columns(self) -> list[str]:
        """The columns that a prediction takes."""
        return self.stored.formula.columns(with_outcome=False)


def explained_share(fit: Fitted) -> Estimate | None:
    """Return R-squared over all the rows. The more they are, the fewer draws it takes."""
    if fit.kind in ("categories", "censored"):
        return None
    layout, coded = fit.draws.layout, fit.coded
    count = min(layout.chains * layout.draws, max(_FEWEST_DRAWS, _MOST_CELLS // len(coded.frame)))
    outcomes = Outcomes(fit.posterior(count), fit.stored, coded, [0])
    return r_squared(coded.outcome.y, fit.weights, map(outcomes.expected, outcomes.pieces()))


@np.errstate(all="ignore")
def replicated(fit: Fitted) -> Replicated:
    """A job that lacks the coefficients must have kept y_rep."""
    coded, outcome, times = fit.coded, fit.coded.outcome, _time_order(fit)
    rows, weights, total = _sampled(fit, next(iter(times.values()), np.arange(len(coded.frame))))
    y, orders = outcome.y[rows], dict[str, Places]()
    if len(np.unique(rows)) == len(rows):
        orders = {name: np.argsort(np.argsort(order)[rows]) for name, order in times.items()} | table_order(y)
    found = Replicated(
        *(str(fit.stored.formula.outcome), fit.kind, y, np.empty(0), weights, total),
        levels=outcome.levels,
        trials=outcome.trials[rows] if coded.shape.family.has_trials else None,
        censored=None if outcome.censored is None else outcome.censored[rows],
        predictors={name: fit.column(name)[rows] for name in fit.predictors},
        dates=fit.stored.coding.dates,
        orders=orders,
        remedies=remedies(coded.shape),
    )
    if not fit.has_coefficients:
        return replace(found, replicates=_kept_replicates(fit, rows))
    outcomes = Outcomes(fit.posterior(draw_count(len(rows))), fit.stored, coded, [0])
    law, values = outcomes.law, outcomes.values(rows)
    found = replace(found, replicates=np.asarray(law.draw(values, np.random.default_rng(0)), dtype=float))
    if fit.stored.regression.prior_only:
        return found
    log_likelihood = outcomes.log_likelihood(rows) / fit.weights[rows, None]
    found = replace(found, expected=np.asarray(law.mean(values)), log_likelihood=log_likelihood)
    if found.kind not in ("continuous", "censored"):
        return found
    high = low = law.below(y[:, None], values)
    if coded.shape.family.domain.is_discrete:
        low = law.below(y[:, None] - 1, values)
    elif not coded.shape.family.domain.holds(np.array(-1.0)):  # A hurdle has a jump at 0.
        low = np.where(y[:, None] == 0, 0, high)
    if found.censored is not None:
        after, until = np.hsplit(found.censored, 2)
        low = np.where(np.isnan(after), low, law.below(after, values))
        high = np.where(np.isnan(after), high, law.below(until, values))
    return replace(found, shares=(low, high))


def _sampled(fit: Fitted, order: Places) -> tuple[Places, Floats, int]:
    """Return some rows, their weights, and the number of observations that they stand for.

    Whole weights of a discrete outcome make a table of frequencies. Its rows are no observations, so they are repeated.
    """
    coded, weights = fit.coded, fit.weights
    most = min(MOST_ROWS, _MOST_CATEGORY_ROWS // max(len(coded.outcome.levels), 1))
    if coded.shape.family.domain.is_discrete and not coded.series and weights.max() > 1 and not (weights % 1).any():
        total = int(weights.sum())
        units = np.random.default_rng(0).integers(min(total, 2**62), size=most) if total > most else np.arange(total)
        return weights.cumsum().searchsorted(np.sort(units), "right"), np.ones(len(units)), total
    rows = sample_rows(order[weights[order] > 0], most)
    return rows, weights[rows], int(np.count_nonzero(weights))


def _time_order(fit: Fitted) -> dict[str, Places]:
    """Return the rows by time within groups, if a column is known or named as a time."""
    formula, coded = fit.stored.formula, fit.coded
    if formula.ar and coded.series:
        return {str(formula.ar.time): coded.series.order}
    for name in [*fit.stored.coding.dates, *filter(_TIME.fullmatch, fit.predictors)]:
        if (times := fit.column(name)).dtype != object:
            groups = [block.level for block in coded.linears[0].design.blocks]
            finest = sorted(groups, key=np.max)[-1:]
            return {name: np.lexsort([np.random.default_rng(0).random(len(times)), times, *finest])}
    return {}


def _kept_replicates(fit: Fitted, rows: Places) -> Floats:
    """y_rep has a place for each dropped row, and shows a category as a number."""
    coded, dropped = fit.coded, fit.stored.dropped
    distinct, repeats = np.unique(rows, return_inverse=True)
    places = np.delete(np.arange(len(coded.frame) + len(dropped)), dropped)[distinct]
    kept = [each for each in fit.draws.layout.variables if each.name == "y_rep"]
    shown = thinned(fit.draws, kept, draw_count(len(rows)), places)[repeats]
    if not coded.shape.family.domain.categories:
        return shown
    if (numbers := values_of(coded.outcome.levels)) is None:
        return shown - 1
    return np.asarray(np.argsort(numbers)[np.sort(numbers).searchsorted(shown)], dtype=float)

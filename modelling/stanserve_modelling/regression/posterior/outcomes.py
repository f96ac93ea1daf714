"""The one way from a fit's draws and a table to outcomes. It gives a few rows at a time, as [row, draw]."""

from collections.abc import Iterator, Sequence

import numpy as np

from stanserve_modelling.outputs.draws import BLOCK_CELLS
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.families.laws import Law, Named, Truncated, Values
from stanserve_modelling.regression.outcome import values_of
from stanserve_modelling.regression.posterior.forecasts import Forecasts
from stanserve_modelling.regression.posterior.linear import Posterior, Rows
from stanserve_modelling.regression.stored import Stored


class Outcomes:
    def __init__(self, posterior: Posterior, stored: Stored, coded: Coded, seed: Sequence[int]) -> None:
        """`coded` has the rows, as `stored` coded them. The seed gives all that is random."""
        self.posterior, self.stored, self.coded, self._seed = posterior, stored, coded, seed
        self._forecasts: Forecasts | None = None
        self.law: Law = coded.shape.family.law
        if coded.outcome.bounds is not None:
            assert isinstance(self.law, Named)
            self.law = Truncated(self.law)
        if coded.series:
            fitted = coded if stored.history is None else stored.coded_history
            unseen = slice(None) if stored.regression.prior_only else stored.held_out
            self._forecasts = Forecasts(posterior, fitted, unseen, coded, seed)

    def pieces(self) -> Iterator[slice]:
        """Yield the rows in pieces that stay in a processor's cache."""
        return (slice(first, first + self.piece_rows) for first in range(0, len(self.coded.frame), self.piece_rows))

    @property
    def piece_rows(self) -> int:
        return max(1, BLOCK_CELLS // self.posterior.count // max(1, len(self.coded.outcome.levels) - 1))

    def values(self, rows: Rows) -> Values:
        values = self.posterior.values(self.coded, rows, self._seed)
        if self._forecasts:
            self._forecasts.adjust(values, rows)
        return values

    @np.errstate(all="ignore")
    def expected(self, rows: Rows, values: Values | None = None) -> Floats:
        """For an outcome with categories, return each one's chance as [category, row, draw]."""
        return np.asarray(self.law.mean(values or self.values(rows)))

    @np.errstate(all="ignore")
    def simulated(self, rows: slice, values: Values | None = None) -> Floats:
        """Return new outcomes, which are the same whenever these rows are asked for together."""
        values = values or self.values(rows)
        drawn = np.asarray(self.law.draw(values, np.random.default_rng([*self._seed, 2**32 - 2, rows.start or 0])))
        if self._forecasts:
            self._forecasts.join_paths(drawn, values, rows)
        return as_shown(self.coded, drawn)

    @np.errstate(all="ignore")
    def log_likelihood(self, rows: Rows) -> Floats:
        outcome, values = self.coded.outcome, self.values(rows)
        found = self.law.log_density(outcome.y[rows, None], values)
        if outcome.censored is not None and (is_censored := ~np.isnan(outcome.censored[rows, :1])).any():
            chosen = np.broadcast_to(is_censored, found.shape)
            values.after, values.until = np.hsplit(outcome.censored[rows], 2)
            own = values.at(chosen)
            found[chosen] = np.log(self.law.between(own.after, own.until, own))
        if outcome.weights is not None:
            found = np.where(outcome.weights[rows, None] > 0, outcome.weights[rows, None] * found, 0)
        return np.asarray(found)


def as_shown(coded: Coded, y: Floats) -> Floats:
    """A category is the number that its label spells, if all do, and otherwise its place from 1."""
    if not coded.shape.family.domain.categories:
        return y
    numbers = values_of(coded.outcome.levels)
    return y + 1 if numbers is None else np.asarray(numbers[y.astype(int)])

"""What ar() adds to a row: what is left of the last fitted residual before it, and the shocks since."""

from collections.abc import Callable, Sequence

import numpy as np

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.families.laws import Values
from stanserve_modelling.regression.posterior.linear import Posterior, Rows
from stanserve_modelling.regression.series import steps_between

_MOST_REMEMBERED = 2000


class Forecasts:
    """A fitted row follows the one before it. New rows that follow one fitted row are a path, and share shocks."""

    def __init__(self, posterior: Posterior, fitted: Coded, unseen: Rows, coded: Coded, seed: Sequence[int]) -> None:
        """`unseen` has those of the `fitted` rows that the fit did not see. If it is None, no work grows with them."""
        assert fitted.series and coded.series
        self._posterior, self._fitted, self._coded, self._seed = posterior, fitted, coded, seed
        self._is_latent, self._places = coded.shape.ar == "latent", coded.series.places
        self._history, known = fitted.series.order, fitted.series.sorted_places
        if unseen is not None:
            is_seen = np.ones(len(known), dtype=bool)
            is_seen[unseen] = False
            self._history, known = self._history[is_seen[self._history]], known[is_seen[self._history]]
        # Each row's last fitted one, among the history. A fitted row has a latent residual of its own.
        self._anchor = np.maximum(known.searchsorted(self._places, "right" if self._is_latent else "left") - 1, 0)
        self._steps = steps_between(known[self._anchor], self._places) if len(known) else np.full(len(self._places), -1)
        if not self._is_latent:
            self._steps[self._steps == 0] = -1
        order = coded.series.order
        earlier, later = order[:-1], order[1:]
        follows = (steps_between(self._places[earlier], self._places[later]) >= 0) & (
            self._anchor[earlier] == self._anchor[later]
        )
        follows &= ((self._steps[earlier] < 0) == (self._steps[later] < 0)) & (self._steps[earlier] != 0)
        self._before, self._is_on_path = np.full(len(order), -1), np.zeros(len(order), dtype=bool)
        self._before[later[follows]] = earlier[follows]
        self._is_on_path[earlier[follows]] = self._is_on_path[later[follows]] = True
        self._shocks: dict[int, Floats] = {}

    def adjust(self, values: Values, rows: Rows) -> None:
        """Make the values those given the fitted rows."""
        steps, places = self._steps[rows], np.arange(len(self._steps))[rows]
        decay, stretch = self._after(steps[:, None])
        eta = values.eta + (decay * self._residuals(self._anchor[rows]) if (steps >= 0).any() else 0)
        if self._is_latent:
            for row in np.flatnonzero(steps != 0):
                eta[row] += self._path(places[row], self._latent_shock)
        else:
            values.sigma = values.sigma * stretch
        values.set_eta(eta)

    def join_paths(self, drawn: Floats, values: Values, rows: Rows) -> None:
        """Replace the outcomes that were drawn each by itself, where rows are on one path."""
        if (scale := self._coded.shape.family.error_scale) and not self._is_latent:
            places = np.arange(len(self._steps))[rows]
            for row in np.flatnonzero(self._is_on_path[rows]):
                drawn[row] = scale.inverse(values.eta[row] + self._path(places[row], self._error))

    def _after(self, steps: Integers | int) -> tuple[Floats, Floats]:
        """Return the share of a residual that is left after some steps, and the sd of the rest, in shocks."""
        ar = self._posterior.read("ar")[0]
        decay = np.where(steps < 0, 0, ar ** np.maximum(steps, 0))
        return decay, np.sqrt((1 - decay**2) / (1 - ar**2))

    def _residuals(self, anchors: Integers) -> Floats:
        if self._is_latent:
            return np.asarray(self._posterior.read("residual")[anchors])
        rows, scale = self._history[anchors], self._coded.shape.family.error_scale
        assert scale
        return np.asarray(
            scale.forward(self._fitted.outcome.y[rows, None])
            - self._posterior.values(self._fitted, rows, self._seed).eta
        )

    def _path(self, row: int, shock: Callable[[int, np.random.Generator], Floats]) -> Floats:
        """Return what the shocks since a row's last fitted one come to. It is the same whichever rows are asked for."""
        waiting, total = [], None
        while row >= 0 and (total := self._shocks.get(row)) is None:
            waiting.append(row)
            row = self._before[row]
        for each in reversed(waiting):
            before = self._before[each]
            decay, stretch = self._after(self._steps[each] if before < 0 else self._places[each] - self._places[before])
            own = stretch * shock(each, np.random.default_rng([*self._seed, 2**32 - 1, each]))
            total = own if total is None else decay * total + own
        assert total is not None
        if len(self._shocks) > _MOST_REMEMBERED:
            self._shocks = {}
        if waiting and self._is_on_path[waiting[0]]:
            self._shocks.pop(row, None)
            self._shocks[waiting[0]] = total
        return total

    def _latent_shock(self, _: int, random: np.random.Generator) -> Floats:
        return np.asarray(self._posterior.read("sderr")[0] * random.standard_normal(self._posterior.count))

    def _error(self, row: int, random: np.random.Generator) -> Floats:
        family, values = self._coded.shape.family, self._posterior.values(self._coded, [row], self._seed)
        assert family.error_scale
        values.set_eta(0 * values.eta)
        return np.asarray(family.error_scale.forward(family.law.draw(values, random))[0])

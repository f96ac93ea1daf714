"""A quick point estimate of a regression, with a normal approximation around it.

It is penalised least squares, reweighted as in a GLM, with the variances updated in between.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.design import Design
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.rough.groups import OnGroups
from stanserve_modelling.regression.rough.rows import Rows
from stanserve_modelling.regression.rough.working import Working
from stanserve_modelling.spreads import root_of, stretches

_MOST_ROUNDS, _MOST_HALVINGS = 40, 30
# A change in a scale's logarithm whose square, times its degrees of freedom, is below this is a third of its error.
_NEGLIGIBLE = 0.05


@dataclass(frozen=True)
class Scales:
    """Priors, as far as the pilot takes account of them."""

    centres: Floats  # What is taken off each column.
    locations: Floats  # Of the coefficients' normal priors.
    widths: Floats
    sds: Floats  # Typical standard deviations: of each column that varies by group, and then of each smooth.
    noise: float
    is_intercept_centred: bool = True  # Whether the intercept's prior holds at the centres.


@dataclass(frozen=True)
class Solution:
    """The normal posterior of the coefficients and the groups' effects, for given weights and variances."""

    b: Floats
    root: Floats  # Of the covariance of b. It is upper triangular.
    effects: Floats
    slopes: Floats  # [effect, coefficient]: how far each effect falls as b rises.
    precision: Any  # Of the effects given b, as a sparse matrix.
    own_precisions: list[Floats]  # Its part for each block, as [level, column, column].

    @property
    def errors(self) -> Floats:
        return np.asarray(np.linalg.norm(self.root, axis=1))


class Pilot:
    """It goes on from where it is whenever it is settled again, under other priors. A smooth is one more block."""

    solution: Solution
    weights: Floats  # The information in each row.

    def __init__(
        self, design: Design, rows: Rows, observed: float, model: Working, scales: Scales, tick: Callable[[], None]
    ) -> None:
        """`rows` has the likelihood of so many observations."""
        self.rows, self.centres, self.model = rows.centred(scales.centres), scales.centres, model
        self._design, self._observed, self._tick = design, observed, tick
        self._z: Any = self._effects_matrix(rows) if design.blocks or design.smooths else None
        self._shapes = [(len(block.labels), len(block.level_labels)) for block in design.blocks]
        self._shapes += [(1, smooth.x.shape[1]) for smooth in design.smooths]
        self._counts = np.array([levels for width, levels in self._shapes for _ in range(width)], dtype=int)
        self.column = np.repeat(np.arange(len(self._counts)), self._counts)  # Of each effect.
        # The noise and then the standard deviations, with their degrees of freedom.
        self._positive = np.append(scales.noise, scales.sds)
        self._freedom, self.sds = np.zeros(len(self._positive)), self._positive[1:]
        self.is_exact = False  # Whether the predictors leave no noise.
        self._point: tuple[Floats, Floats] | None = None  # The coefficients and the effects.
        self._eta = model.saturated(rows)  # The linear predictor there.
        self._regression = OnGroups(self._z, list(self.places()), tick) if self._shapes else None
        self.settle(scales)

    @property
    def noise(self) -> float:
        return float(self._positive[0])

    @property
    def noise_freedom(self) -> float:
        return float(self._freedom[0])

    def settle(self, scales: Scales) -> None:
        self._take(scales)
        eta, errors = self._eta, self.solution.errors if self._point else None
        for _ in range(_MOST_ROUNDS):
            found = self._solve_near(eta)
            if not len(self.rows):
                return
            self._move_towards(found)
            eta, earlier, before = self._eta, eta, self._positive.copy()
            self._update_variances(found, eta)
            # While one far row holds most of the information, steps are tiny, and only the errors show the progress.
            changes = np.append(self._positive / before, np.inf if errors is None else found.errors / errors)
            if np.abs(np.log(changes)).max() < 0.02 and np.dot(self.weights, (eta - earlier) ** 2) < 0.1:
                if np.all(np.log(self._positive / before) ** 2 * self._freedom < _NEGLIGIBLE):
                    self._positive[:] = before  # The solution is for these, and is as good as another would be.
                    return
                break
            errors = found.errors
        self._solve_near(eta)

    def release_rows(self) -> None:
        """Free what it holds for each row, which is as large as the design. Only its estimates remain."""
        del self.rows, self.weights, self._eta, self._z, self._regression

    def residuals(self, rows: Rows) -> Floats:
        found = self.solution
        fitted = rows.centred(self.centres).x @ found.b + self._effects_matrix(rows) @ found.effects
        return np.asarray(rows.y - rows.offsets - fitted)

    def _effects_matrix(self, rows: Rows) -> Any:
        groups = rows.effects_matrix(self._design)
        return (
            scipy.sparse.hstack([groups, scipy.sparse.csr_array(rows.wiggles)], "csr")
            if rows.wiggles.shape[1]
            else groups
        )

    def places(self) -> Iterator[Integers]:
        """Yield the places of each block's effects among all, as [level, column]."""
        first = 0
        for width, levels in self._shapes:
            yield np.arange(first, first := first + width * levels).reshape(width, levels).T

    def _take(self, scales: Scales) -> None:
        shift = scales.centres - self.centres
        self.rows, self.centres, self._typical_sds = self.rows.centred(shift, in_place=True), scales.centres, scales.sds
        if self._point:
            self._point[0][0] += shift @ self._point[0]
        self._prior_rows = np.column_stack([np.eye(len(shift)), scales.locations]) / scales.widths[:, None]
        if not scales.is_intercept_centred:
            self._prior_rows[0, :-1] -= scales.centres / scales.widths[0]

    def _move_towards(self, found: Solution) -> None:
        """Go to the solution or, since Newton's method can overshoot, to the first point towards it that is a gain."""
        b, effects = found.b.copy(), found.effects
        eta = self.rows.x @ b
        eta += self.rows.offsets + self._z @ effects if self._shapes else self.rows.offsets
        if self._point and (now := self._log_density(*self._point, self._eta)) is not None:
            for _ in range(_MOST_HALVINGS):
                if (self._log_density(b, effects, eta) or 0) >= now - 0.01:
                    break
                b, effects, eta = (b + self._point[0]) / 2, (effects + self._point[1]) / 2, (eta + self._eta) / 2
        self._point, self._eta = (b, effects), eta

    def _log_density(self, b: Floats, effects: Floats, eta: Floats) -> float | None:
        errors = np.append(self._prior_rows @ np.append(b, -1), effects / self.sds[self.column])
        total = -errors @ errors / 2
        for own, rows in self._stretches():
            if (terms := self.model.log_densities(rows, eta[own], self.noise)) is None:
                return None
            total += rows.weights @ terms
        return float(total)

    def _stretches(self) -> Iterator[tuple[slice, Rows]]:
        """Arithmetic on a few rows at a time stays in the processor's cache."""
        return ((own, self.rows.take(own)) for own in stretches(len(self.rows), 4))

    def _solve_near(self, eta: Floats) -> Solution:
        """Solve the normal regression that is like this one near eta."""
        x, weights, outcome = self.rows.x, np.empty(len(eta)), np.empty(len(eta))
        for own, rows in self._stretches():
            information, slope = self.model.slopes(rows, eta[own], self.noise)
            if not self.model.has_units:
                # A row far on the wrong side keeps its pull, though it has next to no information.
                information = np.maximum(information, 1e-10 * np.abs(slope) + 1e-200)
            outcome[own] = (rows.y if self.model.has_units else eta[own] + slope / information) - rows.offsets
            weights[own] = rows.weights * information
        self.weights, shrinkage, count = weights, self.sds[self.column] ** -2, x.shape[1]
        nothing = np.empty((0, count + 1)), None, list[Floats]()
        absorbed, *precisions = self._regression.solve(weights, x, outcome, shrinkage) if self._regression else nothing

        def left(own: slice) -> Floats:
            self._tick()
            table = np.vstack([x[own].T, outcome[own]])
            if self._shapes:
                table -= ((self._z if table.shape[1] == len(x) else self._z[own]) @ absorbed).T
            table *= np.sqrt(weights[own])
            return table.T

        root = root_of(left, len(x), count + 1, np.sqrt(shrinkage)[:, None] * absorbed, self._prior_rows)
        inverse = scipy.linalg.solve_triangular(root[:count, :count], np.eye(count))
        b = inverse @ root[:count, -1]
        self.solution = Solution(b, inverse, absorbed[:, -1] - absorbed[:, :-1] @ b, absorbed[:, :-1], *precisions)
        return self.solution

    def _update_variances(self, found: Solution, eta: Floats) -> None:
        freedom = self._observed - len(found.b) - (self._update_sds(found) if self._shapes else 0)
        noise = self.model.updated(self.rows, eta, self.noise, self.weights, freedom)
        if self.model.has_noise:
            least = 1e-11 * np.abs(self.rows.y).max() / np.sqrt(max(self._observed, 1))
            noise, self._freedom[0], self.is_exact = max(noise, least), max(freedom, 0), noise < least
        self._positive[0] = noise

    def _update_sds(self, found: Solution) -> float:
        """Return the number of effects that the data determines."""
        assert self._point is not None and self._regression
        variances = np.empty(len(found.effects))
        for places, precision in zip(self.places(), found.own_precisions, strict=True):
            variances[places] = np.linalg.inv(precision).diagonal(axis1=1, axis2=2)
        learned = np.bincount(self.column, np.maximum(1 - variances / self.sds[self.column] ** 2, 0))
        information = np.bincount(self.column, self._regression.information) / np.sqrt(self._counts)
        # One more group, of the least spread that the data could detect, keeps an estimate away from 0.
        least = 1 / (information + self._typical_sds**-2)
        self.sds[:] = np.sqrt((np.bincount(self.column, self._point[1] ** 2) + least) / (learned + 1))
        self._freedom[1:] = learned**2 / self._counts
        return float(learned.sum())

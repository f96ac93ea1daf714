"""A quick point estimate of a regression, with a normal approximation around it.

It is penalised least squares, reweighted as in a GLM, with the variances updated in between.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression import families
from stanserve_modelling.regression.coding.design import Design
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.families import Family
from stanserve_modelling.regression.priors import Priors
from stanserve_modelling.regression.reduction import Rows

_MOST_ROUNDS, _MOST_HALVINGS = 40, 30
_TYPICAL_NU = 5
# A change in a scale's logarithm whose square, times its degrees of freedom, is below this is a third of its error.
_NEGLIGIBLE = 0.05


@dataclass(frozen=True)
class Solution:
    """The normal posterior of the coefficients and the groups' effects, for given weights and variances."""

    b: Floats
    root: Floats  # Of the covariance of b.
    effects: Floats
    slopes: Floats  # [effect, coefficient]: how far each effect falls as b rises.
    precisions: list[Floats]  # For each block, [level, column, column], given b and the other blocks.

    @property
    def errors(self) -> Floats:
        return np.asarray(np.linalg.norm(self.root, axis=1))


class Pilot:
    """It goes on from where it is whenever it is settled again, under other priors."""

    solution: Solution
    weights: Floats  # The information in each row.

    def __init__(
        self, design: Design, rows: Rows, observed: int, family: Family, priors: Priors, tick: Callable[[], None]
    ) -> None:
        """`rows` has the likelihood of so many observations, and is centred on the priors' centres."""
        self.rows, self._observed, self._family, self._centres = rows, observed, family, priors.centres
        self._tick, self._z = tick, rows.effects_matrix(design)
        self._shapes = [(len(block.labels), len(block.level_labels)) for block in design.blocks]
        self.counts = np.array([levels for width, levels in self._shapes for _ in range(width)], dtype=int)
        self.column = np.repeat(np.arange(len(self.counts)), self.counts)  # Of each effect.
        # The family's own parameters, and then the groups' standard deviations, with their degrees of freedom.
        self.positive = np.array([prior.typical for prior in priors.positive.values()])
        self.freedom = np.zeros(len(self.positive))
        self._extra, self.sds = np.split(self.positive, [len(self.positive) - len(self.counts)])
        self.is_exact = False  # Whether the predictors leave no noise.
        self._point: tuple[Floats, Floats] | None = None  # The coefficients and the effects.
        self.settle(priors)

    def settle(self, priors: Priors) -> None:
        self._take(priors)
        eta, errors = (
            (self._predictor(*self._point), self.solution.errors) if self._point else (self._saturated(), None)
        )
        for _ in range(_MOST_ROUNDS):
            self.weights, working = self._linearised(eta)
            self.solution = found = self._solve(self.weights, working - self.rows.offsets)
            if not len(self.rows):
                return
            self._point = self._towards(found)
            eta, earlier, before = self._predictor(*self._point), eta, self.positive.copy()
            self._update_variances(found, eta)
            # While one far row holds most of the information, steps are tiny, and only the errors show the progress.
            changes = np.append(self.positive / before, np.inf if errors is None else found.errors / errors)
            if np.abs(np.log(changes)).max() < 0.02 and np.dot(self.weights, (eta - earlier) ** 2) < 0.1:
                if np.all(np.log(self.positive / before) ** 2 * self.freedom < _NEGLIGIBLE):
                    self.positive[:] = before  # The solution is for these, and is as good as another would be.
                    return
                break
            errors = found.errors
        self.weights, working = self._linearised(eta)
        self.solution = self._solve(self.weights, working - self.rows.offsets)

    def places(self) -> Iterator[Integers]:
        """Yield the places of each block's effects among all, as [level, column]."""
        first = 0
        for width, levels in self._shapes:
            yield np.arange(first, first := first + width * levels).reshape(width, levels).T

    def _take(self, priors: Priors) -> None:
        if (shift := priors.centres - self._centres).any():
            self.rows, self._centres = replace(self.rows, x=self.rows.x - shift), priors.centres
            if self._point:
                self._point[0][0] += shift @ self._point[0]
        means, widths = np.array([prior.arguments[-2:] for prior in priors.coefficients.values()]).T
        self._prior_rows = np.column_stack([np.eye(len(means)), means]) / widths[:, None]
        if not priors.is_intercept_centred:
            self._prior_rows[0, :-1] -= priors.centres / widths[0]
        self._typical_sds = np.array([prior.typical for prior in priors.positive.values()])[len(self._extra) :]

    def _saturated(self) -> Floats:
        y = self.rows.y
        if self._family in families.CONTINUOUS:
            return y
        return np.log(y + 0.5) - (np.log(self.rows.trials - y + 0.5) if self._family in families.TRIALS else 0)

    def _predictor(self, b: Floats, effects: Floats) -> Floats:
        return np.asarray(self.rows.offsets + self.rows.x @ b + self._z @ effects)

    def _towards(self, found: Solution) -> tuple[Floats, Floats]:
        """Return the solution or, since Newton's method can overshoot, the first point towards it that is a gain."""
        b, effects = found.b.copy(), found.effects
        if self._point and self._family not in families.CONTINUOUS:
            now = self._log_density(*self._point)
            for _ in range(_MOST_HALVINGS):
                if self._log_density(b, effects) >= now - 0.01:
                    break
                b, effects = (b + self._point[0]) / 2, (effects + self._point[1]) / 2
        return b, effects

    def _log_density(self, b: Floats, effects: Floats) -> float:
        eta, y = self._predictor(b, effects), self.rows.y
        if self._family in families.TRIALS:
            cumulant = self.rows.trials * np.logaddexp(0, eta)
        elif self._family == "poisson":
            cumulant = np.exp(np.minimum(eta, 200))
        else:
            cumulant = (y + self._extra[0]) * np.logaddexp(np.log(self._extra[0]), eta)
        errors = np.append(self._prior_rows @ np.append(b, -1), effects / self.sds[self.column])
        return float(np.sum(y * eta - cumulant) - errors @ errors / 2)

    def _linearised(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return the weights and the outcome of the normal regression that is like this one near eta."""
        y, trials = self.rows.y, self.rows.trials
        if self._family == "gaussian":
            return np.full(len(y), self._extra[0] ** -2), y
        if self._family == "student":
            return (_TYPICAL_NU + 1) / (_TYPICAL_NU * self._extra[0] ** 2 + (y - eta) ** 2), y
        if self._family in families.TRIALS:
            chance, against = scipy.special.expit(eta), scipy.special.expit(-eta)
            weights, score = trials * chance * against, y * against - (trials - y) * chance
        else:
            mean = np.exp(np.minimum(eta, 60))
            damping = 1 if self._family == "poisson" else 1 / (1 + mean / self._extra[0])
            weights, score = mean * damping, (y - mean) * damping
        # A row that is far on the wrong side keeps its pull, though it has next to no information.
        weights = np.maximum(weights, 1e-10 * np.abs(score) + 1e-200)
        return weights, eta + score / weights

    def _solve(self, weights: Floats, outcome: Floats) -> Solution:
        self._tick()
        table, shrinkage = np.column_stack([self.rows.x, outcome]), self.sds[self.column] ** -2
        absorbed, precisions = self._absorbed(weights, table, shrinkage)
        left = np.sqrt(weights)[:, None] * (table - self._z @ absorbed if self._shapes else table)
        root: Any = np.linalg.qr(np.vstack([left, np.sqrt(shrinkage)[:, None] * absorbed, self._prior_rows]), mode="r")
        count = table.shape[1] - 1
        inverse = scipy.linalg.solve_triangular(root[:count, :count], np.eye(count))
        b = inverse @ root[:count, -1]
        return Solution(b, inverse, absorbed[:, -1] - absorbed[:, :-1] @ b, absorbed[:, :-1], precisions)

    def _absorbed(self, weights: Floats, table: Floats, shrinkage: Floats) -> tuple[Floats, list[Floats]]:
        """Regress each column of a table on the groups. Each block's own inverse guides an iterative solver."""
        if not self._shapes:
            return np.empty((0, table.shape[1])), []
        weighted = self._z.T.multiply(weights).tocsr()
        crossed = (weighted @ self._z + scipy.sparse.diags_array(shrinkage)).tocsr()
        precisions, guide = [], scipy.sparse.csr_array(crossed.shape)
        for places in self.places():
            down, across = (each.ravel() for each in np.broadcast_arrays(places[:, :, None], places[:, None, :]))
            own = crossed[down, across].reshape(*places.shape, -1)
            precisions.append(own * (1 + 1e-10 * np.eye(places.shape[1])))
            guide += scipy.sparse.csr_array(
                (np.linalg.inv(precisions[-1]).ravel(), (down, across)), shape=crossed.shape
            )
        solved = []
        for side in (weighted @ table).T:
            self._tick()
            solved.append(scipy.sparse.linalg.cg(crossed, side, M=guide, rtol=1e-9, maxiter=60)[0])
        return np.column_stack(solved), precisions

    def _update_variances(self, found: Solution, eta: Floats) -> None:
        weights, y = self.weights, self.rows.y
        freedom = self._observed - len(found.b) - (self._update_sds(found) if self._shapes else 0)
        if self._family in families.CONTINUOUS and freedom >= 1:
            sigma = self._extra[0] * np.sqrt(np.dot(weights, (y - eta) ** 2) / freedom)
            least = 1e-11 * np.abs(y).max() / np.sqrt(self._observed)
            self._extra[0], self.freedom[0], self.is_exact = max(sigma, least), freedom, sigma < least
        elif self._family == "negbinomial":
            mean = np.exp(np.clip(eta, -30, 30))
            excess = np.dot(weights**2, ((y - mean) ** 2 - y) / mean**2) / np.dot(weights, weights)
            self._extra[0] = np.sqrt(self._extra[0] / np.clip(excess, 0.01, 1000))

    def _update_sds(self, found: Solution) -> float:
        """Return the number of effects that the data determines."""
        assert self._point is not None
        variances = np.empty(len(found.effects))
        for places, precision in zip(self.places(), found.precisions, strict=True):
            variances[places] = np.linalg.inv(precision).diagonal(axis1=1, axis2=2)
        learned = np.bincount(self.column, np.maximum(1 - variances / self.sds[self.column] ** 2, 0))
        information = np.bincount(self.column, self._z.power(2).T @ self.weights) / np.sqrt(self.counts)
        # One more group, of the least spread that the data could detect, keeps an estimate away from 0.
        least = 1 / (information + self._typical_sds**-2)
        self.sds[:] = np.sqrt((np.bincount(self.column, self._point[1] ** 2) + least) / (learned + 1))
        self.freedom[len(self._extra) :] = learned**2 / self.counts
        return float(learned.sum())

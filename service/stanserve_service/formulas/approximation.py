"""A quick normal approximation to a regression's posterior, which gives the units that it is sampled in.

It is penalised least squares, reweighted as in a GLM, with the variances updated in between. An error here slows the
sampler, and can never change the posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from stanserve_core.results.layout import Floats
from stanserve_service.formulas import families
from stanserve_service.formulas.design import Design
from stanserve_service.formulas.families import Family
from stanserve_service.formulas.frame import refuse
from stanserve_service.formulas.priors import Priors
from stanserve_service.formulas.reduction import Rows

_MOST_ROUNDS = 30
_TYPICAL_NU = 5


@dataclass(frozen=True)
class _Solution:
    """The normal posterior of the coefficients and the groups' effects, for given weights and variances."""

    b: Floats
    root: Floats  # Of the covariance of b.
    effects: Floats
    slopes: Floats  # [effect, coefficient]: how far each effect falls as b rises.
    precisions: list[Floats]  # For each block, [level, column, column], given b and the other blocks.


class Approximation:
    def __init__(
        self, design: Design, rows: Rows, observed: int, family: Family, priors: Priors, centres: Floats
    ) -> None:
        self._rows, self._observed, self._family = rows, observed, family
        self._z = rows.effects_matrix(design)
        self._shapes = [(len(block.labels), len(block.level_labels)) for block in design.blocks]
        self._counts = np.array([levels for width, levels in self._shapes for _ in range(width)], dtype=int)
        self._column = np.repeat(np.arange(len(self._counts)), self._counts)  # Of each effect.
        self._typical = np.array([prior.typical for prior in priors.positive.values()])
        self._extra, self._sds = np.split(self._typical.copy(), [len(self._typical) - len(self._counts)])
        self._freedom = np.zeros(len(self._typical))
        means, widths = np.array([prior.arguments[-2:] for prior in priors.coefficients.values()]).T
        self._prior_rows = np.column_stack([np.eye(len(means)), means]) / widths[:, None]
        if not priors.is_intercept_centred:
            self._prior_rows[0, :-1] -= centres / widths[0]

    def stan_data(self) -> dict[str, Any]:
        found = self._settle()
        widest, spread = max((width for width, _ in self._shapes), default=0), found.slopes @ found.root
        shares = np.array(
            [np.square(part).sum(axis=0) for part in self._by_column(spread / self._sds[self._column, None])]
        )
        shares = 0.999 * shares.reshape(-1, len(found.b))
        precision, pulls = np.zeros((len(found.effects), widest)), np.empty((len(found.effects), 1 + len(found.b)))
        for places, whole in zip(self._places(), found.precisions, strict=True):
            width = places.shape[1]
            pulls[places] = whole @ np.column_stack([found.effects, -spread])[places]
            precision[places, :width] = whole - np.diag(self._sds[self._column[places[0]]] ** -2)
        return {
            "b_estimate": found.b,
            "b_root": found.root,
            "own_share": np.maximum(1 - shares.sum(axis=0), 1e-3),
            "shares": shares,
            "positive_estimate": np.concatenate([self._extra, self._sds]),
            "positive_spread": 1 / np.sqrt(2 + 2 * self._freedom),
            "E": len(precision),
            "pull": pulls[:, 0],
            "pull_of_b": pulls[:, 1:].T,
            "widest": widest,
            "precision": precision.T,
        }

    def _settle(self) -> _Solution:
        rows, is_continuous = self._rows, self._family in families.CONTINUOUS
        eta = rows.y if is_continuous else np.log(rows.y + 0.5)
        if self._family in families.TRIALS:
            eta = eta - np.log(rows.trials - rows.y + 0.5)
        for _ in range(_MOST_ROUNDS):
            weights, working = self._linearised(eta)
            found = self._solve(weights, working - rows.offsets)
            if not len(rows):
                break
            step = rows.offsets + rows.x @ found.b + self._z @ found.effects - eta
            eta = eta + (step if is_continuous else np.clip(step, -2, 2))
            before = np.concatenate([self._extra, self._sds])
            self._update_variances(found, eta, weights)
            change = np.abs(np.log(np.concatenate([self._extra, self._sds]) / before)).max(initial=0)
            if change < 0.02 and np.dot(weights, step**2) < 0.1:
                break
        weights, working = self._linearised(eta)
        return self._solve(weights, working - rows.offsets)

    def _linearised(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return the weights and the outcome of the normal regression that is like this one near eta."""
        y, trials = self._rows.y, self._rows.trials
        if self._family == "gaussian":
            return np.full(len(y), self._extra[0] ** -2), y
        if self._family == "student":
            return (_TYPICAL_NU + 1) / (_TYPICAL_NU * self._extra[0] ** 2 + (y - eta) ** 2), y
        eta = np.clip(eta, -30, 30)
        if self._family in families.TRIALS:
            mean = trials * scipy.special.expit(eta)
            variance = np.maximum(mean * scipy.special.expit(-eta), 1e-30)
            return variance, eta + (y - mean) / variance
        mean = np.exp(eta)
        return mean if self._family == "poisson" else mean / (1 + mean / self._extra[0]), eta + (y - mean) / mean

    def _solve(self, weights: Floats, outcome: Floats) -> _Solution:
        table, shrinkage = np.column_stack([self._rows.x, outcome]), self._sds[self._column] ** -2
        absorbed, precisions = self._absorbed(weights, table, shrinkage)
        left = np.sqrt(weights)[:, None] * (table - self._z @ absorbed)
        root: Any = np.linalg.qr(np.vstack([left, np.sqrt(shrinkage)[:, None] * absorbed, self._prior_rows]), mode="r")
        count = table.shape[1] - 1
        inverse = scipy.linalg.solve_triangular(root[:count, :count], np.eye(count))
        b = inverse @ root[:count, -1]
        return _Solution(b, inverse, absorbed[:, -1] - absorbed[:, :-1] @ b, absorbed[:, :-1], precisions)

    def _absorbed(self, weights: Floats, table: Floats, shrinkage: Floats) -> tuple[Floats, list[Floats]]:
        """Regress each column of a table on the groups. Each block's own inverse guides an iterative solver."""
        if not self._shapes:
            return np.empty((0, table.shape[1])), []
        weighted = self._z.T.multiply(weights).tocsr()
        crossed = (weighted @ self._z + scipy.sparse.diags_array(shrinkage)).tocsr()
        precisions, guide = [], scipy.sparse.csr_array(crossed.shape)
        for places in self._places():
            down, across = (each.ravel() for each in np.broadcast_arrays(places[:, :, None], places[:, None, :]))
            own = crossed[down, across].reshape(*places.shape, -1)
            precisions.append(own * (1 + 1e-10 * np.eye(places.shape[1])))
            guide += scipy.sparse.csr_array(
                (np.linalg.inv(precisions[-1]).ravel(), (down, across)), shape=crossed.shape
            )
        solved = [
            scipy.sparse.linalg.cg(crossed, side, M=guide, rtol=1e-9, maxiter=60)[0] for side in (weighted @ table).T
        ]
        return np.column_stack(solved), precisions

    def _update_variances(self, found: _Solution, eta: Floats, weights: Floats) -> None:
        variances = np.empty(len(found.effects))
        for places, precision in zip(self._places(), found.precisions, strict=True):
            variances[places] = np.linalg.inv(precision).diagonal(axis1=1, axis2=2)
        learned = np.bincount(self._column, np.maximum(1 - variances / self._sds[self._column] ** 2, 0))
        information = np.bincount(self._column, self._z.power(2).T @ weights) / np.sqrt(self._counts)
        # One more group, of the least spread that the data could detect, keeps an estimate away from 0.
        least = 1 / (information + self._typical[len(self._extra) :] ** -2)
        self._sds = np.sqrt((np.bincount(self._column, found.effects**2) + least) / (learned + 1))
        self._freedom[len(self._extra) :] = learned**2 / self._counts

        residuals, freedom = self._rows.y - eta, self._observed - len(found.b) - learned.sum()
        if self._family in families.CONTINUOUS and freedom >= 1:
            sigma = self._extra[0] * np.sqrt(np.dot(weights, residuals**2) / freedom)
            if sigma < 1e-11 * np.abs(self._rows.y).max() / np.sqrt(self._observed):
                raise refuse(
                    "The predictors give the outcome exactly, so there is no noise to estimate. Leave one out."
                )
            self._extra[0], self._freedom[0] = sigma, freedom
        elif self._family == "negbinomial":
            mean, y = np.exp(np.clip(eta, -30, 30)), self._rows.y
            excess = np.dot(weights**2, ((y - mean) ** 2 - y) / mean**2) / np.dot(weights, weights)
            self._extra[0] = np.sqrt(self._extra[0] / np.clip(excess, 0.01, 100))

    def _places(self) -> Iterator[np.typing.NDArray[np.int64]]:
        """Yield the places of each block's effects among all, as [level, column]."""
        first = 0
        for width, levels in self._shapes:
            yield np.arange(first, first := first + width * levels).reshape(width, levels).T

    def _by_column(self, values: Floats) -> list[Floats]:
        return np.split(values, np.cumsum(self._counts))[:-1]

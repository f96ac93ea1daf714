"""Regresses columns on the groups' effects, which is the sparse part of a pilot fit."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.variables import Integers

_MOST_STEPS, _TOLERANCE = 40, 1e-9


def by_level(precision: Any, places: Integers) -> Floats:
    """Return the part of a sparse matrix for one block's places, as [level, column, column], safe to invert."""
    return _invertible(precision[*_pairs(places)].reshape(*places.shape, -1))


def _invertible(own: Floats) -> Floats:
    return np.asarray(own * (1 + 1e-10 * np.eye(own.shape[1])))


def from_levels(own: Any, places: Integers, shape: tuple[int, int]) -> Any:
    return scipy.sparse.csr_array((own.ravel(), _pairs(places)), shape=shape)


def _pairs(places: Integers) -> tuple[Integers, ...]:
    return tuple(each.ravel() for each in np.broadcast_arrays(places[:, :, None], places[:, None, :]))


class OnGroups:
    """It keeps what the next solution can use, since the pilot asks for many that are alike."""

    information: Floats  # What the rows say of each effect, under the last weights.

    def __init__(self, z: Any, places: list[Integers], tick: Callable[[], None]) -> None:
        """`z` is the effects' sparse design, and `places` has each block's columns of it, as [level, column]."""
        self._z, self._by_effect, self._places, self._tick = z, z.T.tocsr(), places, tick
        self._pairs = tuple(map(np.concatenate, zip(*map(_pairs, places), strict=True)))
        self._largest = np.sort(max(places, key=np.size), axis=None)
        self._others = np.delete(np.arange(z.shape[1]), self._largest)
        self._weights: Floats | None = None
        self._solved: Floats | None = None

    def solve(self, weights: Floats, x: Floats, y: Floats, shrinkage: Floats) -> tuple[Floats, Any, list[Floats]]:
        """Return the effects for each column of x and for y, their precision, and its part for each block."""
        scale = self._weigh(weights)
        self.information = scale * self._diagonal
        crossed = self._products * scale
        crossed.setdiag(self.information + shrinkage)
        precisions = [
            _invertible(scale * own + shrinkage[places, None] * np.eye(places.shape[1]))
            for places, own in zip(self._places, self._own_products, strict=True)
        ]
        inverses = np.concatenate([np.linalg.inv(each).ravel() for each in precisions])
        inverse = scipy.sparse.csr_array((inverses, self._pairs), shape=crossed.shape)
        sides = np.column_stack([self._by_effect @ (weights * each) for each in (*x.T, y)])
        self._solved = self._of_several(crossed, inverse, sides) if len(self._others) else inverse @ sides
        return self._solved, crossed, precisions

    def _weigh(self, weights: Floats) -> float:
        """Return the weights as a multiple of those in the kept products. A normal model's change only in that way."""
        if (kept := self._weights) is not None and len(kept):
            with np.errstate(all="ignore"):
                if (np.abs(weights - (scale := weights[0] / kept[0]) * kept) <= 1e-15 * weights).all():
                    return float(scale)
        self._weights, own = weights, self._by_effect
        weighted = scipy.sparse.csr_array((own.data * weights[own.indices], own.indices, own.indptr), own.shape)
        self._products = weighted @ self._z
        self._diagonal = self._products.diagonal()
        if not self._diagonal.all():  # An effect that has no rows still needs a place for its prior.
            self._products = self._products + scipy.sparse.eye_array(len(self._diagonal))
            self._products.setdiag(self._diagonal)
        self._products.sort_indices()
        self._own_products = [self._products[*_pairs(each)].reshape(*each.shape, -1) for each in self._places]
        return 1.0

    def _of_several(self, crossed: Any, inverse: Any, sides: Floats) -> Floats:
        """Eliminate the largest block, which halves the steps. Each other's own inverse guides an iterative solver."""
        largest, others, rows = self._largest, self._others, crossed[self._others]
        links, own, solver, guide = (
            rows[:, largest],
            rows[:, others],
            inverse[largest][:, largest],
            inverse[others][:, others],
        )
        back = links.T
        rest = scipy.sparse.linalg.LinearOperator(
            own.shape, lambda effects: own @ effects - links @ (solver @ (back @ effects)), dtype=float
        )
        solved = np.empty(sides.shape)
        for place, side in enumerate((sides[others] - links @ (solver @ sides[largest])).T):
            self._tick()
            start = None if self._solved is None else self._solved[others, place]
            if start is not None and np.linalg.norm(side - rest @ start) > np.linalg.norm(side):
                start = None
            near = _TOLERANCE * np.linalg.norm(sides[:, place])
            solved[others, place], _ = scipy.sparse.linalg.cg(
                rest, side, start, M=guide, rtol=0, atol=near, maxiter=_MOST_STEPS
            )
        solved[largest] = solver @ (sides[largest] - back @ solved[others])
        return solved

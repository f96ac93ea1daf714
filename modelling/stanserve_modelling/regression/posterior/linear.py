"""The family's parameters for some rows of a table, in each of a fit's draws. Arrays are [row, draw]."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stanserve_common.formulas.terms import MEAN
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.coding.design import Block
from stanserve_modelling.regression.families.laws import Values
from stanserve_modelling.regression.shape import Shape

Rows = Any  # A slice, or an array of places.
_NARROW = 32


def needed_outputs(shape: Shape) -> list[str]:
    """Return the outputs of a fit that its outcomes are worked out from."""
    having = {
        "b": True,
        "threshold": shape.family.domain.categories == "ordered",
        **dict.fromkeys(("group_sd", "group_effect"), shape.has_groups),
        "group_cor": shape.has_correlations,
        "smooth_coef": shape.has_smooths,
        "ar": bool(shape.ar),
        "residual": shape.ar == "latent",
    }
    return [name for name, has in having.items() if has] + [each.name for each in shape.constants]


class Posterior:
    def __init__(self, read: Callable[[str], Floats]) -> None:
        """`read` gives an output's draws as [element, draw]."""
        self.read = functools.cache(read)
        self._root = functools.cache(functools.partial(_covariance_root, self.read))

    @property
    def count(self) -> int:
        return int(self.read("b").shape[1])

    def values(self, coded: Coded, rows: Rows, seed: Sequence[int]) -> Values:
        """The seed gives the effects of the groups that the fit has not seen, which are the same for any rows."""
        shape, etas = coded.shape, dict[str, list[Floats]]()
        coefficient = wiggle = effect = column = pair = 0
        for linear in coded.linears:
            design = linear.design
            x = design.x[rows, coded.first_column(linear) :]
            eta = _product(x, self.read("b")[coefficient : (coefficient := coefficient + x.shape[1])])
            if design.offsets[rows].any():
                eta += design.offsets[rows, None]
            for smooth in design.smooths:
                own = self.read("smooth_coef")[wiggle : (wiggle := wiggle + smooth.x.shape[1])]
                eta += _product(smooth.x[rows], own)
            for block in design.blocks:
                self._add_effects(eta, block, rows, (effect, column, pair), seed)
                effect, column = effect + len(block.labels) * len(block.level_labels), column + len(block.labels)
                pair += len(block.labels) * (len(block.labels) - 1) // 2
            etas.setdefault(linear.part.name, []).append(eta)
        found = Values(link=shape.link, trials=coded.outcome.trials[rows, None])
        vars(found).update({each.name: self.read(each.name) for each in shape.constants})
        vars(found).update({part.name: part.link.inverse(etas[part.name][0]) for part in shape.parts[1:]})
        categories = shape.family.domain.categories
        found.set_eta(np.array(etas[MEAN]) if categories == "unordered" else etas[MEAN][0])
        if categories == "ordered":
            found.threshold = self.read("threshold")
        if (se := coded.outcome.se) is not None:
            found.sigma = np.maximum(np.hypot(getattr(found, "sigma", 0), se[rows, None]), 1e-300)
        if (bounds := coded.outcome.bounds) is not None:
            found.lower, found.upper = bounds[rows, :1], bounds[rows, 1:]
        return found

    def _add_effects(
        self, eta: Floats, block: Block, rows: Rows, starts: tuple[int, int, int], seed: Sequence[int]
    ) -> None:
        (effect, column, pair), known, width = starts, len(block.level_labels), len(block.labels)
        level, values = block.level[rows], block.values[rows]
        is_new = level >= known
        for place in range(width):
            effects = self.read("group_effect")[effect + place * known + np.where(is_new, 0, level)]
            if ((factors := values[:, place] * ~is_new) != 1).any():
                effects *= factors[:, None]
            eta += effects
        for new in np.unique(level[is_new]).tolist():
            standard = np.random.default_rng([*seed, column, new]).standard_normal((self.count, width))
            eta[level == new] += values[level == new] @ np.einsum(
                "dij,dj->id", self._root(column, pair, width), standard
            )


def _product(x: Floats, coefficients: Floats) -> Floats:
    """In a few rows, most columns of a factor with many levels are 0."""
    if x.shape[1] > _NARROW and 2 * len(used := np.flatnonzero(x.any(axis=0))) < x.shape[1]:
        x, coefficients = x[:, used], coefficients[used]
    return np.asarray(x @ coefficients)


def _covariance_root(read: Callable[[str], Floats], column: int, pair: int, width: int) -> Floats:
    """As [draw, column, column]. Correlations can be too near 1 for a Cholesky factor."""
    sds = read("group_sd")[column : column + width].T
    correlations, below = np.tile(np.eye(width), (len(sds), 1, 1)), np.tril_indices(width, -1)
    if width > 1:
        correlations[:, *below] = read("group_cor")[pair : pair + len(below[0])].T
    sizes, directions = np.linalg.eigh(correlations)
    return np.asarray(sds[:, :, None] * directions * np.sqrt(np.maximum(sizes, 0))[:, None, :])

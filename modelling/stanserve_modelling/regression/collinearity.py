"""What the columns of a design say that the others do not."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from stanserve_common.problems import clip, invalid_data, listed
from stanserve_modelling.outputs.layout import Floats

# A column of which the others leave less than this share unexplained is collinear, as in R's lm.
_COLLINEAR = 1e-7
# A column that varies by less than this share of its size holds only rounding errors.
_CONSTANT = 1e-14


class Alias(BaseModel):
    """A column that was left out, since in the fitted rows it is a sum of the others."""

    weights: dict[str, float]  # By label.
    size: float  # Its largest value.

    def holds(self, column: Floats, others: dict[str, Floats]) -> Any:
        """Return for each row whether it is that sum too. Only then does the fit say what to predict."""
        terms = [weight * others[label] for label, weight in self.weights.items()]
        return np.abs(column - sum(terms)) <= 10 * _COLLINEAR * sum(map(np.abs, terms), self.size)


def find_aliases(x: Floats, labels: Sequence[str], may_go: Sequence[bool], *, has_intercept: bool) -> dict[str, Alias]:
    """Return those of the columns that may go which add nothing to the ones before them, as R's lm chooses them."""
    centres, sizes = x.mean(axis=0) * has_intercept, np.abs(x).max(axis=0)
    centres[0] = 0
    norms = np.linalg.norm(x - centres, axis=0)
    norms[norms <= _CONSTANT * sizes * math.sqrt(len(x))] = math.inf
    root: Any = np.linalg.qr((x - centres) / norms, mode="r")
    basis, kept, aliases = np.empty((len(root), 0)), list[int](), {}
    for place, column in enumerate(root.T):
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)
        if (length := np.linalg.norm(rest)) >= _COLLINEAR:
            basis, kept = np.column_stack([basis, rest / length]), [*kept, place]
        elif may_go[place]:
            shares, weights = np.linalg.solve(basis.T @ root[:, kept], basis.T @ column), np.zeros(len(labels))
            if norms[place] < math.inf:
                weights[kept] = np.where(np.abs(shares) > _COLLINEAR, shares, 0) * norms[place] / norms[kept]
            constant = centres[place] - weights @ centres
            weights[0] += constant * (abs(constant) > _COLLINEAR * sizes[place])
            used = {label: weight for label, weight in zip(labels, weights.tolist(), strict=True) if weight}
            aliases[labels[place]] = Alias(weights=used, size=sizes[place])
    return aliases


def own_spreads(x: Floats, labels: Sequence[str], magnitudes: Floats) -> Floats:
    """Return the spread of each column that the others leave unexplained, or name those that are collinear."""
    if len(x) < len(labels):
        raise invalid_data(f"There are only {len(x)} rows for {len(labels)} coefficients ({listed(labels)}).")
    spreads = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    for label, spread, magnitude in zip(labels, spreads, magnitudes, strict=True):
        if magnitude < 1e-100:
            raise invalid_data(f"{clip(label)} is 0 in every row, so it cannot be estimated. Simplify the formula.")
        if spread <= _CONSTANT * magnitude:
            raise invalid_data(
                f"{clip(label)} is the same in every row, so it is collinear with Intercept. Leave it out."
            )
    root: Any = np.linalg.qr(x / spreads / math.sqrt(len(x)), mode="r")
    for place in np.flatnonzero(np.abs(np.diag(root)) < _COLLINEAR)[:1]:
        weights = np.abs(np.linalg.solve(root[:place, :place], root[:place, place]))
        others = listed(label for label, weight in zip(labels, weights, strict=False) if weight > 1e-6 * weights.max())
        raise invalid_data(
            f"{clip(labels[place])} is collinear with {others}, so their effects cannot be told apart. Leave one out."
        )
    return np.asarray(spreads / np.linalg.norm(np.linalg.inv(root), axis=1))

"""What the columns of a design say that the others do not."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.spreads import COLLINEAR, CONSTANT


class Alias(BaseModel):
    """A column that was left out, since in the fitted rows it is a sum of the others."""

    weights: dict[str, float]  # By label.
    size: float  # Its largest value.

    def holds(self, column: Floats, others: dict[str, Floats]) -> Any:
        """Return for each row whether it is that sum too. Only then does the fit say what to predict."""
        terms = [weight * others[label] for label, weight in self.weights.items()]
        return np.abs(column - sum(terms)) <= 10 * COLLINEAR * sum(map(np.abs, terms), self.size)


def find_aliases(x: Floats, labels: Sequence[str], may_go: Sequence[bool], *, has_intercept: bool) -> dict[str, Alias]:
    """Return those of the columns that may go which add nothing to the ones before them, as R's lm chooses them."""
    centres, sizes = x.mean(axis=0) * has_intercept, np.abs(x).max(axis=0)
    centres[0] = 0
    norms = np.linalg.norm(x - centres, axis=0)
    norms[norms <= CONSTANT * sizes * math.sqrt(len(x))] = math.inf
    root: Any = np.linalg.qr((x - centres) / norms, mode="r")
    basis, kept, aliases = np.empty((len(root), 0)), list[int](), {}
    for place, column in enumerate(root.T):
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)
        if (length := np.linalg.norm(rest)) >= COLLINEAR:
            basis, kept = np.column_stack([basis, rest / length]), [*kept, place]
        elif may_go[place]:
            shares, weights = np.linalg.solve(basis.T @ root[:, kept], basis.T @ column), np.zeros(len(labels))
            if norms[place] < math.inf:
                weights[kept] = np.where(np.abs(shares) > COLLINEAR, shares, 0) * norms[place] / norms[kept]
            constant = centres[place] - weights @ centres
            weights[0] += constant * (abs(constant) > COLLINEAR * sizes[place])
            used = {label: weight for label, weight in zip(labels, weights.tolist(), strict=True) if weight}
            aliases[labels[place]] = Alias(weights=used, size=sizes[place])
    return aliases

"""The spread of each column of a design that the other columns do not explain.

No least squares coefficient can exceed the outcome's spread divided by it, so default priors are scaled to it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from stanserve_common.problems import clip, invalid_data, listed
from stanserve_modelling.outputs.layout import Floats

# A column of which the others leave less than this share unexplained is collinear, as in R's lm.
COLLINEAR = 1e-7
# A column that varies by less than this share of its size holds only rounding errors.
CONSTANT = 1e-14
_CELLS_AT_ONCE = 2**16  # About what the processor's cache holds.


def stretches(rows: int, width: int) -> Iterator[slice]:
    """Divide the rows of a tall matrix, so that what is worked out from it need never be held whole."""
    step = max(_CELLS_AT_ONCE // width, 8 * width)
    return (slice(start, start + step) for start in range(0, rows, step))


def root_of(pieces: Iterable[Floats]) -> Any:
    """Return the R of the QR decomposition of some pieces, stacked."""
    root = None
    for piece in pieces:
        root = np.linalg.qr(piece if root is None else np.vstack([root, piece]), mode="r")
    return root


def deflate(spreads: Floats, inverse_root: Floats) -> Floats:
    """Return the columns' own spreads, given the inverse of any root of their correlations.

    For columns that depend on each other exactly, a pseudo-inverse serves.
    """
    return np.asarray(spreads / np.maximum(np.linalg.norm(inverse_root, axis=1), 1))


def own_spreads(x: Floats, labels: Sequence[str], magnitudes: Floats) -> Floats:
    """Return the spread of each column that the others leave unexplained, or name those that are collinear."""
    if len(x) < len(labels):
        raise invalid_data(f"There are only {len(x)} rows for {len(labels)} coefficients ({listed(labels)}).")
    spreads = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    for label, spread, magnitude in zip(labels, spreads, magnitudes, strict=True):
        if magnitude < 1e-100:
            raise invalid_data(f"{clip(label)} is 0 in every row, so it cannot be estimated. Simplify the formula.")
        if spread <= CONSTANT * magnitude:
            raise invalid_data(
                f"{clip(label)} is the same in every row, so it is collinear with Intercept. Leave it out."
            )
    root = root_of(x[own] / spreads / math.sqrt(len(x)) for own in stretches(*x.shape))
    for place in np.flatnonzero(np.abs(np.diag(root)) < COLLINEAR)[:1]:
        weights = np.abs(np.linalg.solve(root[:place, :place], root[:place, place]))
        others = listed(label for label, weight in zip(labels, weights, strict=False) if weight > 1e-6 * weights.max())
        raise invalid_data(
            f"{clip(labels[place])} is collinear with {others}, so their effects cannot be told apart. Leave one out."
        )
    return deflate(spreads, np.linalg.inv(root))

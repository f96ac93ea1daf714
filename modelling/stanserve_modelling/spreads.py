"""The spread of each column of a design that the other columns do not explain.

No least squares coefficient can exceed the outcome's spread divided by it, so default priors are scaled to it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stanserve_common.problems import clip, invalid_data, listed
from stanserve_modelling.outputs.layout import Floats

# A column of which the others leave less than this share unexplained is collinear, as in R's lm.
COLLINEAR = 1e-7
# A column that varies by less than this share of its size holds only rounding errors.
CONSTANT = 1e-14
_CELLS_AT_ONCE = 2**16  # About what the processor's cache holds.
# If the others leave more than this share of every column's squares, cross products lose at most six of 16 digits.
_WELL_APART = 1e-6


def stretches(rows: int, width: int) -> Iterator[slice]:
    """Divide the rows of a tall matrix, so that what is worked out from it need never be held whole."""
    step = max(_CELLS_AT_ONCE // width, 8 * width)
    return (slice(start, start + step) for start in range(0, rows, step))


def root_of(piece: Callable[[slice], Floats], rows: int, width: int, *below: Floats) -> Any:
    """Return the R of the QR decomposition of a tall matrix, given by stretches, with any further rows below it."""
    *earlier, last = list(stretches(rows, width)) or [slice(0)]

    def pieces() -> Iterator[Floats]:
        yield from map(piece, earlier)
        yield np.vstack([piece(last), *below])

    if earlier and (root := _root_of_products(pieces())) is not None:
        return root
    root = None
    for each in pieces():
        root = np.linalg.qr(each if root is None else np.vstack([root, each]), mode="r")
    return root


def _root_of_products(pieces: Iterator[Floats]) -> Any:
    """This is several times quicker than QR, but is None for columns that are too alike for it to be precise."""
    with np.errstate(all="ignore"):
        products: Any = sum(each.T @ each for each in pieces)
        norms = np.sqrt(products.diagonal())
        if not ((norms > 1e-100) & (norms < 1e150)).all():
            return None
        try:
            root = np.linalg.cholesky(products / np.outer(norms, norms), upper=True)
            return root * norms if np.square(np.linalg.inv(root)).sum(axis=1).max() < 1 / _WELL_APART else None
        except np.linalg.LinAlgError:
            return None


def deflate(spreads: Floats, inverse_root: Floats) -> Floats:
    """Return the columns' own spreads, given the inverse of any root of their correlations.

    For columns that depend on each other exactly, a pseudo-inverse serves.
    """
    return np.asarray(spreads / np.maximum(np.linalg.norm(inverse_root, axis=1), 1))


def own_spreads(x: Floats, labels: Sequence[str], centres: Floats | float = 0) -> Floats:
    """Return the spread of each column that the others leave unexplained, or name those that are collinear."""
    if len(x) < len(labels):
        raise invalid_data(f"There are only {len(x)} rows for {len(labels)} coefficients ({listed(labels)}).")
    spreads = np.sqrt(sum(np.square(x[own] - centres).sum(axis=0) for own in stretches(*x.shape)) / len(x))
    magnitudes = np.maximum(x.max(axis=0), -x.min(axis=0))
    for label, spread, magnitude in zip(labels, spreads, magnitudes, strict=True):
        if magnitude < 1e-100:
            raise invalid_data(f"{clip(label)} is 0 in every row, so it cannot be estimated. Simplify the formula.")
        if spread <= CONSTANT * magnitude:
            raise invalid_data(
                f"{clip(label)} is the same in every row, so it is collinear with Intercept. Leave it out."
            )
    root = root_of(lambda own: (x[own] - centres) / (spreads * math.sqrt(len(x))), *x.shape)
    for place in np.flatnonzero(np.abs(np.diag(root)) < COLLINEAR)[:1]:
        weights = np.abs(np.linalg.solve(root[:place, :place], root[:place, place]))
        others = listed(label for label, weight in zip(labels, weights, strict=False) if weight > 1e-6 * weights.max())
        raise invalid_data(
            f"{clip(labels[place])} is collinear with {others}, so their effects cannot be told apart. Leave one out."
        )
    return deflate(spreads, np.linalg.inv(root))

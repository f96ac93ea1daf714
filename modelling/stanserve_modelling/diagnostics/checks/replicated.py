"""A bounded sample of observations, with replicates of them. Arrays are [row] or [row, draw]."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from stanserve_common.checks import OutcomeKind
from stanserve_modelling.diagnostics.importance import leave_one_out_weights
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats, Variable

Places = NDArray[np.int64]
MOST_ROWS = 3000
_FEWEST_DRAWS, _MOST_DRAWS, _CELLS = 500, 1000, 1_000_000
_RUN = 10  # Rows are sampled in runs, so that most keep their neighbours.
_MOST_LAYERS = 6
_NEAREST_EDGE = 1e-12


@dataclass(frozen=True)
class Layer:
    """Standardised residuals of the observations and of the replicates, under each draw."""

    observed: Floats
    replicated: Floats
    expected: Floats | None


@dataclass(frozen=True)
class Replicated:
    """What is optional is given if the model's distribution is known, and not only its replicates."""

    name: str
    kind: OutcomeKind
    y: Floats  # A category is its place, from 0.
    replicates: Floats
    weights: Floats
    total: int  # The observations that these were sampled from.
    expected: Floats | None = None  # For categories, each one's chance as [category, row, draw].
    # The chance of an outcome below each observation, and at most it. They differ at a jump, or if it is censored.
    shares: tuple[Floats, Floats] | None = None
    log_likelihood: Floats | None = None
    levels: list[str] = field(default_factory=list)
    trials: Floats | None = None
    censored: Floats | None = None  # Each row's interval, or NaN.
    predictors: dict[str, NDArray[Any]] = field(default_factory=dict)  # Of doubles, or of labels.
    dates: Sequence[str] = ()  # The predictors that count days from 1970.
    # The rows in order of time, by the name of its column. The table's own order is under "".
    orders: dict[str, Places] = field(default_factory=dict)
    remedies: dict[str, str] = field(default_factory=dict)  # What to try, by misfit.

    @functools.cached_property
    def layers(self) -> list[Layer]:
        """One layer, or one for each of the commonest categories."""
        random, y = np.random.default_rng(1), self.y[:, None]
        if self.shares is not None:
            # Under the draw that made the data, these scores are independent and standard normal.
            low, high = self.shares
            shares = np.clip(low + (high - low) * random.random(low.shape), _NEAREST_EDGE, 1 - _NEAREST_EDGE)
            return [Layer(scipy.special.ndtri(shares), random.standard_normal(low.shape), self.expected)]
        if self.kind != "categories":
            return [_pearson(y, self.replicates, self.expected)]
        commonest = np.argsort(-np.bincount(self.y.astype(int), self.weights), kind="stable")[:_MOST_LAYERS]
        return [
            _pearson(
                1.0 * (y == each),
                1.0 * (self.replicates == each),
                None if self.expected is None else self.expected[each],
            )
            for each in commonest
        ]

    def quantiles(self, *, leave_out: bool) -> Floats:
        """Return each observation's place in its predictive distribution. To leave it out takes a likelihood."""
        y = self.y[:, None]
        low, high = self.shares or (self.replicates < y, self.replicates <= y)
        log_likelihood = self.log_likelihood if leave_out else None
        weights = 1 / low.shape[1] if log_likelihood is None else leave_one_out_weights(log_likelihood)
        low, high = (low * weights).sum(axis=1), (high * weights).sum(axis=1)
        return np.asarray(low + (high - low) * np.random.default_rng(2).random(len(low)))


def _pearson(y: Floats, replicates: Floats, expected: Floats | None) -> Layer:
    """The observation counts as one more replicate in the scale, so that a rare event is not infinitely far out."""
    count = replicates.shape[1] + 1
    centre = (replicates.sum(axis=1, keepdims=True) + y) / count if expected is None else expected
    observed, replicated = y - centre, replicates - centre
    scale = np.sqrt(((replicated**2).sum(axis=1) + (observed**2).mean(axis=1)) / count)[:, None]
    scale[scale == 0] = 1
    return Layer(np.broadcast_to(observed / scale, replicates.shape), replicated / scale, expected)


def sample_rows(order: Places, most: int = MOST_ROWS) -> Places:
    """Return some runs of the rows that are given in this order, sorted by place. They are always the same."""
    if len(order) > most:
        runs = np.random.RandomState(0).permutation(-(-len(order) // _RUN))[: most // _RUN]
        order = order[np.isin(np.arange(len(order)) // _RUN, runs)]
    return np.sort(order)


def draw_count(rows: int) -> int:
    return int(np.clip(_CELLS // max(rows, 1), _FEWEST_DRAWS, _MOST_DRAWS))


def thinned(draws: Draws, variables: Sequence[Variable], count: int, columns: Places | None = None) -> Floats:
    """Return evenly spaced draws as [column, draw]. They repeat if there are too few."""
    chosen = np.linspace(0, draws.layout.chains * draws.layout.draws - 1, count).round().astype(int)
    width = sum(variable.shape.width for variable in variables) if columns is None else len(columns)
    found, done, filled = np.empty((width, count)), 0, 0
    for tile in draws.tiles(variables):
        own = slice(None) if columns is None else columns[(columns >= done) & (columns < done + len(tile))] - done
        part, done = tile.reshape(len(tile), -1)[own], done + len(tile)
        part.take(chosen, axis=1, out=found[filled : (filled := filled + len(part))], mode="clip")
    return found


def table_order(y: Floats) -> dict[str, Places]:
    """A table that is sorted by its outcome says nothing of time, even if it was sorted in a few pieces."""
    steps = np.sign(np.diff(y))
    fewer, more = sorted([np.sum(steps > 0), np.sum(steps < 0)])
    return {} if fewer <= max(2, more / 10) else {"": np.arange(len(y))}


def of_outputs(check: Check, draws: Draws) -> Replicated:
    """Return what can be told from a program's own replicates."""
    assert check.observed is not None
    known = np.flatnonzero(np.isfinite(check.observed))
    rows = sample_rows(known)
    y, replicates = check.observed[rows], thinned(draws, check.sources, draw_count(len(rows)), rows)
    values = np.append(y, replicates[np.isfinite(replicates)])
    kind: OutcomeKind = "continuous"
    if (values == np.round(values)).all() and (values >= 0).all():
        kind = "binary" if (values <= 1).all() else "count"
    return Replicated(check.outcome.name, kind, y, replicates, np.ones(len(y)), len(known), orders=table_order(y))

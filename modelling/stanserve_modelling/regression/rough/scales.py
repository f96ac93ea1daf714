"""The scales of default priors, which are wide wherever the data has something to say. docs/priors.md has the rule."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stanserve_common.problems import StanserveError, invalid_data
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.design import Design, observed_rows
from stanserve_modelling.regression.rough.pilot import Pilot, Scales
from stanserve_modelling.regression.rough.rows import Rows
from stanserve_modelling.regression.rough.working import StandIn
from stanserve_modelling.spreads import own_spreads, root_of, stretches

# A prior's sd in standard deviations of a continuous outcome, as in rstanarm, and the intercept's on any other scale.
_WIDTH = 2.5
# A prior's sd for one step of a predictor, in log odds or log rates. With it, 0 of 20 against 5% is the worse with
# chance 0.90. Jeffreys's prior gives 0.85, and a wider one tends to certainty.
_STEP_WIDTH = 2.0
# A prior is at least this many times as wide as the error that the groups' effects give its coefficient.
_GROUP_WIDTH = 3.0
# A pilot fit with this much information, as in six rows at even odds, is believed by half. With less here, separated
# tables diverge; with more, steep slopes in small ones are shrunk.
_DOUBTFUL_INFORMATION = 1.5
# A step is at most this many times the reach of the rows that are in doubt. In most designs the two are about equal.
_MOST_REACHES = 3.0
# Values closer than this share of their column's size differ only by rounding.
_SAME = 1e-12
# The priors are final once no width changes, and the intercept's prior does not move, by more than this share.
_SETTLED, _MOST_ROUNDS = 0.05, 12
_BINS = 128


def default_scales(
    design: Design, rows: Rows, fewer: Rows, stand_in: StandIn, tick: Callable[[], None]
) -> tuple[Scales, Pilot]:
    """Return the scales, and a pilot fit under them. Each is found from the other, from the narrowest priors up.

    `fewer` has the likelihood of `rows`.
    """
    scales = least = _least(design, rows, stand_in)
    pilot = Pilot(design, fewer, float(rows.weights.sum()), stand_in.model, scales, tick)
    for _ in range(_MOST_ROUNDS):
        earlier, scales = scales, _widened(design, least, pilot)
        pilot.settle(scales)
        moved = np.abs((scales.centres - earlier.centres) * pilot.solution.b).sum() / scales.widths[0]
        if max(moved, np.abs(np.log(scales.widths / earlier.widths)).max()) < _SETTLED:
            break
    return scales, pilot


def _least(design: Design, rows: Rows, stand_in: StandIn) -> Scales:
    """Return what the table alone says of the scales, before any fit."""
    model, observed = stand_in.model, observed_rows(rows.trials)
    x, sizes = rows.x[observed], (rows.trials * rows.weights)[observed]
    centres = replace(design, x=x).means()
    try:
        spreads = own_spreads(x, design.labels, centres)
    except StanserveError as error:
        raise invalid_data(f"{error}{' Rows with no trials do not count.' * (len(x) < len(rows))}") from None
    blocks = np.hsplit(rows.z, np.cumsum([len(block.labels) for block in design.blocks], dtype=int))[:-1]
    varying = [own_spreads(z, each.sd_labels) for z, each in zip(blocks, design.blocks, strict=True)]
    level = model.level(rows)
    locations, misfit = np.append(level, np.zeros(len(centres) - 1)), 0.0
    if not design.has_intercept:  # Then the priors are centred where the columns come nearest to the overall level.
        share = np.sqrt(sizes / (sizes.sum() or 1))
        nearest = np.linalg.lstsq(share[:, None] * x / spreads, share)[0]
        locations = level * np.where(np.abs(nearest) > 1e-9, nearest, 0) / spreads
        misfit = float(np.linalg.norm(share * (level - x @ locations)))
    own = _outcome_spread(rows, has_noise=model.has_noise) if model.has_units else model.unit
    spread = math.hypot(own * stand_in.widening, misfit)
    if model.has_units:
        widths = _WIDTH * spread / spreads
    else:
        widths = _STEP_WIDTH * spread / _usual_steps(x)
        widths[0] = _WIDTH * spread if design.has_intercept else widths[0]
        varying = list(map(_usual_steps, blocks))
    sds = np.concatenate([*(spread / each for each in varying), np.full(len(design.smooths), spread)])
    return Scales(centres, locations, widths, sds, spread)


def _widened(design: Design, least: Scales, pilot: Pilot) -> Scales:
    """Return the scales that suit a pilot fit."""
    found, widths = pilot.solution, least.widths
    b, root, shift = found.b.copy(), found.root.copy(), np.zeros(len(widths))
    trust = 1.0
    if not pilot.model.has_units:
        # The floor keeps the design's rank where the rows are separated.
        weights = np.maximum(pilot.weights / pilot.weights.max(), 1e-12)
        if design.has_intercept:
            shift[1:] = weights @ pilot.rows.x[:, 1:] / weights.sum()
        # Where the outcome is separated, the information runs out as the slopes grow, and so does their widening.
        information = pilot.weights.sum() * pilot.model.unit**2
        trust = math.sqrt(information / (information + _DOUBTFUL_INFORMATION))
        steps = _informative_steps(pilot.rows.x, shift, weights)
        steps = np.minimum(steps, [_MOST_REACHES * _reach(column, weights) for column in pilot.rows.x.T])
        widths = np.maximum(widths, trust * _STEP_WIDTH * pilot.model.unit / steps)
    by_groups = (found.slopes / pilot.sds[pilot.column, None]) @ root
    b[0], root[0] = b[0] + shift @ b, root[0] + shift @ root
    # As in empirical Bayes: the part of an estimate's square that is more than chance.
    shown = np.maximum((b - least.locations) ** 2 - np.square(root).sum(axis=1), 0)
    of_groups = _GROUP_WIDTH**2 * np.square(by_groups @ root.T).sum(axis=0)
    return replace(
        least,
        centres=pilot.centres + shift,
        widths=np.sqrt(widths**2 + trust**2 * shown + of_groups),
        sds=np.maximum(least.sds, pilot.sds),
    )


def _outcome_spread(rows: Rows, *, has_noise: bool) -> float:
    """Where the noise is known, the weights are precisions, and the spread is at least a typical row's error."""
    values = rows.y - rows.offsets
    if not has_noise:
        return math.hypot(values.std(), np.median(rows.weights) ** -0.5)
    if values.min() == values.max():
        raise invalid_data("The outcome is the same in every row, so there is nothing to explain.")
    squares = (values - np.average(values, weights=rows.weights)) ** 2
    return math.sqrt(np.average(squares, weights=rows.weights) * len(values) / (len(values) - 1))


def _usual_steps(x: Floats) -> Floats:
    """Return how far each column's distinct values usually lie from their median. Far values do not count."""

    def step(column: Floats) -> float:
        if column.min() == column.max():
            return abs(float(column[0]))
        values = np.unique(column)
        distances = np.delete(values, middle := (len(values) - 1) // 2) - values[middle]
        return float(np.quantile(np.abs(distances), 0.5, method="lower"))

    return np.array(list(map(step, x.T)))


def _reach(column: Floats, weights: Floats) -> float:
    """Return the distance from a column's weighted median within which nine tenths of the other rows' weight lies.

    Far rows whose outcome is all but certain have no say in it. Under a narrow prior they have enough information
    left to keep the prior narrow.
    """
    lowest, highest = column.min(), column.max()
    if lowest == highest:
        return math.inf
    distances = column - _quantile(column, weights, 0.5)
    if not (differs := np.abs(distances, out=distances) > _SAME * max(highest, -lowest)).any():
        return math.inf
    return _quantile(distances, weights * differs, 0.9)


def _quantile(values: Floats, weights: Floats, share: float) -> float:
    """Return a weighted quantile. Of many values, only those in the bin that holds it are sorted."""
    if (lowest := values.min()) == (highest := values.max()):
        return float(lowest)
    if len(values) > _BINS**2:
        bins, masses = np.empty(len(values), dtype=np.int16), np.zeros(_BINS + 1)
        for own in stretches(len(values), 2):
            bins[own] = (values[own] - lowest) / (highest - lowest) * _BINS
            masses += np.bincount(bins[own], weights[own], _BINS + 1)
        below = np.append(0, np.cumsum(masses))
        place = below.searchsorted(wanted := share * below[-1]) - 1
        values, weights = values[chosen := np.flatnonzero(bins == place)], weights[chosen]
        share = (wanted - below[place]) / (below[place + 1] - below[place])
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def _informative_steps(x: Floats, shift: Floats, weights: Floats) -> Floats:
    """Return for each column the distance at which the information about its coefficient lies.

    That is 1 for a rare level, however rare, and small where the outcome changes within a narrow range.
    """
    root = root_of(lambda own: np.sqrt(weights[own])[:, None] * (x[own] - shift), *x.shape)
    inverse: Any = np.linalg.inv(root / (norms := np.linalg.norm(root, axis=0)))
    covariance, cubes, squares = inverse @ inverse.T, np.zeros(len(shift)), np.zeros(len(shift))
    leaving = (covariance / np.diag(covariance)).T / norms
    for own in stretches(*x.shape):
        unexplained = np.abs(leaving @ (x[own] - shift).T)
        information = weights[own] * unexplained**2
        cubes += np.vecdot(information, unexplained)
        squares += information.sum(axis=1)
    steps = norms * cubes / squares
    # Independent priors add up on what their coefficients share, such as the baseline of many levels.
    sharing = (covariance**2 / np.outer(np.diag(covariance), np.diag(covariance))).sum(axis=0)
    return np.asarray(steps / np.sqrt(sharing))

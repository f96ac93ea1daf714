"""Default priors, which are wide wherever the data has something to say. docs/formulas.md has the rule in words."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stanserve_common.problems import StanserveError, clip, invalid_data, invalid_request
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression import families
from stanserve_modelling.regression.coding.design import Design, observed_rows
from stanserve_modelling.regression.families import Family, Outcome
from stanserve_modelling.regression.pilot import Pilot
from stanserve_modelling.regression.priors import AT_MEANS, AT_WEIGHTED_MEANS, Prior, Priors
from stanserve_modelling.regression.reduction import Rows, reduce
from stanserve_modelling.shipped.rules import describe, describe_normal
from stanserve_modelling.spreads import own_spreads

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


@dataclass(frozen=True)
class _Rule:
    design: Design
    family: Family
    centres: Floats
    locations: Floats  # Of the coefficients' priors.
    widths: Floats
    scales: Floats  # The means of the exponential priors on sigma and the groups' standard deviations.
    shape_scale: float = 0.3

    def priors(self) -> Priors:
        design = self.design
        coefficients = {
            label: Prior("normal", (location, width), describe_normal(location, width))
            for label, location, width in zip(design.labels, self.locations.tolist(), self.widths.tolist(), strict=True)
        }
        if design.has_intercept and len(design.labels) > 1:
            own, where = (
                coefficients["Intercept"],
                AT_MEANS if self.family in families.CONTINUOUS else AT_WEIGHTED_MEANS,
            )
            coefficients["Intercept"] = replace(own, text=f"{own.text} {where}")
        fixed = {"nu": _usual("gamma", 2, 0.1), "shape": _usual("inv_gamma", 0.4, self.shape_scale)}
        positive: dict[str, Prior] = {}
        for label, scale in zip(families.positive_labels(self.family, design), self.scales, strict=True):
            if label in positive:
                raise invalid_request(f"In the formula: two terms with a bar both give {clip(label)}. Keep one.")
            positive[label] = fixed.get(label) or _usual("exponential", 1 / scale)
        return Priors(coefficients, positive, [_usual("lkj", 1)] * len(design.blocks), self.centres)


def default_priors(design: Design, family: Family, outcome: Outcome, tick: Callable[[], None]) -> tuple[Priors, Pilot]:
    """Return the priors, and a pilot fit under them. Each is found from the other, from the narrowest priors up."""
    rule = least = _least(design, family, outcome)
    rows = reduce(Rows.of(design, least.centres, outcome), family)
    pilot = Pilot(design, rows, len(outcome.y), family, rule.priors(), tick)
    for _ in range(_MOST_ROUNDS):
        earlier, rule = rule, _widened(least, rule.centres, pilot)
        pilot.settle(rule.priors())
        moved = np.abs((rule.centres - earlier.centres) * pilot.solution.b).sum() / rule.widths[0]
        if max(moved, np.abs(np.log(rule.widths / earlier.widths)).max()) < _SETTLED:
            break
    return rule.priors(), pilot


def _usual(kind: str, *arguments: float) -> Prior:
    return Prior(kind, tuple(map(float, arguments)), describe(kind, *arguments))


def _least(design: Design, family: Family, outcome: Outcome) -> _Rule:
    """Return what the table alone says of the scales, before any fit."""
    observed, is_continuous = observed_rows(outcome.trials), family in families.CONTINUOUS
    x = design.x[observed]
    centres = replace(design, x=x).means()
    try:
        spreads = own_spreads(x - centres, design.labels, np.abs(x).max(axis=0))
    except StanserveError as error:
        raise invalid_data(f"{error}{' Rows with no trials do not count.' * (len(x) < len(design.x))}") from None
    varying = [own_spreads(each.values, each.sd_labels, np.abs(each.values).max(axis=0)) for each in design.blocks]
    level = families.overall_level(family, outcome, design.offsets)
    locations, misfit = np.append(level, np.zeros(len(centres) - 1)), 0.0
    if not design.has_intercept:  # Then the priors are centred where the columns come nearest to the overall level.
        share = np.sqrt(outcome.trials[observed] / max(outcome.trials.sum(), 1))
        nearest = np.linalg.lstsq(share[:, None] * x / spreads, share)[0]
        locations = level * np.where(np.abs(nearest) > 1e-9, nearest, 0) / spreads
        misfit = float(np.linalg.norm(share * (level - x @ locations)))
    spread = math.hypot(_outcome_spread(outcome.y - design.offsets) if is_continuous else 1, misfit)
    if is_continuous:
        widths = _WIDTH * spread / spreads
    else:
        widths = _STEP_WIDTH * spread / _usual_steps(x)
        widths[0] = _WIDTH if design.has_intercept else widths[0]
        varying = [_usual_steps(block.values) for block in design.blocks]
    extra = np.full(len(families.EXTRA_PARAMETERS.get(family, ())), spread)
    return _Rule(design, family, centres, locations, widths, np.concatenate([extra, *(spread / v for v in varying)]))


def _widened(least: _Rule, centres: Floats, pilot: Pilot) -> _Rule:
    """Return the rule that suits a pilot fit, whose columns are centred on `centres`."""
    design, found, widths = least.design, pilot.solution, least.widths
    b, root, shift = found.b.copy(), found.root.copy(), np.zeros(len(centres))
    trust = 1.0
    if least.family not in families.CONTINUOUS:
        # The floor keeps the design's rank where the rows are separated.
        weights = np.maximum(pilot.weights / pilot.weights.max(), 1e-12)
        if design.has_intercept:
            shift[1:] = weights @ pilot.rows.x[:, 1:] / weights.sum()
        # Where the outcome is separated, the information runs out as the slopes grow, and so does their widening.
        trust = math.sqrt((information := pilot.weights.sum()) / (information + _DOUBTFUL_INFORMATION))
        steps = _informative_steps(pilot.rows.x - shift, weights)
        steps = np.minimum(steps, [_MOST_REACHES * _reach(column, weights) for column in pilot.rows.x.T])
        widths = np.maximum(widths, trust * _STEP_WIDTH / steps)
    by_groups = (found.slopes / pilot.sds[pilot.column, None]) @ root
    b[0], root[0] = b[0] + shift @ b, root[0] + shift @ root
    # As in empirical Bayes: the part of an estimate's square that is more than chance.
    shown = np.maximum((b - least.locations) ** 2 - np.square(root).sum(axis=1), 0)
    of_groups = _GROUP_WIDTH**2 * np.square(by_groups @ root.T).sum(axis=0)
    return replace(
        least,
        centres=centres + shift,
        widths=np.sqrt(widths**2 + trust**2 * shown + of_groups),
        scales=np.maximum(least.scales, pilot.positive),
        shape_scale=min(least.shape_scale, pilot.positive[0] / 2) if least.family == "negbinomial" else 0,
    )


def _outcome_spread(values: Floats) -> float:
    if values.min() == values.max():
        raise invalid_data(f"The outcome is {values[0]:g} in every row, so there is nothing to explain.")
    return float(values.std(ddof=1))


def _usual_steps(x: Floats) -> Floats:
    """Return how far each column's distinct values usually lie from their median. Far values do not count."""

    def step(column: Floats) -> float:
        values = np.unique(column)
        distances = np.delete(values, middle := (len(values) - 1) // 2) - values[middle]
        return float(np.quantile(np.abs(distances if len(distances) else values), 0.5, method="lower"))

    return np.array(list(map(step, x.T)))


def _reach(column: Floats, weights: Floats) -> float:
    """Return the distance from a column's weighted median within which nine tenths of the other rows' weight lies.

    Far rows whose outcome is all but certain have no say in it. Under a narrow prior they have enough information
    left to keep the prior narrow.
    """
    distances = np.abs(column - np.quantile(column, 0.5, weights=weights, method="inverted_cdf"))
    if not (differs := distances > _SAME * np.abs(column).max()).any():
        return math.inf
    return float(np.quantile(distances[differs], 0.9, weights=weights[differs], method="inverted_cdf"))


def _informative_steps(x: Floats, weights: Floats) -> Floats:
    """Return for each column the distance at which the information about its coefficient lies.

    That is 1 for a rare level, however rare, and small where the outcome changes within a narrow range.
    """
    scaled = x / (norms := np.sqrt(weights @ x**2))
    inverse: Any = np.linalg.inv(np.linalg.qr(np.sqrt(weights)[:, None] * scaled, mode="r"))
    covariance = inverse @ inverse.T
    unexplained = np.abs(scaled @ (covariance / np.diag(covariance)))
    information = weights[:, None] * unexplained**2
    steps = norms * np.einsum("ij,ij->j", information, unexplained) / information.sum(axis=0)
    # Independent priors add up on what their coefficients share, such as the baseline of many levels.
    sharing = (covariance**2 / np.outer(np.diag(covariance), np.diag(covariance))).sum(axis=0)
    return np.asarray(steps / np.sqrt(sharing))

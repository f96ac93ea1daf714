"""What differs between the families: the outcome that each takes, its link, and how to draw from it."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import scipy

from stanserve_common.formulas.terms import Formula
from stanserve_common.problems import clip, invalid_data, listed
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.design import Design
from stanserve_modelling.regression.coding.variables import Variables

Family = Literal["gaussian", "student", "bernoulli", "binomial", "poisson", "negbinomial"]
FAMILIES: tuple[Family, ...] = get_args(Family)
CONTINUOUS, TRIALS = FAMILIES[:2], FAMILIES[2:4]
EXTRA_PARAMETERS = {"gaussian": ["sigma"], "student": ["sigma", "nu"], "negbinomial": ["shape"]}
_LARGEST_COUNT = 2**31 - 1


@dataclass(frozen=True)
class Outcome:
    y: Floats
    trials: Floats  # All 1 for a family that has none.


def positive_labels(family: Family, design: Design) -> list[str]:
    return [*EXTRA_PARAMETERS.get(family, ()), *(label for block in design.blocks for label in block.sd_labels)]


def read_outcome(formula: Formula, family: Family, variables: Variables, *, is_known: bool = True) -> Outcome:
    """Return the outcome, checked to suit the family. One that is not known is left as 0."""
    frame = variables.frame
    trials = variables.numbers(formula.additions.trials) if formula.additions.trials else np.ones(len(frame))
    frame.require(_are_counts(trials), "the number of trials", trials, "a whole number, 0 or more")
    node, name = formula.outcome, str(formula.outcome)
    if not is_known:
        return Outcome(np.zeros(len(frame)), trials)
    if variables.is_factor(node) and frame.columns[name].dtype != bool:
        if (
            variables.is_fitting and len(order := variables.order(node)) == 2
        ):  # These rows may have only one of the two.
            variables.coding.levels[name] = order
        if family not in TRIALS or formula.additions.trials or len(variables.levels(node)) != 2:
            raise invalid_data(
                f"The outcome {clip(name)} holds labels ({listed(variables.levels(node), 4)}). It must hold numbers, "
                'or just two labels with "family": "bernoulli".'
            )
        return Outcome(variables.codes(node).astype(float), trials)
    y = variables.numbers(node)
    if family in TRIALS and not formula.additions.trials:
        rule = f'0 or 1. For counts of successes, write {name} | trials(n) with "family": "binomial"'
        frame.require((y == 0) | (y == 1), name, y, rule)
    elif family not in CONTINUOUS:
        frame.require(_are_counts(y), name, y, f"a count for the {family} family: a whole number, 0 or more")
        frame.require((y <= trials) | (family != "binomial"), name, y, "at most the number of trials")
    return Outcome(y, trials)


def _are_counts(values: Floats) -> Any:
    return (values >= 0) & (values <= _LARGEST_COUNT) & (values == np.floor(values))


def overall_level(family: Family, outcome: Outcome, offsets: Floats) -> float:
    """Return roughly the intercept of a model with no predictors."""
    total = outcome.y.sum() + 0.5
    if family in CONTINUOUS:
        return float(np.mean(outcome.y - offsets))
    if family in TRIALS:
        return float(
            np.log(total / (outcome.trials.sum() + 1 - total)) - np.average(offsets, weights=outcome.trials + 1e-9)
        )
    return float(np.log(total) - scipy.special.logsumexp(offsets))


def draw(family: Family, eta: Floats, trials: Floats, extra: Floats, random: np.random.Generator) -> Floats:
    """Draw outcomes for linear predictors [draw, row], with the family's own parameters as [draw, parameter]."""
    if family in CONTINUOUS:
        noise = random.normal(size=eta.shape) if family == "gaussian" else random.standard_t(extra[:, 1:], eta.shape)
        return eta + extra[:, :1] * noise
    if family in TRIALS:
        return np.asarray(random.binomial(trials.astype(int), scipy.special.expit(eta)), dtype=float)
    rate = np.exp(np.minimum(eta, 600)) * (1 if family == "poisson" else random.gamma(extra, 1 / extra, eta.shape))
    return np.where(rate > 1e9, np.round(rate), random.poisson(np.minimum(rate, 1e9)))

"""How far a posterior moves when its prior is raised to a power near 1.

The method is that of Kallioinen, Paananen, Bürkner and Vehtari, as in R's priorsense. Arrays are [column, draw].
"""

import math

import numpy as np
import scipy

from stanserve_modelling.diagnostics.stated_priors import Distribution
from stanserve_modelling.outputs.layout import Floats

THRESHOLD = 0.05
_POWERS = (0.99, 1.01)


def log_prior(distribution: Distribution, arguments: tuple[float, ...], x: Floats) -> Floats:
    """Return each value's term of the log density, up to a constant.

    A density depends on the scale that it is taken on. A prior such as inv_gamma(0.001, 0.001) is flat on the logarithm
    but steep on the value, and so would seem strong. Each is taken on the scale on which it is the flatter.
    """
    first, last = arguments[0], arguments[-1]
    terms: Floats
    match distribution:
        case "normal":
            terms = -0.5 * ((x - first) / last) ** 2
        case "student_t":
            terms = -(first + 1) / 2 * np.log1p(((x - arguments[1]) / last) ** 2 / first)
        case "cauchy":
            terms = log_prior("student_t", (1, *arguments), x)
        case "double_exponential":
            terms = -np.abs(x - first) / last
        case "exponential":
            terms = -first * x
        case "gamma":
            terms = _power_of(x, first) - last * x
        case "inv_gamma":
            terms = -first * np.log(x) - last / x
        case "inv_gamma_of_square":
            terms = log_prior("inv_gamma", arguments, x**2)
        case "lognormal":
            terms = log_prior("normal", arguments, np.log(x))
        case "beta":
            terms = _power_of(x, first) + _power_of(1 - x, last)
        case "dirichlet":
            terms = _power_of(x, first)
        case "lkj":
            terms = _power_of(1 - x**2, first)
    return terms


def _power_of(x: Floats, shape: float) -> Floats:
    """A shape of 0 is flat on the logarithm, and one of 1 on the value. A draw may have been rounded to 0."""
    return (shape if shape < 0.5 else shape - 1) * np.log(np.maximum(x, np.finfo(float).tiny))


def sensitivity(values: Floats, log_priors: Floats) -> Floats:
    """Return each column's cumulative Jensen-Shannon distance per doubling of the power, or NaN if it is constant.

    `log_priors` has a row for each column, or one for them all.
    """
    order = values.argsort(axis=1)
    steps = np.diff(np.take_along_axis(values, order, axis=1), axis=1)
    total = np.zeros(len(values))
    for power in _POWERS:
        weights = np.take_along_axis(scipy.special.softmax((power - 1) * log_priors, axis=1), order, axis=1)
        distance = np.maximum(_distance(steps, weights), _distance(steps[:, ::-1], weights[:, ::-1]))
        total += distance / abs(math.log2(power))
    return total / len(_POWERS)


def _distance(steps: Floats, weights: Floats) -> Floats:
    """Compare the distribution functions of sorted draws, with and without their weights."""
    plain, weighted = np.arange(1, weights.shape[1]) / weights.shape[1], weights[:, :-1].cumsum(axis=1)
    middle = (plain + weighted) / 2
    divergence = scipy.special.rel_entr(plain, middle) + scipy.special.rel_entr(weighted, middle)
    bits = np.maximum((steps * divergence).sum(axis=1), 0) / math.log(2)
    return np.asarray(np.sqrt(bits / (2 * steps * middle).sum(axis=1)))


def chance_sensitivity(log_priors: Floats, effective_draws: float) -> float:
    """Return the sensitivity that Monte Carlo error alone seldom exceeds, in a column that the prior leaves alone.

    Its root mean square is 0.3 of this ratio for a normal column.
    """
    return float(log_priors.std() / np.sqrt(effective_draws))

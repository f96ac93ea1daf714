"""The priors of `gaussian_mixture`, and the check that its fixed components can describe the data at all.

Each test refuses only a misfit that is both large and far beyond chance.
"""

import math

import numpy as np
from scipy import special

from stanserve_common.problems import invalid_data
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.shipped.rules import Choice, Given, Rule, describe, prior_on

# The log of the most often that a test may refuse data drawn from the model.
_LOG_CHANCE = math.log(1e-6)
# The largest acceptable ratio of variances, and gap between distribution functions.
_VARIANCE_RATIO = 2
_GAP = 0.1
_NEAR_ZERO = 5


def _choose(given: Given) -> Choice:
    x = given.finite("x", given.whole("n"))
    phi, mu_sd = given.positive("phi"), given.positive("mu_sd")
    assert phi and mu_sd
    if len(x) > 1 and (reason := _misfit(np.sort(x), phi)):
        detail = (
            f"gaussian_mixture has two components of sd 1, one of them at 0, but {reason}. "
            "Use the model normal_mixture, which estimates each component's mean and sd."
        )
        raise invalid_data(detail, "x")
    priors = {"ratio[2]": describe("beta", phi, phi), "mu": describe("normal", 0, mu_sd)}
    return Choice(
        priors, settable={("phi",): prior_on("ratio", "dirichlet", phi), ("mu_sd",): prior_on("mu", "normal", 0, mu_sd)}
    )


def _misfit(x: Floats, phi: float) -> str | None:
    """Return what rules the model out for these sorted values, if anything does."""
    n, mu = len(x), _best_centre(x)
    variance = float(np.minimum(x**2, (x - mu) ** 2).sum() / (n - 1))
    # Chernoff's bound on either tail of a chi-squared distribution.
    log_tail = (n - 1) / 2 * (1 - variance + math.log(variance)) if variance else -math.inf
    reaches_zero = np.abs(x).min() < _NEAR_ZERO
    # Choosing the best of the 2^n ways to assign points to components makes honest data look narrow.
    if variance < 1 and reaches_zero:
        log_tail += n * math.log(2)
    if log_tail < _LOG_CHANCE and not 1 / _VARIANCE_RATIO < variance < _VARIANCE_RATIO:
        return f"x has sd {math.sqrt(variance):.3g} about the best two such centres"
    # The model itself leaves the first component empty now and then: once in n + 1 data sets, if phi is 1.
    if not reaches_zero and special.betaln(phi + n, phi) - special.betaln(phi, phi) < math.log(1e-3):
        return f"none of the {n} values of x is near 0"
    # The bound of Dvoretzky, Kiefer and Wolfowitz.
    if _largest_gap(x, mu) > max(_GAP, math.sqrt((math.log(2) - _LOG_CHANCE) / (2 * n))):
        return "x has another shape than any such mixture"
    return None


def _best_centre(x: Floats) -> float:
    """Return the mu that minimises the squared distances to the nearer of 0 and mu: the mean of one tail."""
    counts = np.tile(np.arange(1, len(x) + 1), 2)
    means = np.concatenate([np.cumsum(x), np.cumsum(x[::-1])]) / counts
    return float(means[(counts * means**2).argmax()])


def _largest_gap(x: Floats, mu: float) -> float:
    """Fit the mixture by expectation-maximisation, and return its Kolmogorov distance from the sorted values."""
    some, share = x[:: 1 + len(x) // 5000], 0.5
    for _ in range(20):
        memberships = special.expit(special.logit(share) + mu * (some - mu / 2)) + 1e-12
        share, mu = min(float(memberships.mean()), 1 - 1e-9), float(memberships @ some / memberships.sum())
    expected = (1 - share) * special.ndtr(x) + share * special.ndtr(x - mu)
    return float(np.abs(expected - (np.arange(len(x)) + 0.5) / len(x)).max())


RULE = Rule(_choose, required=("n", "x", "phi", "mu_sd"))

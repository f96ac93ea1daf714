"""The priors of `normal`. Left to the data, they give Student's t interval for the mean."""

import math
from typing import NamedTuple

from stanserve_modelling.shipped.rules import (
    START_DISTANCES,
    WEAK_SHAPE,
    WIDTH,
    Choice,
    Given,
    Rule,
    centred,
    describe,
    describe_normal,
    prior_on,
    widening,
)

_PRIORS = ("mu_sd", "vari_shape", "vari_scale")
# A mode with less than a thousandth of the other's mass can be neglected.
_NEGLIGIBLE_LOG_MASS = 7


class _Mode(NamedTuple):
    log_mass: float
    mu: float
    width: float
    vari: float


def _choose(given: Given) -> Choice:
    n = given.whole("n")
    x = given.finite("x", n)
    mean, deviations = centred(x) if n else (0.0, x)
    squares = float(deviations @ deviations)
    mu_sd, shape, scale = map(given.positive, _PRIORS)
    if not squares:
        given.require(_PRIORS, "x needs at least two different values for the priors to be scaled by it.")
    variance = squares / max(n - 1, 1)
    shape = shape or WEAK_SHAPE / widening(n - 1)
    scale = scale or shape * variance
    mu_mean = 0.0 if mu_sd else float(mean)
    # A given prior may say that the variance is far larger than it looks.
    mu_sd = mu_sd or WIDTH * widening(n - 1) * math.sqrt(max(variance, (2 * scale + squares) / (2 * shape + n - 1)))

    def climb(mu: float) -> _Mode:
        for _ in range(50):
            rate = scale + 0.5 * (squares + n * (mu - mean) ** 2)
            width = (n * (shape + n / 2) / rate + mu_sd**-2) ** -0.5
            previous, mu = mu, mean + (mu_mean - mean) * (width / mu_sd) ** 2
            if abs(mu - previous) < 1e-3 * width:
                break
        log_mass = math.log(width) - 0.5 * ((mu - mu_mean) / mu_sd) ** 2 - (shape + n / 2) * math.log(rate)
        return _Mode(log_mass, mu, width, rate / (shape + n / 2))

    # Data far out in the prior can give a mode near each. When both matter, chains start in both, so that
    # R-hat shows whether they mix.
    main, other = sorted([climb(mean), climb(mu_mean)], reverse=True)
    if main.log_mass - other.log_mass > _NEGLIGIBLE_LOG_MASS:
        other = main
    starts = [
        {"mu": mode.mu + distance * mode.width, "vari": mode.vari * math.exp(distance / math.sqrt(1 + n / 2))}
        for mode, distance in zip([main, other] * 2, START_DISTANCES, strict=True)
    ]
    inputs = {"mu_mean": mu_mean, "mu_sd": mu_sd, "vari_shape": shape, "vari_scale": scale}
    inputs |= {"mu_offset": main.mu, "mu_unit": max(main.width, abs(main.mu - other.mu) / 2)}
    priors = {"mu": describe_normal(mu_mean, mu_sd), "vari": describe("inv_gamma", shape, scale)}
    on_mu, on_vari = prior_on("mu", "normal", mu_mean, mu_sd), prior_on("vari", "inv_gamma", shape, scale)
    return Choice(priors, inputs, starts, {("mu_sd",): on_mu, ("vari_shape", "vari_scale"): on_vari})


RULE = Rule(_choose, required=("n", "x"), optional=_PRIORS, internal=("mu_mean", "mu_offset", "mu_unit"))

"""The priors of `hierarchical_normal`, scaled by the spread of the estimates and their standard errors."""

import math

import numpy as np

from stanserve_common.problems import invalid_data
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.shipped.rules import (
    START_DISTANCES,
    WIDTH,
    Choice,
    Given,
    Rule,
    centred,
    describe,
    describe_normal,
    prior_on,
)

_PRIORS = ("mu_sd", "tau_scale")


def _choose(given: Given) -> Choice:
    groups = given.whole("J")
    y, sigma = given.finite("y", groups), given.finite("sigma", groups)
    if (sigma <= 0).any():
        raise invalid_data(f"sigma[{sigma.argmin() + 1}] is {sigma.min():g}, but must be positive and finite.", "sigma")
    mu_sd, tau_scale = map(given.positive, _PRIORS)
    mean = spread = 0.0
    if groups < 2:
        given.require(_PRIORS, "y needs at least two groups for the priors to be scaled by it.")
    else:
        mean, deviations = centred(y)
        spread = math.sqrt(deviations @ deviations / (groups - 1) + np.median(sigma) ** 2)
    tau_scale = tau_scale or spread
    mu_mean = 0.0 if mu_sd else float(mean)
    mu_sd = mu_sd or WIDTH * max(spread, tau_scale)
    y = y - mu_mean

    def mu_given(tau: float) -> tuple[float, float, Floats]:
        """Return the mean (from mu_mean) and sd of mu's posterior at this tau, and each group's precision."""
        precisions = 1 / (sigma**2 + tau**2)
        total = precisions.sum() + mu_sd**-2
        return precisions @ y / total, total**-0.5, precisions

    def log_density(tau: float) -> float:
        """Return the log of the marginal posterior density of log(tau), up to a constant."""
        mu, sd, precisions = mu_given(tau)
        misfit = precisions @ (y - mu) ** 2 + (mu / mu_sd) ** 2 - np.log(precisions).sum()
        return float(math.log(sd * tau) - math.log1p((tau / tau_scale) ** 2) - misfit / 2)

    # The bulk of tau lies near one of these scales.
    scales = (tau_scale, spread, spread / 4, spread / 16, float(np.abs(y).max(initial=0)))
    typical = max(filter(None, scales), key=log_density)
    starts = []
    for distance in START_DISTANCES:
        tau = typical * math.exp(distance / 3)
        mu, sd, precisions = mu_given(tau)
        mu += distance * sd
        starts.append({"mu": mu_mean + mu, "tau": tau, "z": tau * precisions * (y - mu)})
    mu, sd, _ = mu_given(typical)
    inputs = {"mu_mean": mu_mean, "mu_sd": mu_sd, "tau_scale": tau_scale, "mu_offset": mu_mean + mu, "mu_unit": sd}
    priors = {"mu": describe_normal(mu_mean, mu_sd), "tau": "half-" + describe("cauchy", 0, tau_scale)}
    on_mu, on_tau = prior_on("mu", "normal", mu_mean, mu_sd), prior_on("tau", "cauchy", 0, tau_scale)
    return Choice(priors, inputs, starts, {("mu_sd",): on_mu, ("tau_scale",): on_tau})


RULE = Rule(
    _choose, required=("J", "y", "sigma"), optional=_PRIORS, internal=("mu_mean", "mu_offset", "mu_unit"), size="J"
)

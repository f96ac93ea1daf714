"""Families for measurements."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.families.densities import continuous
from stanserve_modelling.regression.families.laws import Named, Values
from stanserve_modelling.regression.families.record import (
    NUMBER,
    POSITIVE,
    SHARE,
    Family,
    Outcome,
    Parameter,
    Rough,
    shape_prior,
)
from stanserve_modelling.regression.links import IDENTITY, INVERSE, LOG, LOG_MINUS_ONE, OF_CHANCES, SOFTPLUS, Link
from stanserve_modelling.regression.priors import Prior
from stanserve_modelling.regression.rough.working import KnownErrors, Normal, StandIn, Student

_OF_POSITIVE_MEANS = (LOG, IDENTITY, INVERSE, SOFTPLUS)
# Truncation narrows an outcome and flattens its slopes. This allows for a bound beyond the mean.
_TRUNCATED_WIDENING = 2.0
# Each of these densities has a term u - exp(u) for every row, as a Poisson count of 1 has, for which Stan has a GLM.
_GAMMA_GLM = (
    "{shape} * poisson_log_glm_lupmf({ones} | {X}, {log_y} - ({rest}), -{b})\n"
    "              + N * (lmultiply({shape}, {shape}) - lgamma({shape}))"
)
_WEIBULL_GLM = (
    "poisson_log_glm_lupmf({ones} | {X}, {shape} * ({log_y} - ({rest}) + lgamma(1 + inv({shape}))), -{shape} * {b})\n"
    "              + N * log({shape})"
)


def on_link_scale(outcome: Outcome, link: Link, values: Floats | None = None) -> StandIn:
    """Return a normal model of the link of the outcome, or of other values in its place."""
    values = outcome.y if values is None else values
    if outcome.censored is not None:
        values = np.where(np.isfinite(outcome.censored).all(axis=1), outcome.censored.mean(axis=1), values)
    if link is not IDENTITY:  # Only a positive value has a link.
        values = np.where(values > 0, values, np.min(values, where=values > 0, initial=np.abs(values).max() or 1) / 2)
    # An outcome of which only a share is known has about the root of that share of its spread.
    known = (
        1.0 if outcome.censored is None else max(int(np.sum(~np.isinf(outcome.censored).any(axis=1))), 1) / len(values)
    )
    widening = known**-0.5 * (1 if outcome.bounds is None else _TRUNCATED_WIDENING)
    if outcome.se is not None and link is IDENTITY:
        return StandIn(KnownErrors(), values, weights=outcome.se**-2, widening=widening)
    return StandIn(Normal(), link.forward(values), widening=widening)


def _robustly(outcome: Outcome, link: Link) -> StandIn:
    usual = on_link_scale(outcome, link)
    return replace(usual, model=Student()) if usual.model.has_noise else usual


def _normal_log_density(y: Any, p: Values) -> Any:
    return -0.5 * ((y - p.mu) / p.sigma) ** 2 - np.log(p.sigma * np.sqrt(2 * np.pi))


def _normal_mean_above(y: Any, p: Values) -> Any:
    z = (y - p.mu) / p.sigma
    return p.mu * scipy.special.ndtr(-z) + p.sigma * scipy.stats.norm.pdf(z)


def _student_mean_above(y: Any, p: Values) -> Any:
    z = (y - p.mu) / p.sigma
    return p.mu * scipy.stats.t.sf(z, p.nu) + p.sigma * (p.nu + z**2) / (p.nu - 1) * scipy.stats.t.pdf(z, p.nu)


def _lognormal_mean(p: Values) -> Any:
    return LOG.inverse(p.mu + p.sigma**2 / 2)


def _weibull_scale(p: Values) -> Any:
    return p.mu / scipy.special.gamma(1 + 1 / p.shape)


def _relative_noise(rough: Rough) -> float:
    """Return about the sd of the outcome's logarithm about its mean, whatever the link."""
    y = rough.outcome.y
    return float(np.log(y[y > 0]).std() * min(rough.noise / rough.spread, 1) or 1) if (y > 0).any() else 1.0


def _beta_precision(rough: Rough) -> float:
    y = rough.outcome.y
    return max(float(y.mean() * (1 - y.mean()) / y.var() * (rough.spread / rough.noise) ** 2 - 1), 0.1)


def _sigma_guess(rough: Rough) -> float:
    """Under a link, the stand-in's noise is not in the outcome's units, and tells only the share left unexplained."""
    return rough.noise if rough.link is IDENTITY else float(rough.outcome.y.std() * rough.noise / rough.spread)


def _sigma_prior(rough: Rough, guess: float) -> Prior:
    return Prior("exponential", (1 / (guess * max(rough.spread * rough.widening / rough.noise, 1)),))


SIGMA = Parameter("sigma", _sigma_guess, _sigma_prior, power=1)
GAUSSIAN = Family(
    "gaussian",
    "a number",
    NUMBER,
    (IDENTITY, LOG, INVERSE, SOFTPLUS),
    (SIGMA,),
    continuous(
        "normal",
        "{mu}, {sigma}",
        glm="normal_id_glm_lupdf({y} | {X}, {rest}, {b}, {sigma})",
        above="normal_lcdf(-{at} | -{mu}, {sigma})",  # Stan's normal_lccdf gives out at 8 sd.
    ),
    Named(
        "norm",
        lambda p: (p.mu, p.sigma),
        mean_above=_normal_mean_above,
        own_log_density=_normal_log_density,
        own_draw=lambda p, random: p.mu + p.sigma * random.standard_normal(p.mu.shape),
    ),
    on_link_scale,
    additions=("weights", "se", "cens", "trunc"),
    is_reducible=True,
    error_scale=IDENTITY,
    is_precompiled=True,
)
STUDENT = replace(
    GAUSSIAN,
    name="student",
    suits="a number, with outliers",
    parameters=(SIGMA, Parameter("nu", lambda _: 20.0, lambda *_: Prior("gamma", (2, 0.1)), LOG_MINUS_ONE, lowest=1)),
    density=continuous("student_t", "{nu}, {mu}, {sigma}"),
    law=Named("t", lambda p: (p.nu, p.mu, p.sigma), mean_above=_student_mean_above),
    stand_in=_robustly,
    is_reducible=False,
)
LOGNORMAL = Family(
    "lognormal",
    "a positive number, whose logarithm is normal",
    POSITIVE,
    (IDENTITY,),
    (SIGMA,),
    continuous(
        "lognormal",
        "{mu}, {sigma}",
        glm="normal_id_glm_lupdf({log_y} | {X}, {rest}, {b}, {sigma})",
        above="normal_lcdf(-log({at}) | -{mu}, {sigma})",
    ),
    Named(
        "lognorm",
        lambda p: (p.sigma, 0, LOG.inverse(p.mu)),
        _lognormal_mean,
        lambda y, p: _lognormal_mean(p) * scipy.special.ndtr(p.sigma + (p.mu - np.log(y)) / p.sigma),
    ),
    lambda outcome, _: on_link_scale(outcome, LOG),
    error_scale=LOG,
)
GAMMA = Family(
    "gamma",
    "a positive number, whose spread grows with its mean",
    POSITIVE,
    _OF_POSITIVE_MEANS,
    (
        Parameter(
            "shape", lambda rough: (1 + _relative_noise(rough) / 2) / _relative_noise(rough) ** 2, shape_prior, power=-2
        ),
    ),
    replace(continuous("gamma", "{shape}, {shape} ./ {mu}"), glm=_GAMMA_GLM, glm_takes_vectors=False),
    Named(
        "gamma",
        lambda p: (p.shape, 0, p.mu / p.shape),
        mean_above=lambda y, p: p.mu * scipy.special.gammaincc(p.shape + 1, y * p.shape / p.mu),
    ),
    on_link_scale,
)
WEIBULL = Family(
    "weibull",
    "a time until an event",
    POSITIVE,
    _OF_POSITIVE_MEANS,
    (Parameter("shape", lambda rough: 1.28 / _relative_noise(rough) / rough.widening, shape_prior, power=-1),),
    replace(
        continuous("weibull", "{shape}, {mu} ./ tgamma(1 + inv({shape}))"), glm=_WEIBULL_GLM, glm_takes_vectors=False
    ),
    Named(
        "weibull_min",
        lambda p: (p.shape, 0, _weibull_scale(p)),
        mean_above=lambda y, p: p.mu * scipy.special.gammaincc(1 + 1 / p.shape, (y / _weibull_scale(p)) ** p.shape),
    ),
    on_link_scale,
)
BETA = Family(
    "beta",
    "a share, above 0 and below 1",
    SHARE,
    OF_CHANCES,
    (Parameter("phi", _beta_precision, shape_prior, power=-2),),
    continuous("beta_proportion", "{mu}, {phi}"),
    Named(
        "beta",
        lambda p: (p.mu * p.phi, (1 - p.mu) * p.phi),
        mean_above=lambda y, p: p.mu * scipy.stats.beta.sf(y, p.mu * p.phi + 1, (1 - p.mu) * p.phi),
    ),
    on_link_scale,
)
FAMILIES = (GAUSSIAN, STUDENT, LOGNORMAL, GAMMA, WEIBULL, BETA)

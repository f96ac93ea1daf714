"""Families for events that happen or not, and for counts of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from stanserve_modelling.regression.families.continuous import on_link_scale
from stanserve_modelling.regression.families.densities import Term, discrete
from stanserve_modelling.regression.families.laws import Named, Values
from stanserve_modelling.regression.families.record import BINARY, COUNT, Family, Outcome, Parameter, shape_prior
from stanserve_modelling.regression.links import IDENTITY, LOG, OF_CHANCES, SOFTPLUS, SQRT, ChanceLink, Link
from stanserve_modelling.regression.rough.working import Binomial, NegativeBinomial, Poisson, StandIn, Working

_OF_RATES = (LOG, IDENTITY, SQRT, SOFTPLUS)
# Above this, a count's rate is itself exact to five digits.
_LARGEST_DRAWN = 1e9
# Long before this the counts have no extra spread left, and far beyond it their density is all rounding error.
_HIGHEST_SHAPE = 1e9


def of_chances(outcome: Outcome, link: Link) -> StandIn:
    if isinstance(link, ChanceLink):
        return StandIn(Binomial(link), outcome.y, outcome.trials)
    if link is LOG and (outcome.trials == 1).all():
        return StandIn(Poisson(), outcome.y)
    return on_link_scale(outcome, link, (outcome.y + 0.1) / (outcome.trials + 0.2))


def of_rates(model: Working, outcome: Outcome, link: Link) -> StandIn:
    return StandIn(model, outcome.y) if link is LOG else on_link_scale(outcome, link, outcome.y + 0.25)


def _binomial_log_density(y: Any, p: Values) -> Any:
    ways = -np.log1p(p.trials) - scipy.special.betaln(y + 1, p.trials - y + 1)
    return ways + y * p.link.log_inverse(p.eta) + (p.trials - y) * p.link.log_complement(p.eta)


def _successes(chance: Any, p: Values, random: np.random.Generator) -> Any:
    is_valid = (chance >= 0) & (chance <= 1)
    return np.where(is_valid, random.binomial(p.trials.astype(np.int64), np.where(is_valid, chance, 0)), np.nan)


def _events(rate: Any, random: np.random.Generator) -> Any:
    drawn = random.poisson(np.where((rate >= 0) & (rate <= _LARGEST_DRAWN), rate, 0))
    return np.where(rate > _LARGEST_DRAWN, np.round(rate), np.where(rate >= 0, drawn, np.nan))


def _negative_binomial(p: Values, more: int = 0) -> tuple[Any, Any]:
    """Beyond this shape SciPy loses digits, and the counts are Poisson."""
    shape = np.minimum(p.shape, 1e7 * (1 + p.mu))
    return shape + more, shape / (shape + p.mu)


BINOMIAL = Family(
    "binomial",
    "successes out of a number of trials",
    COUNT,
    (*OF_CHANCES, LOG, IDENTITY),
    (),
    discrete(
        "binomial",
        "{trials}, {mu}",
        linked="binomial_logit_lupmf({y} | {trials}, {eta})",
        glm="{is_binary} ? bernoulli_logit_glm_lupmf({y} | {X}, {rest}, {b})\n"
        "                    : binomial_logit_glm_lupmf({y} | {trials}, {X}, {rest}, {b})",
    ),
    Named(
        "binom",
        lambda p: (p.trials, p.mu),
        lambda p: p.trials * p.mu,
        lambda y, p: p.trials * p.mu * scipy.stats.binom.sf(y - 1, p.trials - 1, p.mu),
        _binomial_log_density,
        lambda p, random: _successes(p.mu, p, random),
    ),
    of_chances,
    additions=("trials", "weights", "cens", "trunc"),
    is_reducible=True,
    is_log_concave=True,
    is_precompiled=True,
)
BERNOULLI = replace(BINOMIAL, name="bernoulli", suits="yes or no", domain=BINARY, additions=("weights",))
_BETA_BINOMIAL = discrete("beta_binomial", "{trials}, {mu} * {phi}, (1 - {mu}) * {phi}")
BETA_BINOMIAL = Family(
    "beta_binomial",
    "successes out of trials, with extra spread",
    COUNT,
    OF_CHANCES,
    (Parameter("phi", lambda _: 10.0, shape_prior, highest=_HIGHEST_SHAPE),),
    replace(_BETA_BINOMIAL, terms=(Term(_BETA_BINOMIAL.terms[0].code, is_vectorised=False),)),
    Named(
        "betabinom",
        lambda p: (p.trials, p.mu * p.phi, (1 - p.mu) * p.phi),
        lambda p: p.trials * p.mu,
        own_draw=lambda p, random: _successes(
            random.beta(p.mu * p.phi + 1e-300, (1 - p.mu) * p.phi + 1e-300), p, random
        ),
    ),
    of_chances,
    additions=("trials", "weights"),
)
POISSON = Family(
    "poisson",
    "a count",
    COUNT,
    _OF_RATES,
    (),
    discrete(
        "poisson",
        "{mu}",
        linked="poisson_log_lupmf({y} | {eta})",
        glm="poisson_log_glm_lupmf({y} | {X}, {rest}, {b})",
        log_zero="-{mu}",
    ),
    Named(
        "poisson",
        lambda p: (p.mu,),
        mean_above=lambda y, p: p.mu * scipy.stats.poisson.sf(y - 1, p.mu),
        own_log_density=lambda y, p: y * p.link.log_inverse(p.eta) - p.mu - scipy.special.gammaln(y + 1),
        own_draw=lambda p, random: _events(p.mu, random),
    ),
    lambda outcome, link: of_rates(Poisson(), outcome, link),
    is_reducible=True,
    is_log_concave=True,
    is_precompiled=True,
)
NEGBINOMIAL = Family(
    "negbinomial",
    "a count with extra spread",
    COUNT,
    _OF_RATES,
    (Parameter("shape", lambda rough: rough.noise if rough.link is LOG else 1.0, shape_prior, highest=_HIGHEST_SHAPE),),
    discrete(
        "neg_binomial_2",
        "{mu}, {shape}",
        linked="neg_binomial_2_log_lupmf({y} | {eta}, {shape})",
        glm="neg_binomial_2_log_glm_lupmf({y} | {X}, {rest}, {b}, {shape})",
        log_zero="-log1p({mu} ./ {shape}) ./ inv({shape})",
    ),
    Named(
        "nbinom",
        _negative_binomial,
        mean_above=lambda y, p: p.mu * scipy.stats.nbinom.sf(y - 1, *_negative_binomial(p, 1)),
        own_draw=lambda p, random: _events(p.mu * random.gamma(p.shape, 1 / p.shape, p.mu.shape), random),
    ),
    lambda outcome, link: of_rates(NegativeBinomial(), outcome, link),
    is_precompiled=True,
)
FAMILIES = (BERNOULLI, BINOMIAL, BETA_BINOMIAL, POISSON, NEGBINOMIAL)

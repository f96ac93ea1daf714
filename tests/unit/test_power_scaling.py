"""Power-scaling, with ArviZ and SciPy as the oracles."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from stanserve_modelling.cores import OneCore
from stanserve_modelling.diagnostics.power_scaling import log_prior, sensitivity
from stanserve_modelling.diagnostics.sensitivity import prior_warnings
from stanserve_modelling.diagnostics.stated_priors import StatedPrior, StatedPriors
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Layout, Variable

X = np.linspace(0.05, 0.95, 7)
# Those that are taken on the logarithm's scale have its Jacobian.
DENSITIES = [
    ("normal", (1, 2), stats.norm(1, 2).logpdf(X)),
    ("student_t", (3, 1, 2), stats.t(3, 1, 2).logpdf(X)),
    ("cauchy", (1, 2), stats.cauchy(1, 2).logpdf(X)),
    ("double_exponential", (0.5, 2), stats.laplace(0.5, 2).logpdf(X)),
    ("exponential", (3,), stats.expon(scale=1 / 3).logpdf(X)),
    ("gamma", (3, 2), stats.gamma(3, scale=1 / 2).logpdf(X)),
    ("gamma", (0.1, 2), stats.gamma(0.1, scale=1 / 2).logpdf(X) + np.log(X)),
    ("inv_gamma", (3, 2), stats.invgamma(3, scale=2).logpdf(X) + np.log(X)),
    ("inv_gamma_of_square", (3, 2), stats.invgamma(3, scale=2).logpdf(X**2) + np.log(X**2)),
    ("lognormal", (1, 2), stats.lognorm(2, scale=np.e).logpdf(X) + np.log(X)),
    ("beta", (3, 2), stats.beta(3, 2).logpdf(X)),
    ("lkj", (3,), 2 * np.log([np.linalg.det([[1, r], [r, 1]]) for r in X])),
]


@pytest.mark.parametrize(("distribution", "arguments", "expected"), DENSITIES)
def test_log_priors_are_scipys_up_to_a_constant(distribution, arguments, expected):
    assert np.ptp(log_prior(distribution, arguments, X) - expected) < 1e-12


def test_sensitivity_is_arvizs():
    rng = np.random.default_rng(1)
    first = rng.normal(2, 1, 2000)
    values = np.array([first, np.exp(first), first + rng.standard_t(3, 2000), rng.normal(size=2000), first.round()])
    prior = -0.5 * first**2
    weights = [np.exp((power - 1) * prior)[None] for power in (0.99, 1.01)]
    expected = [array_stats.power_scale_sense(column[None], *weights, 0.99, 1.01) for column in values]
    assert sensitivity(values, prior[None]) == pytest.approx(np.ravel(expected), rel=1e-4)


def warnings_of(priors, **outputs):
    """Each output is [column, draw], and each prior an output, a distribution and its arguments."""
    variables = [Variable(name=name, role="parameter", shape={"sizes": [len(own)]}) for name, own in outputs.items()]
    values = np.concatenate(list(outputs.values()))
    draws = Draws(Layout(chains=4, warmup=0, draws=values.shape[1] // 4, variables=variables), values.__getitem__)
    stated = [StatedPrior(output=output, distribution=kind, arguments=rest) for output, kind, *rest in priors]
    return " ".join(notice.message for notice in prior_warnings(draws, stated, outputs, OneCore()))


@pytest.mark.parametrize("count", [400, 4000, 100_000])
@pytest.mark.parametrize(
    ("prior", "posterior"),
    [
        (("normal", 5, 1e-6), stats.norm(5, 1e-6)),
        (("cauchy", 0, 1), stats.cauchy()),
        (("gamma", 1e4, 1), stats.gamma(1e4)),
    ],
)
def test_a_posterior_that_is_its_prior_is_sensitive_on_every_seed(prior, posterior, count):
    for seed in range(30):
        assert "a[1]" in warnings_of([("a", *prior)], a=posterior.rvs((1, count), random_state=seed))


def test_hundreds_of_tight_priors_are_found_and_cast_no_blame_on_a_bystander():
    for seed in range(5):
        values = np.random.default_rng(seed).normal(size=(320, 1000))
        assert "and 292 more" in warnings_of([("a", "normal", 0, 1)], a=values[:300], b=values[300:])


def test_priors_that_pull_opposite_ways_do_not_hide_each_other():
    common = np.random.default_rng(1).normal(size=4000)
    assert "a[1]" in warnings_of([("a", "normal", 0, 10)], a=np.array([common + 100, common - 100]))


def test_constant_columns_and_a_few_draws_give_no_warning():
    assert not warnings_of([("a", "gamma", 2, 1)], a=np.zeros((1, 400)))
    assert not warnings_of([("a", "normal", 0, 1)], a=np.arange(4.0)[None])


def test_any_arguments_can_be_stored():
    stated = StatedPriors(priors=[StatedPrior(output="a", distribution="beta", arguments=(np.inf, 1))])
    assert StatedPriors.of(stated.line()) == stated

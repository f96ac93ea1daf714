"""Heavy tails, on draws whose tails are known."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from stanserve_modelling.diagnostics import statistics, tails

SHAPE = (100, 4, 1000)


def share_marked(draws):
    draws = draws.astype(float)
    return np.isfinite(tails.heavy(draws, statistics.describe(draws))).mean()


@pytest.mark.parametrize("ess", [100, 900, 4000])
@pytest.mark.parametrize("degrees", [1, 3, 30])
def test_pareto_k_is_that_of_arviz(degrees, ess):
    draws = np.random.default_rng(degrees).standard_t(degrees, 4000)
    _, expected = array_stats._pareto_khat(draws, r_eff=ess / 4000, tail="right")
    assert tails.pareto_k(np.sort(draws), ess) == pytest.approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_either_tail_of_a_cauchy_is_marked(sign):
    assert share_marked(1e-9 * sign * np.abs(np.random.default_rng(1).standard_cauchy(SHAPE))) > 0.95


def test_a_cauchy_whose_far_tails_were_not_reached_is_marked():
    assert share_marked(np.tan(np.pi * np.random.default_rng(1).uniform(-0.497, 0.497, SHAPE))) > 0.95


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: np.ones(SHAPE),
        lambda rng: np.full(SHAPE, np.inf),
        lambda rng: rng.lognormal(0, 1, SHAPE),
        lambda rng: rng.standard_t(3, SHAPE),
        lambda rng: rng.random(SHAPE) < 0.005,
        lambda rng: rng.poisson(0.05, SHAPE),
        lambda rng: rng.negative_binomial(0.3, 0.1, SHAPE),
        lambda rng: rng.normal(size=SHAPE) * rng.exponential(size=SHAPE),
        lambda rng: rng.exponential(size=SHAPE) * (rng.random(SHAPE) < 0.02),
        lambda rng: rng.normal(size=SHAPE) + 100 * (rng.random(SHAPE) < 0.02),
    ],
)
def test_ordinary_outputs_are_not(make):
    assert share_marked(make(np.random.default_rng(1))) == 0


@pytest.mark.parametrize(
    ("law", "expected"), [(stats.norm, False), (stats.t(5), False), (stats.lognorm(2), False), (stats.cauchy, True)]
)
def test_long_tails_show_in_the_quantiles_alone(law, expected):
    described = {f"q{share:g}": law.ppf([share / 100]) for share in (2.5, 25, 50, 75, 97.5)}
    assert tails.are_long(described | {"pareto_k": np.array([np.nan])}).tolist() == [expected]

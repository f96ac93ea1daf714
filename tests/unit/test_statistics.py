"""The summary statistics, with ArviZ as the oracle."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from stanserve_modelling.diagnostics import predictive, statistics

with warnings.catch_warnings(action="ignore"):
    import arviz


@st.composite
def chains(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = (3, draw(st.integers(2, 5)), draw(st.integers(4, 300)))
    values = signal.lfilter([1], [1, -draw(st.floats(-0.9, 0.99))], rng.standard_t(5, size=shape))
    values += draw(st.sampled_from([0, 0.3, 5])) * rng.normal(size=(*shape[:2], 1))
    return np.round(values * 4) / 4 if draw(st.booleans()) else values


@given(chains())
def test_each_statistic_agrees_with_arviz(draws):
    found = statistics.describe(draws)
    for index, column in enumerate(draws):
        with np.errstate(all="ignore"):
            expected = {
                "mean": column.mean(),
                "sd": column.std(ddof=1),
                "mcse_mean": arviz.mcse(column),
                "ess_bulk": arviz.ess(column),
                "ess_tail": arviz.ess(column, method="tail", prob=(0.05, 0.95)),
                "r_hat": arviz.rhat(column),
            }
        expected |= {name: np.quantile(column, share) for name, share in statistics.QUANTILES.items()}
        assert {name: values[index] for name, values in found.items()} == pytest.approx(expected, rel=1e-8, abs=1e-12)


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1000])
def test_scale_changes_nothing_but_units(scale):
    draws = np.random.default_rng(2).normal(size=(1, 4, 100))
    plain, scaled = statistics.describe(draws), statistics.describe(draws * scale)
    for name in statistics.NAMES:
        unit = 1 if name in ("ess_bulk", "ess_tail", "r_hat") else scale
        assert scaled[name] / unit == pytest.approx(plain[name], rel=1e-12)


def test_an_odd_column_affects_only_itself():
    draws = np.random.default_rng(3).normal(size=(4, 2, 50))
    draws[1] = 0.1
    draws[2, 0, 0] = np.nan
    draws[3, 0, 0] = np.inf
    found, alone = statistics.describe(draws), statistics.describe(draws[:1])
    assert all(found[name][0] == pytest.approx(alone[name][0], rel=1e-12) for name in found)
    assert (found["mean"][1], found["sd"][1], found["q50"][1]) == (0.1, 0, 0.1)
    assert np.isnan(found["r_hat"][1:]).all()
    assert all(np.isnan(values[2]) for values in found.values())
    assert np.isnan(found["mean"][3]) and found["q50"][3] == pytest.approx(np.median(draws[3]))


def test_draws_that_differ_only_in_their_last_bits_are_ranked():
    steps = np.random.default_rng(4).integers(-900, 900, size=(2, 4, 500)).astype(float)
    close, apart = statistics.describe([[[3]], [[-3]]] + steps * 2.0**-50), statistics.describe(steps)
    assert all(close[name] == pytest.approx(apart[name], rel=1e-12) for name in ("ess_bulk", "r_hat"))


def test_one_chain_is_judged_by_its_halves():
    assert statistics.describe(np.arange(100.0).reshape(1, 1, 100))["r_hat"][0] > 1.5


def test_the_standard_error_of_a_sum_divides_by_one_less_than_the_count():
    assert predictive.standard_error(np.array([1.0, 2, 6])) == pytest.approx((3 * 14 / 2) ** 0.5)


def test_stacking_weights_follow_the_share_that_each_fit_predicts():
    elpd = np.where(np.array([[0], [1], [2]]) == [0, 0, 0, 1], 0.0, -50)
    assert predictive.stacking_weights(elpd) == pytest.approx([0.75, 0.25, 0], abs=1e-4)

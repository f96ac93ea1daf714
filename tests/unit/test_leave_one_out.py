"""Pareto smoothing against ArviZ, and the survival curve against SciPy."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from stanserve_modelling.diagnostics.checks.survival import survival
from stanserve_modelling.diagnostics.importance import leave_one_out, leave_one_out_weights


@pytest.mark.parametrize(("draws", "efficiency"), [(25, 1), (200, 1), (4000, 0.4), (4000, 1)])
def test_smoothing_agrees_with_arviz_for_light_and_heavy_tails(draws, efficiency):
    log_lik = -np.geomspace(0.01, 15, 12)[:, None] * np.random.default_rng(draws).normal(1, 1, (12, draws)) ** 2
    density, plain, k = leave_one_out(log_lik, efficiency)
    weights, expected = map(np.array, zip(*(array_stats.psislw(row, r_eff=efficiency) for row in log_lik), strict=True))
    assert k == pytest.approx(expected, abs=1e-7)
    assert density == pytest.approx(special.logsumexp(log_lik + weights, axis=1))
    assert plain == pytest.approx(np.log(draws) - special.logsumexp(-log_lik, axis=1))
    if efficiency == 1:
        assert leave_one_out_weights(log_lik) == pytest.approx(np.exp(weights))


def test_a_constant_likelihood_has_no_tail_and_an_impossible_one_no_estimate():
    density, _, k = leave_one_out(np.array([[-2.0] * 100, [-np.inf] + [-1.0] * 99]), 1)
    assert density[0] == pytest.approx(-2) and np.isnan([k[0], density[1]]).all() and k[1] == np.inf


def test_the_survival_curve_is_kaplan_and_meiers():
    random = np.random.default_rng(1)
    y, is_cut = random.integers(1, 30, 200).astype(float), random.random(200) < 0.4
    censored = np.where(is_cut[:, None], np.column_stack([y, y + np.inf]), np.nan)
    times, shares = survival(y, censored, np.ones(200))
    assert shares == pytest.approx(
        stats.ecdf(stats.CensoredData.right_censored(y, is_cut)).sf.evaluate(times), abs=1e-5
    )

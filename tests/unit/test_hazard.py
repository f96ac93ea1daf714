"""The check of a survival curve's shape."""

import numpy as np
import pytest
from scipy import stats

from stanserve_modelling.diagnostics.checks import misfits, survival
from stanserve_modelling.diagnostics.checks.replicated import Replicated


def test_the_deviance_is_chi_squared_under_the_model_with_any_censoring():
    random = np.random.default_rng(1)
    times, ends = random.random((2, 500, 100, 1))
    found = [
        survival.hazard_deviance(np.minimum(y, end), (y < end)[:, 0])[0] for y, end in zip(times, ends, strict=True)
    ]
    assert stats.kstest(found, stats.chi2(len(survival.STAGES)).cdf).pvalue > 0.01


@pytest.mark.parametrize(("family", "passes"), [(stats.weibull_min, True), (stats.lognorm, False)])
def test_weibull_times_fail_under_the_best_lognormal(family, passes):
    random = np.random.default_rng(1)
    times, ends = random.weibull(1.5, 600), random.uniform(0, 3, 600)
    y, is_censored = np.minimum(times, ends), times > ends
    law = family(*family.fit(stats.CensoredData.right_censored(y, is_censored), floc=0))
    low = np.tile(law.cdf(y)[:, None], 400)
    sample = Replicated(
        *("y", "censored", y, law.rvs(low.shape, random), np.ones(600), 600),
        shares=(low, np.where(is_censored[:, None], 1, low)),
        censored=np.where(is_censored[:, None], np.column_stack([y, y + np.inf]), np.nan),
    )
    assert {each.name: each.passed for each in misfits.check(sample).checks}["hazard"] == passes

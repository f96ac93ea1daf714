"""The default sampler learns hierarchies as people write them, and everything else about a fit stays as it was."""

import re

import numpy as np
import pytest
from scipy import stats

from harness import program, target
from hierarchies import data

# Each case: its data, what must be learned, and the least bulk ESS for 1,000 gradients, which is a third of the usual.
CASES = {
    "centred": (data("centred"), "theta follows mu and tau", 20),
    "variance": (data("variance"), "theta follows mu, b and tau", 35),
    "precision": (data("precision"), "theta follows tau", 50),
    "bounded": (data("bounded"), "theta follows mu and capped", 40),
    "nested": (data("nested"), "theta follows top and tau; top follows mu and tau", 20),
    "crossed": (data("crossed"), "theta follows tau; top follows tau", 20),
    "student": (data("student"), "theta follows mu and tau", 9),
    "beta": (data("beta"), "chance follows capped and tau", 50),
    "walk": (data("walk"), "theta follows tau", 40),
    "correlated": (data("correlated"), "pair follows mu, tau and L", 10),
    "three correlated": (data("correlated", correlated=3), "pair follows mu, tau and L", 6),
    "brms, correlated": (data("brms_correlated", rows=450, spread=1.5, correlated=3), "z follows .*tau.* L", 17),
    "smooth": (data("smooth"), "theta follows tau", 50),
    "spline": (data("spline"), "theta follows tau", 14),
    "process": (data("process"), "theta follows tau", 45),
    "horseshoe": (data("horseshoe"), "theta follows tau and sigma", 10),
    "sparse": (data("sparse"), "theta follows tau and sigma", 8),
    "brms": (data("brms", rows=600, spread=2), "theta follows tau", 50),
}


def fit(api, given, **options):
    return api.run(program=program("hierarchies"), data=given, seed=1, options=options)


def pooled(api, job, name):
    return np.concatenate(api.stats(job)[name] if name.endswith("__") else api.draws(job, variables=name)[name])


@pytest.mark.parametrize("name", CASES)
def test_a_hierarchy_is_learned_and_named(api, name):
    given, learned, least = CASES[name]
    job = fit(api, given)
    found = api.summary(job)["diagnostics"]
    assert job["converged"] and 1000 * found["min_ess_bulk"] / found["gradients"] > least
    text = api.get(job["links"]["summary"], params={"format": "text"}).text
    assert re.search(f"Learned in warmup: {learned}", " ".join(text.split()))


def test_a_funnel_has_its_tails_and_its_own_log_density(api):
    job = fit(api, data("funnel"))
    v, theta = pooled(api, job, "free")[:, 0], pooled(api, job, "theta")
    assert job["converged"] and np.quantile(v, [0.025, 0.975]) == pytest.approx([-5.88, 5.88], abs=0.6)
    exact = stats.norm.logpdf(v, 0, 3) + stats.norm.logpdf(theta.T, 0, np.exp(v / 2)).sum(axis=0)
    assert np.ptp(pooled(api, job, "lp__") - exact) < 1e-8


def test_a_scale_may_be_any_power_and_an_element_of_its_own_block(api):
    job = api.run(**target(3, np.eye(4), 3))
    assert job["converged"] and stats.kstest(pooled(api, job, "x")[::4, 0], "norm").pvalue > 0.001


def test_a_scale_has_its_exact_posterior(api):
    given = data("bounded")
    group, grid = np.array(given["group"]) - 1, np.linspace(0.001, 0.999, 500)
    counts = np.bincount(group)
    means = np.bincount(group, given["y"]) / counts
    # The groups' means are normal about mu, which has an sd of 3 and is integrated out.
    weights = 1 / (grid[:, None] ** 2 + 4 / counts)
    precision = 1 / 9 + weights.sum(axis=1)
    logs = (
        np.log(weights).sum(axis=1) - np.log(precision) - weights @ means**2 + (weights @ means) ** 2 / precision
    ) / 2
    exact = np.cumsum(np.exp(logs - np.max(logs)))
    shares = np.interp(pooled(api, fit(api, given, iter_sampling=3000), "capped")[:, 0], grid, exact / exact[-1])
    assert [np.mean(shares < each) for each in (0.05, 0.5, 0.95)] == pytest.approx([0.05, 0.5, 0.95], abs=0.025)


def test_a_process_has_its_exact_posterior(api):
    given = data("process")
    u, y, group = (np.array(given[name]) for name in ("u", "y", "group"))
    kernel = (np.exp(-2 * np.subtract.outer(u, u) ** 2) + 0.01 * np.eye(len(u)))[np.ix_(group - 1, group - 1)]
    scales, axes = np.linalg.eigh(kernel)
    tau, sigma = np.linspace(0.002, 2, 400), np.linspace(0.7, 1.4, 40)
    spreads = np.sqrt(tau[:, None, None] ** 2 * scales + sigma[:, None] ** 2)
    logs = stats.norm.logpdf(axes.T @ y, 0, spreads).sum(axis=2) - tau[:, None] ** 2 / 2 - sigma**2 / 8
    exact = np.cumsum(np.exp(logs - logs.max()).sum(axis=1))
    shares = np.interp(pooled(api, fit(api, given), "tau")[:, 0], tau + 0.0025, exact / exact[-1])
    assert [np.mean(shares < each) for each in (0.05, 0.5, 0.95)] == pytest.approx([0.05, 0.5, 0.95], abs=0.025)


def test_nothing_is_learned_without_a_hierarchy_or_with_stans_metric(api):
    for job in (fit(api, data("flat")), fit(api, data("centred"), metric="diag_e", effort=1, iter_sampling=100)):
        assert api.summary(job)["diagnostics"].get("hierarchy") is None


def test_an_extension_equals_a_longer_run(api):
    given, fixed = data("nested"), {"thin": 1, "effort": 1}
    short, whole = (fit(api, given, iter_sampling=length, **fixed) for length in (100, 300))
    longer = api.run(program=program("hierarchies"), options={"extend": short["id"], "iter_sampling": 200})
    assert api.draws(longer) == api.draws(whole)


def test_a_warm_start_takes_the_hierarchy(api):
    warm = fit(api, data("funnel"), warm_start=fit(api, data("funnel"))["id"])
    assert warm["converged"] and not warm["options"]["adapt_engaged"]
    assert api.summary(warm)["diagnostics"]["hierarchy"] == [{"name": "theta", "locations": [], "scales": ["free"]}]


def test_a_warm_start_takes_joint_effects(api):
    given = data("horseshoe", spread=1)
    warm = fit(api, given, warm_start=fit(api, given)["id"])
    assert warm["converged"] and not warm["options"]["adapt_engaged"]


def test_a_hierarchy_of_another_model_is_refused(api):
    metric = {"scales": [1] * 31, "directions": [], "stretches": [], "hierarchy": [31, 0, 0, -2, 0, 0, 0, 0]}
    request = {"program": program("hierarchies"), "data": data("funnel"), "options": {"inv_metric": metric}}
    assert "`hierarchy`" in api.wait(api.create("jobs", request))["error"]["detail"]

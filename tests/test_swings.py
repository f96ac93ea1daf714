"""Swings: right where a posterior is nearly normal, and out of the way where it is not."""

import numpy as np
import pytest
from scipy import special

import calibration
from harness import codes, program, target

SHARES = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])


def logistic(x, y):
    data = {"N": len(y), "K": 1, "X": x[:, None].tolist(), "y": y.astype(int).tolist()}
    return {"program": program("logistic"), "data": data, "seed": 1}


def ordinary(rows=4000):
    rng = np.random.default_rng(1)
    x = rng.normal(2, 1, rows)
    return x, rng.random(rows) < special.expit(x - 2)


def slope_shares(api, job, x, y):
    """Return where the draws' quantiles of the slope are in the exact posterior, which is summed on a grid."""
    draws = {name: np.ravel(chains) for name, chains in api.draws(job).items()}
    a, b = (np.linspace(each.min() - each.std(), each.max() + each.std(), 120) for each in (draws["a"], draws["b"]))
    log_density = np.array([special.log_expit((2 * y - 1) * (a[:, None] + each * x)).sum(axis=1) for each in b])
    mass = special.softmax(log_density - (a**2 + b[:, None] ** 2) / 8).sum(axis=1)
    return np.interp(np.quantile(draws["b"], SHARES), b, mass.cumsum() - mass / 2)


def are_right(found, effective):
    return (np.abs(found - SHARES) < 4.5 * np.sqrt(SHARES * (1 - SHARES) / effective)).all()


def diagnostics(api, job):
    return api.summary(job)["diagnostics"]


def test_a_large_regression_takes_about_a_gradient_a_draw_and_is_right(api):
    job = api.run(**logistic(*ordinary()))
    found = diagnostics(api, job)
    assert job["converged"] and job["options"]["swings"] and found["swings"] == 4 * 941
    assert found["gradients"] < 7500 and min(found["min_ess_bulk"], found["min_ess_tail"]) > 2500
    assert are_right(slope_shares(api, job, *ordinary()), 3000)
    assert np.count_nonzero(api.stats(job)["treedepth__"]) == pytest.approx(4 * 55, abs=16)


def test_the_record_the_request_and_an_extension_all_give_the_same_draws(api):
    request = logistic(*ordinary())
    job = api.run(**request)
    assert api.draws(api.run(**request, options=job["options"])) == api.draws(job)
    assert api.draws(api.run(**api.read(job["links"]["request"]))) == api.draws(job)
    short = api.run(**request, options={"iter_sampling": 400})
    longer = api.run(program=request["program"], options={"extend": short["id"], "iter_sampling": 600})
    assert "started_again" not in codes(longer) and api.draws(longer) == api.draws(job)


@pytest.mark.parametrize(
    "options", [{"swings": False}, {"algorithm": "nuts"}, {"adapt_delta": 0.8}, {"max_treedepth": 10}, {"effort": 1}]
)
def test_whoever_asks_for_nuts_gets_it(api, options):
    assert "swings" not in diagnostics(api, api.run(**logistic(*ordinary()), options=options))


def test_small_data_gets_swings_only_on_request_and_stans_sampler_refuses_them(api):
    request = logistic(*ordinary(500))
    assert "swings" not in diagnostics(api, api.run(**request))
    assert diagnostics(api, api.run(**request, options={"swings": True}))["swings"] > 3000
    assert "options.swings" in api.refusal(request | {"options": {"swings": True, "metric": "diag_e"}})["detail"]


@pytest.mark.parametrize("kind", ["separated", "three events"])
def test_a_large_table_that_says_little_is_still_right(api, kind):
    x = np.random.default_rng(2).normal(size=4000)
    y = np.arange(4000) < 3 if kind == "three events" else x > 0
    job = api.run(**logistic(x, y))
    assert job["converged"] and are_right(slope_shares(api, job, x, y), 1500)


@pytest.mark.parametrize("request_", [target(2, np.eye(1), 1), target(7, np.eye(6), 2)], ids=["Cauchy", "funnel"])
def test_a_heavy_tail_and_a_funnel_are_left_to_nuts(api, request_):
    jobs = calibration.run_batch(api, calibration.with_large_data(request_), [{}] * 6)
    assert not any("swings" in diagnostics(api, job) for job in jobs)


def test_swings_with_divided_steps_reach_the_neck_of_a_mild_funnel(api):
    job = api.run(
        **target(7, np.eye(4), 1, seed=6), options={"swings": True, "iter_sampling": 50_000, "thin": 10, "effort": 1}
    )
    assert diagnostics(api, job)["swings"] > 40_000
    scales = np.concatenate(api.draws(job)["x"])[:, :1]
    assert are_right(np.mean(special.ndtr(scales) < SHARES, axis=0), 10_000)


def test_a_wall_that_warmup_missed_brings_back_nuts(api):
    request = target(6, np.eye(130), 2.4)
    first, second, *_ = diagnostics(api, api.run(**request, options={"effort": 2}))["tries"]
    assert "swings_unsuited" in first["warnings"] and second["changes"]["swings"] is False
    assert second["outcome"] == "not_converged" and second["gradients"] > 2 * first["gradients"]
    assert "swings_unsuited" in codes(api.run(**request, options={"swings": True, "effort": 1}))


def test_swings_are_calibrated(api):
    found = calibration.calibrate(api, calibration.few_events, 150, {"swings": True})
    assert found.least_p > 0.001 and found.swung > 75

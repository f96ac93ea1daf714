"""Optimisation, approximations, the log density and warm starts, on a Beta(13, 29) posterior."""

import numpy as np
import pytest
from scipy import special, stats

from harness import codes

BETA = {"model": "bernoulli", "data": {"n": 40, "x": [1] * 12 + [0] * 28}, "seed": 1}
SCHOOLS = {"model": "hierarchical_normal", "data": {"J": 2, "y": [1, 2], "sigma": [3, 4]}, "seed": 1}


@pytest.mark.parametrize("algorithm", ["lbfgs", "bfgs", "newton"])
@pytest.mark.parametrize(("jacobian", "mode"), [(False, 12 / 40), (True, 13 / 42)])
def test_optimize_finds_the_mode(api, algorithm, jacobian, mode):
    job = api.run(**BETA, method="optimize", options={"algorithm": algorithm, "jacobian": jacobian})
    assert api.summary(job)["estimates"]["theta"] == pytest.approx(mode, abs=1e-3)
    assert job["converged"] is True


def test_estimates_have_their_declared_shape(api):
    data = {"n": 2, "N": 2, "M": 2, "x": [[1, 0], [0, 1]], "y": [[2, 4], [6, 8]], "ridge": 1, "lambda": 0.5}
    found = api.summary(api.run(model="linear_regression", data=data, method="optimize", seed=1))["estimates"]
    np.testing.assert_allclose(found["A"], [[1, 2], [3, 4]], atol=1e-3)


@pytest.mark.parametrize("method", ["optimize", "laplace", "variational"])
def test_a_search_that_did_not_converge_says_so(api, method):
    job = api.run(**BETA, method=method, options={"iter": 1})
    assert job["converged"] is False and "optimizer_not_converged" in codes(job)


@pytest.mark.parametrize("method", ["laplace", "pathfinder", "variational"])
def test_approximate_draws_are_near_the_posterior_and_marked(api, method):
    job = api.run(**BETA, method=method, options={"draws": 700})
    theta, draws = api.rows(job)["theta"], np.array(api.draws(job)["theta"])
    assert draws.shape == (1, 700) and theta["mean"] == pytest.approx(draws.mean())
    assert [theta["mean"], theta["sd"]] == pytest.approx([13 / 42, stats.beta.std(13, 29)], abs=0.03)
    assert theta["r_hat"] is theta["ess_bulk"] is None
    assert job["converged"] is not True and api.summary(job)["diagnostics"]["approximate"]
    assert api.rows(api.run(method="generate", fit=job["id"]))["x_rep[1]"]["r_hat"] is None


def test_laplace_has_the_curvature_at_the_mode(api):
    logits = special.logit(api.draws(api.run(**BETA, method="laplace", options={"draws": 20_000}))["theta"])
    assert [logits.mean(), logits.var()] == pytest.approx([np.log(13 / 29), 1 / 13 + 1 / 29], rel=0.03)


@pytest.mark.parametrize(("jacobian", "a", "b"), [(True, 13, 29), (False, 12, 28)])
def test_log_prob_and_its_gradient_match_the_closed_form(api, jacobian, a, b):
    points = [0.25, 0.6]
    job = api.run(**BETA, method="log_prob", options={"params": [{"theta": p} for p in points], "jacobian": jacobian})
    for p, found in zip(points, api.summary(job)["log_prob"], strict=True):
        assert found["lp"] == pytest.approx(a * np.log(p) + b * np.log(1 - p))
        assert found["gradient"] == pytest.approx({"theta": a - (a + b) * p})


def test_log_prob_needs_a_valid_value_for_every_parameter(api):
    assert "lacks tau, z" in api.refusal(SCHOOLS | {"method": "log_prob", "options": {"params": {"mu": 0}}})["detail"]
    problem = api.failure(**BETA, method="log_prob", options={"params": {"theta": 2}})
    assert (problem["code"], "is 2" in problem["detail"]) == ("invalid_data", True)


@pytest.mark.parametrize("metric", ["diag_e", "dense_e", "unit_e"])
def test_a_warm_start_takes_the_last_draws_and_the_tuning(api, metric):
    first = api.run(**SCHOOLS, options={"metric": metric, "chains": 2})
    job = api.run(**SCHOOLS, options={"warm_start": first["id"], "chains": 3})
    options, steps = job["options"], api.summary(first)["diagnostics"]["step_sizes"]
    assert (options["metric"], options["iter_warmup"], options["adapt_engaged"]) == (metric, 100, False)
    assert api.summary(job)["diagnostics"]["step_sizes"] == pytest.approx([*steps, steps[0]])
    assert [init["z"] for init in options["inits"][:2]] == [chain[-1] for chain in api.draws(first)["z"]]
    assert options["inits"][2] != options["inits"][0]
    api.delete(first["links"]["self"])
    assert api.draws(api.run(**api.read(job["links"]["request"]))) == api.draws(job)


def test_pathfinder_gives_inits_and_the_sampler_still_adapts(api):
    start = api.run(**BETA, method="pathfinder")
    job = api.run(**BETA, options={"warm_start": start["id"]})
    assert {init["theta"] for init in job["options"]["inits"]} <= set(api.draws(start)["theta"][0])
    assert job["options"]["adapt_engaged"] and job["converged"]
    assert "parameter mu" in api.refusal(SCHOOLS | {"options": {"warm_start": start["id"]}})["detail"]


def test_an_optimiser_stopped_by_a_kink_returns_its_point_and_says_so(api):
    data = api.read("/v1/models/linear_regression")["example"] | {"lambda": 8}
    tight = dict.fromkeys(("tol_obj", "tol_rel_obj", "tol_grad", "tol_rel_grad", "tol_param"), 1e-300)
    job = api.run(model="linear_regression", data=data, method="optimize", seed=1, options=tight)
    assert job["converged"] is False and "no more progress" in job["warnings"][0]["message"]
    assert api.summary(job)["estimates"]["A"][0][0] > 1


def test_pathfinder_reports_a_poor_approximation(api):
    data = {"J": 200, "y": [0] * 200, "sigma": [10] * 200}
    request = {"model": "hierarchical_normal", "data": data, "method": "pathfinder", "options": {"inits": {"mu": 1}}}
    jobs = [api.run(**request, seed=seed) for seed in range(6)]
    poor = ["Pareto k" in api.logs(job) for job in jobs]
    assert any(poor)
    assert [job["converged"] is False and "high_pareto_k" in codes(job) for job in jobs] == poor


def test_laplace_on_a_flat_posterior_says_so(api):
    data = {"n": 1, "N": 2, "M": 1, "x": [[1, 0]], "y": [[1]], "lambda": 0}
    job = api.run(model="linear_regression", data=data, method="laplace", seed=1)
    assert job["converged"] is False and "degenerate_approximation" in codes(job)

"""Optimisation, approximations, the log density and warm starts, on a Beta(13, 29) posterior."""

import numpy as np
import pytest
from scipy import special, stats

from harness import codes, program

BETA = {"model": "bernoulli", "data": {"n": 40, "x": [1] * 12 + [0] * 28}, "seed": 1}
SCHOOLS = {"model": "hierarchical_normal", "data": {"J": 2, "y": [1, 2], "sigma": [3, 4]}, "seed": 1}
FIXED_NOISE = {"noise_sd": 1, "fit_intercept": 0}


def terrain(kind, free=0, positive=0, shares=0, unit=1, **more):
    data = {"kind": kind, "free": free, "positive": positive, "shares": shares, "unit": unit}
    return {"program": program("terrain"), "data": data, "method": "optimize", "seed": 1} | more


@pytest.mark.parametrize("algorithm", ["lbfgs", "bfgs", "newton"])
@pytest.mark.parametrize(("jacobian", "mode"), [(False, 12 / 40), (True, 13 / 42)])
def test_optimize_finds_the_mode(api, algorithm, jacobian, mode):
    job = api.run(**BETA, method="optimize", options={"algorithm": algorithm, "jacobian": jacobian})
    assert api.summary(job)["estimates"]["theta"] == pytest.approx(mode, abs=1e-3)
    assert job["converged"] is True


def test_estimates_have_their_declared_shape(api):
    data = {"n": 2, "N": 2, "M": 2, "x": [[1, 0], [0, 1]], "y": [[2, 4], [6, 8]], "ridge": 1, "lambda": 0.5}
    data |= FIXED_NOISE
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
    assert "lacks tau" in api.refusal(SCHOOLS | {"method": "log_prob", "options": {"params": {"mu": 0}}})["detail"]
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
    data = api.read("/v1/models/linear_regression")["example"] | {"lambda": 8} | FIXED_NOISE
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
    data = {"n": 1, "N": 2, "M": 1, "x": [[1, 0]], "y": [[1]], "lambda": 0} | FIXED_NOISE
    job = api.run(model="linear_regression", data=data, method="laplace", seed=1)
    assert job["converged"] is False and "not_a_mode" in codes(job)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
@pytest.mark.parametrize(("free", "squared"), [(1, 9 - 1 / 50), (2, 9 - 1 / 25), (3000, 9 - 1 / 25)])
def test_a_minimum_or_a_saddle_is_left_for_the_mode(api, free, squared, unit):
    job = api.run(**terrain(1, free, unit=unit, options={"inits": 0}))
    x = api.summary(job)["estimates"]["x"]
    assert job["converged"] is True, job["warnings"]
    assert np.abs([x[0], x[-1]]) == pytest.approx(squared**0.5, abs=0.01)


def test_laplace_leaves_a_minimum_too(api):
    found = api.rows(api.run(**terrain(1, 1, method="laplace", options={"inits": 0})))["x[1]"]
    assert [abs(found["mean"]), found["sd"]] == pytest.approx([3, 1 / 6], abs=0.02)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e6])
@pytest.mark.parametrize(("kind", "free"), [(2, 2), (3, 2), (2, 3000), (3, 500), (7, 2)])
def test_a_ridge_is_not_a_mode_and_its_parameters_are_named(api, kind, free, unit):
    job = api.run(**terrain(kind, free, unit=unit))
    assert job["converged"] is False and f"flat along raw[1], raw[{free}], so" in job["warnings"][0]["message"]


@pytest.mark.parametrize(
    ("request_", "said"), [(terrain(8, positive=1), "rising along s[1]"), (terrain(0, 1), "flat along raw[1]")]
)
def test_a_density_without_a_top_has_no_mode(api, request_, said):
    job = api.run(**request_)
    assert (job["converged"], codes(job)) == (False, {"not_a_mode"}) and said in job["warnings"][0]["message"]


@pytest.mark.parametrize(
    ("request_", "name", "mode"),
    [
        *[(terrain(4, 2, unit=unit), "x", [1.5, 1.5]) for unit in (1e-6, 1, 1e9)],
        (terrain(5, 2), "x", [0, 2]),
        (terrain(5, 8), "x", np.maximum(np.linspace(0, 3, 8) - 1, 0)),
        (terrain(5, 300), "x", np.maximum(np.linspace(0, 3, 300) - 1, 0)),
        (terrain(6, positive=2), "s", [0, 0]),
        (terrain(6, shares=1), "p", [[0, 0, 0.75, 0.25]]),
    ],
)
def test_an_awkward_mode_is_still_a_mode(api, request_, name, mode):
    job = api.run(**request_)
    assert job["converged"] is True, job["warnings"]
    np.testing.assert_allclose(api.summary(job)["estimates"][name], mode, atol=0.05)


def test_laplace_says_that_a_kink_has_no_curvature(api):
    assert "kink" in api.run(**terrain(5, 2, method="laplace"))["warnings"][1]["message"]


def test_tolerances_are_obeyed_or_refused(api):
    loose = api.run(**terrain(1, 2, options={"tol_grad": 1e6}))
    assert loose["converged"] is False and "Tighten" in loose["warnings"][0]["message"]
    newton = BETA | {"method": "optimize", "options": {"algorithm": "newton"}}
    assert "tol_obj" in api.refusal(newton | {"options": {"algorithm": "newton", "tol_obj": 1}})["detail"]
    api.run(**api.read(api.run(**newton)["links"]["request"]))


def test_pathfinder_tries_every_path_and_counts_those_that_fail(api):
    job = api.run(**terrain(9, 1, method="pathfinder", options={"num_paths": 12}))
    logs = api.logs(job)
    assert all(f"Path [{path}]" in logs for path in range(1, 13))
    assert job["converged"] is False and "pathfinder_paths_failed" in codes(job)
    assert f"Only {12 - logs.count('Pathfinder iteration: ')} of the 12" in job["warnings"][1]["message"]


def test_variational_passes_on_its_doubts_about_the_optimum(api):
    jobs = [
        api.run(**terrain(1, 2, method="variational", seed=seed, options={"tol_rel_obj": 0.2, "elbo_samples": 2}))
        for seed in range(8)
    ]
    doubted = ["good optimum" in api.logs(job) for job in jobs]
    assert any(doubted) and ["good optimum" in str(job["warnings"]) for job in jobs] == doubted


def test_an_improper_posterior_is_named(api):
    detail = api.failure(**terrain(0, 1, method="sample", options={"inits": 0}))["detail"]
    assert "improper" in detail and "proper prior" in detail


def test_log_prob_needs_no_value_for_a_shipped_models_empty_parameters(api):
    data = {"n": 1, "N": 1, "M": 1, "x": [[1]], "y": [[1]], "lambda": 0} | FIXED_NOISE
    options = {"params": [{"A": [[1]]}, {"A": [[3]]}]}
    top, side = api.summary(api.run(model="linear_regression", data=data, method="log_prob", options=options))[
        "log_prob"
    ]
    assert top["lp"] - side["lp"] == pytest.approx(2)


def test_a_program_without_outputs_is_refused(api):
    for source in (" ", "// model", "parameters {} model {}", "data { int n; } model { print(n); }"):
        assert {api.refusal({"program": source}, kind)["code"] for kind in ("jobs", "models")} == {"invalid_program"}
    assert "size 0" in api.failure(**terrain(0, method="sample"))["detail"]


def test_a_warm_start_adapts_to_adapt_delta(api):
    cold = {"warm_start": api.run(**BETA)["id"]}
    assert np.mean(api.stats(api.run(**BETA, options=cold | {"adapt_delta": 0.99}))["accept_stat__"]) > 0.97
    assert "no effect" in api.refusal(BETA | {"options": cold | {"adapt_delta": 0.9, "adapt_engaged": False}})["detail"]
    assert "only inits" in api.refusal(BETA | {"options": cold | {"metric": "unit_e", "inits": 1}})["detail"]
    assert api.run(**BETA, options=cold | {"algorithm": "fixed_param"})["options"]["step_size"] is None


def test_a_warm_start_from_static_hmc_takes_its_draws(api):
    cold = api.run(**BETA, options={"algorithm": "hmc", "step_size": 0.1, "num_steps": 10})
    warm = api.run(**BETA, options={"warm_start": cold["id"]})
    assert [init["theta"] for init in warm["options"]["inits"]] == [chain[-1] for chain in api.draws(cold)["theta"]]


def test_parameters_without_elements_can_be_given_values(api):
    odd = {"program": program("odd"), "data": {"K": 0}, "seed": 1}
    inits = api.run(**odd, options={"warm_start": api.run(**odd)["id"]})["options"]["inits"][0]
    api.run(**odd, method="laplace", options={"inits": inits})
    api.run(**odd, method="log_prob", options={"params": inits})
    assert "no_rows" in api.failure(**odd | {"data": {"K": 1}}, options={"inits": {"no_rows": []}})["detail"]


@pytest.mark.parametrize("method", ["sample", "laplace", "pathfinder", "variational"])
def test_too_many_draws_are_refused_at_once(api, method):
    request = BETA | {"method": method, "options": {"iter_sampling" if method == "sample" else "draws": 10**9}}
    for problem in (api.refusal(request), api.refusal(request | {"items": [{}]}, "batches")):
        assert problem["code"] == "too_large" and "STANSERVE_MAX_OUTPUT" in problem["detail"]


def test_too_many_columns_end_a_job_during_warmup(api):
    options = {"iter_warmup": 10**9, "iter_sampling": 10**5}
    problem = api.failure(**terrain(1, 3000, method="sample", options=options, timeout=60))
    assert problem["code"] == "output_limit" and "400,000 draws of 6,007" in problem["detail"]

"""The default sampler: right against closed forms, frugal, and honest about when it has failed."""

import numpy as np
import pytest
from scipy import stats

import calibration
from harness import codes, eventually, program, target


def correlated(size, seed=1):
    """A Cholesky factor with scales from 1e-4 to 1e4, and two strong common factors."""
    factors = np.random.default_rng(seed).normal(size=(size, 2))
    return np.geomspace(1e-4, 1e4, size)[:, None] * np.linalg.cholesky(1e-4 * np.eye(size) + factors @ factors.T)


def whitened(api, job, root):
    return np.linalg.solve(root, np.concatenate(api.draws(job)["x"]).T)


def diagnostics(api, job):
    return api.summary(job)["diagnostics"]


@pytest.mark.parametrize(("size", "metric"), [(1, "auto"), (3, "auto"), (12, "auto"), (40, "auto"), (12, "low_rank")])
def test_a_badly_scaled_and_correlated_normal_is_right_and_cheap(api, size, metric):
    root = correlated(size)
    job = api.run(**target(1, root), options={"metric": metric, "effort": 1})
    found, z = diagnostics(api, job), whitened(api, job, root)
    assert np.abs(z.mean(axis=1)).max() < 0.1 and np.abs(np.cov(z) - np.eye(size)).max() < 0.16
    assert np.mean(np.abs(z) > 1.96) == pytest.approx(0.05, abs=0.015)
    assert found["gradients"] < 60 * found["min_ess_bulk"]
    assert all(np.ptp(chain) == 0 for chain in api.stats(job)["stepsize__"])


def test_directions_are_stretched_only_where_that_pays(api):
    assert diagnostics(api, api.run(**target(1, np.diag([1e-3, 1, 1e3]))))["metric_ranks"] == [0] * 4
    assert min(diagnostics(api, api.run(**target(1, correlated(3))))["metric_ranks"]) > 0


@pytest.mark.parametrize(
    ("request_", "exact"), [(target(2, np.eye(2), 3), stats.t(3)), (target(3, np.eye(2), 1.5), stats.norm)]
)
def test_steps_that_are_divided_leave_the_tails_right(api, request_, exact):
    """So low an adapt_delta makes many steps too long, and the run is long enough to show a small bias."""
    job = api.run(**request_, options={"adapt_delta": 0.6, "iter_sampling": 200_000, "thin": 20, "effort": 1})
    sample_stats, shares = api.stats(job), np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
    assert np.mean(np.array(sample_stats["n_leapfrog__"]) > 2 ** (np.array(sample_stats["treedepth__"]) + 1)) > 0.02
    assert 0 < diagnostics(api, job)["irreversible_steps"] < 4 * 200_000
    found = np.mean(np.concatenate(api.draws(job)["x"])[:, :1] < exact.ppf(shares), axis=0)
    assert (np.abs(found - shares) < 5 * np.sqrt(shares * (1 - shares) / 30_000)).all(), found


def test_the_record_shows_the_warmup_and_either_it_or_the_request_gives_the_same_draws(api):
    request = target(1, correlated(12))
    job = api.run(**request, options={"save_warmup": True})
    assert len(api.draws(job, warmup=True)["x"][0]) == job["options"]["iter_warmup"] + 1000
    assert api.draws(api.run(**request, options=job["options"])) == api.draws(job)
    assert api.draws(api.run(**api.read(job["links"]["request"]))) == api.draws(job)


def test_thinning_changes_none_of_the_draws_that_remain(api):
    whole, thinned = (api.run(**target(1, np.eye(2)), options={"iter_sampling": 300, "thin": thin}) for thin in (1, 3))
    assert [chain[::3] for chain in api.draws(whole)["noisy"]] == api.draws(thinned)["noisy"]
    noise = np.ravel(api.draws(whole)["noisy"]) - np.array(api.draws(whole)["x"])[..., 0].ravel()
    assert stats.kstest(noise, "norm").pvalue > 0.001 and abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.1


def test_a_warm_start_keeps_the_low_rank_metric(api):
    request = target(1, correlated(12))
    first = api.run(**request)
    job = api.run(**request | {"seed": 2}, options={"warm_start": first["id"]})
    assert (job["options"]["metric"], job["converged"]) == ("low_rank", True)
    assert diagnostics(api, job)["step_sizes"] == diagnostics(api, first)["step_sizes"]
    assert api.draws(api.run(**api.read(job["links"]["request"]))) == api.draws(job)
    assert api.run(**request, options={"warm_start": first["id"], "adapt_delta": 0.9})["options"]["metric"] == "auto"
    assert (
        "wrong size"
        in api.failure(**target(1, np.eye(2)), options=api.read(job["links"]["request"])["options"] | {"inits": 1})[
            "detail"
        ]
    )


def test_a_stranded_chain_starts_again_and_is_reported(api):
    jobs = [api.run(**target(5, [[1]], seed=seed)) for seed in range(6)]
    assert all(job["converged"] and abs(api.rows(job)["x[1]"]["mean"]) < 0.002 for job in jobs)
    assert any("chain_restarted" in codes(job) for job in jobs)


@pytest.mark.parametrize("narrowing", [1, 1e6])
def test_a_second_mode_of_real_mass_fails_however_low_it_is(api, narrowing):
    inits = [{"x": [centre] * 6} for centre in (-20, 20, -20, 20)]
    job = api.run(**target(4, np.eye(6), narrowing), options={"inits": inits})
    assert job["converged"] is False and "chain_restarted" not in codes(job)
    assert "separate modes" in str(job["warnings"]) and len(diagnostics(api, job)["tries"]) == 1


def test_default_starts_lie_apart_so_that_two_modes_are_seen(api):
    jobs = calibration.run_batch(api, calibration.HARD["two modes"][0], [{}] * 40)
    assert [(job["status"], job["converged"]) for job in jobs] == [("succeeded", False)] * 40


def test_a_chain_starts_elsewhere_if_the_opposite_start_is_not_allowed(api):
    """Nearly every start that the wall allows has its opposite beyond the wall, where a chain could never move."""
    for seed in range(4):
        job = api.run(**target(6, 0.1 * np.eye(1), seed=seed), options={"effort": 1, "save_warmup": True})
        assert np.max(api.draws(job, warmup=True)["x"]) <= 0.15 and "chain_restarted" not in codes(job)
        assert all(np.std(chain) > 0.05 for chain in api.draws(job)["x"])


def test_an_unlearned_funnel_is_tried_again_within_the_effort_and_never_passes(api):
    for seed in (0, 1, 3):  # With 2, the chains stick so far apart that they are taken for modes, which ends the tries.
        job = api.run(**target(7, np.eye(5), 4, seed=seed), options={"thin": 1})
        found = diagnostics(api, job)
        first, second, *_ = found["tries"]
        assert (first["changes"], second["changes"]) == ({}, {"adapt_delta": 0.95}) and "diverged" in second["reason"]
        assert sum(each["gradients"] for each in found["tries"]) == found["gradients"] <= 6 * first["gradients"]
        assert job["converged"] is False and "Divergences gather where x[1] is below" in job["warnings"][0]["message"]


def test_a_mode_that_an_earlier_try_saw_fails_a_later_one_and_its_extensions(api):
    """With this seed, the first try's chains are in both modes, and the second's all mix well in one."""
    model = {"program": program("two_modes")}
    job = api.run(**model, data={"centre": 4}, seed=1844961087)
    first, second = diagnostics(api, job)["tries"]
    assert first["max_r_hat"] > 1.5 and second["max_r_hat"] < 1.01
    for _ in range(3):
        (place,) = diagnostics(api, job)["unreached"]
        assert job["converged"] is False and "unreached_region" in codes(job)
        assert (place["name"], place["side"]) == ("x", "above") and 3 < place["value"] < 6
        job = api.run(**model, options={"extend": job["id"], "iter_sampling": 10})


def test_a_later_try_changes_nothing_that_was_set(api):
    options = {"adapt_delta": 0.7, "iter_sampling": 500}
    job = api.run(**target(7, np.eye(5), 4), options=options)
    assert job["options"].items() >= options.items() and len(diagnostics(api, job)["tries"]) == 1


@pytest.mark.parametrize("metric", ["auto", "diag_e"])
def test_a_longer_try_returns_as_many_draws_and_equals_a_thinned_run(api, metric):
    request, options = (
        target(1, np.linalg.cholesky(np.eye(30) + 0.5)),
        {"metric": metric, "max_treedepth": 1, "save_warmup": True},
    )
    job = api.run(**request, options=options | {"effort": 100})
    found = diagnostics(api, job)
    assert job["converged"] and "thin" in found["tries"][-1]["changes"] and found["draws_per_chain"] == 1000
    assert job["progress"]["try"] == len(found["tries"]) and "longer" in job["progress"]["reason"]
    assert api.draws(api.run(**request, options=job["options"]), warmup=True) == api.draws(job, warmup=True)


def test_a_deadline_in_a_later_try_returns_the_last_complete_one(service, api):
    request = target(7, np.eye(5), 4, options={"thin": 1, "iter_warmup": 40_000})
    first = api.run(**request | {"options": request["options"] | {"effort": 1}})
    seconds = sum(chain["warmup"] + chain["sampling"] for chain in diagnostics(api, first)["timings"])
    job = api.submit(**request, timeout=3 + 1.5 * seconds)  # Ample for the first try, however busy the machine is.
    eventually(lambda: api.now(job)["progress"]["try"] == 2)
    with service.paused(*service.processes("chain")):
        job = api.wait(job)
    assert [each["outcome"] for each in diagnostics(api, job)["tries"]] == ["not_converged", "out_of_time"]
    assert api.draws(job) == api.draws(first) and job["options"]["adapt_delta"] == 0.8


@pytest.mark.parametrize("wanted", [400, 10_000])
def test_sampling_stops_soon_after_the_target(api, wanted):
    job = api.run(**target(1, correlated(3)), options={"target_ess": wanted})
    found = diagnostics(api, job)
    assert job["converged"] and wanted <= min(found["min_ess_bulk"], found["min_ess_tail"]) < 3 * wanted
    assert job["options"]["iter_sampling"] == found["draws_per_chain"]
    assert api.draws(api.run(**api.read(job["links"]["request"]))) == api.draws(job)


def test_a_target_that_is_not_reached_fails_the_verdict(api):
    job = api.run(**target(1, np.eye(2)), options={"target_ess": 50_000, "iter_sampling": 700})
    assert diagnostics(api, job)["draws_per_chain"] == 700 and "below 50000" in job["warnings"][0]["message"]


@pytest.mark.parametrize("simulate", calibration.MODELS)
def test_a_short_calibration_has_uniform_ranks(api, simulate):
    assert calibration.calibrate(api, simulate, 60, {"target_ess": 400}).least_p > 0.001

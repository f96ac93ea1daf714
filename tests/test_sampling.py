"""The sampler's options, and the verdict on its draws."""

import json

import numpy as np
import pytest

from harness import COIN, ENDLESS, SHORT, codes, eventually, program

NO_ROWS = {"n": 0, "N": 1, "M": 1, "x": [], "y": []}
PRIOR = {"model": "linear_regression", "data": NO_ROWS | {"ridge": 1, "lambda": 0.5, "noise_sd": 1}}
SCHOOLS = {"model": "hierarchical_normal", "data": {"J": 2, "y": [1, 2], "sigma": [3, 4]}}


def test_the_record_reproduces_the_draws_however_the_chains_are_scheduled(api):
    x = np.random.default_rng(1).normal(size=203).tolist()
    first = api.wait(api.submit(model="gaussian_mixture", data={"n": 203, "x": x}, options={"iter_sampling": 100}))
    request = api.read(first["links"]["request"])
    others = [api.submit(**request) for _ in range(4)]
    assert all(api.draws(api.wait(other)) == api.draws(first) for other in others)
    assert len({tuple(chain) for chain in api.draws(first)["mu"]}) == 4
    assert api.wait(api.submit(**COIN))["seed"] != first["seed"]


@pytest.mark.parametrize(("step_size", "steps"), [(0.1, 3), (0.7, 3), (0.35, 6)])
def test_static_hmc_takes_exactly_the_steps_asked_for(api, step_size, steps):
    """On a standard normal, each leapfrog step turns the state by a known angle."""
    options = {"algorithm": "hmc", "step_size": step_size, "num_steps": steps, "iter_warmup": 0, "chains": 1}
    start = {"inits": {"A": [[1e6]]}, "iter_sampling": 1}
    job = api.run(**PRIOR, seed=1, options=options | start)
    angle = 2 * np.arcsin(step_size / 2)
    assert api.draws(job)["A"][0][0][0][0] == pytest.approx(1e6 * np.cos(steps * angle), abs=10)
    assert api.summary(job)["diagnostics"]["divergences"] == 0


def test_adaptation_keeps_static_hmcs_time_and_changes_its_step(api):
    stats = api.stats(api.run(**COIN, seed=1, options={"algorithm": "hmc", "step_size": 0.25, "num_steps": 8}))
    assert stats["int_time__"][0][0] == 2
    assert stats["stepsize__"][0][0] != 0.25


def test_fixed_param_keeps_each_chains_own_init(api):
    options = {"algorithm": "fixed_param", "chains": 2, "iter_sampling": 5, "inits": [{"theta": 0.25}, {"theta": 0.5}]}
    job = api.run(**COIN, options=options)
    assert api.draws(job)["theta"] == [[0.25] * 5, [0.5] * 5]
    assert job["converged"] is False and "stuck" in codes(job)


def test_saved_warmup_comes_first_and_stays_out_of_the_summary(api):
    options = {"chains": 2, "iter_warmup": 25, "iter_sampling": 10, "thin": 3}
    job = api.run(**COIN, seed=1, options=options | {"save_warmup": True})
    everything = np.array(api.draws(job, warmup=True)["theta"])
    assert everything.shape == (2, 9 + 4)
    assert (
        everything[:, 9:].tolist()
        == api.draws(job)["theta"]
        == api.draws(api.run(**COIN, seed=1, options=options))["theta"]
    )
    assert api.rows(job)["theta"]["mean"] == pytest.approx(everything[:, 9:].mean())


@pytest.mark.parametrize(
    ("given", "metric"),
    [
        ({"inv_metric": [1e-12] * 4}, "diag_e"),
        ({"inv_metric": (1e-12 * np.eye(4)).tolist()}, "dense_e"),
        ({"inv_metric": [[1e-12] * 4] * 2, "metric": "diag"}, "diag_e"),
        ({"inv_metric": [{"inv_metric": [1e-12] * 4}] * 2}, "diag_e"),
    ],
)
def test_a_given_metric_and_step_size_are_used(api, given, metric):
    options = SHORT | given | {"adapt_engaged": False, "step_size": [0.5, 0.25], "max_treedepth": 2, "inits": 0}
    job = api.run(**SCHOOLS, options=options)
    assert job["options"]["metric"] == metric
    assert np.ptp(api.draws(job)["mu"]) < 1e-3
    found = api.summary(job)["diagnostics"]
    assert found["step_sizes"] == [0.5, 0.25]
    assert found["max_treedepth_hits"] == 100 and "max_treedepth" in codes(job)


def test_a_higher_adapt_delta_gives_smaller_steps(api):
    jobs = [api.run(**SCHOOLS, seed=1, options={"adapt_delta": delta, "metric": "dense_e"}) for delta in (0.6, 0.99)]
    bold, careful = (api.summary(job)["diagnostics"]["step_sizes"] for job in jobs)
    assert max(careful) < min(bold)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"adapt_detla": 0.9}, "Did you mean adapt_delta?"),
        ({"parallel_chains": 2}, "Leave it out"),
        ({"seed": 2}, "beside `options`"),
        ({"adapt_delta": 1}, "options.adapt_delta"),
        ({"chains": 65}, "limit is 64"),
        ({"chains": True}, "options.chains"),
        ({"iter_warmup": 0, "adapt_engaged": True}, "needs warmup"),
        ({"algorithm": "hmc", "step_size": 0.1}, "num_steps"),
        ({"num_steps": 3}, '"hmc"'),
        ({"adapt_delta": 0.9, "adapt_engaged": False}, "options.adapt_delta would have no effect"),
        ({"adapt_delta": 0.9, "iter_warmup": 0}, "options.adapt_delta would have no effect"),
        ({"algorithm": "hmc", "step_size": 1, "num_steps": 1, "max_treedepth": 3}, "options.max_treedepth would"),
        ({"algorithm": "fixed_param", "step_size": 1, "iter_warmup": 5}, "options.step_size, options.iter_warmup"),
        ({"step_size": [0.1]}, "1 entries for 4 chains"),
        ({"inits": [{"theta": 0.5}]}, "1 entries for 4 chains"),
        ({"inits": {"thteta": 0.5}}, "Did you mean theta?"),
        ({"inits": {"theta": None}}, "theta is null"),
        ({"inits": "inits.json"}, "options.inits"),
        ({"metric": "low_rank", "adapt_engaged": False}, "needs NUTS"),
        ({"metric": "low_rank", "inv_metric": [1]}, "needs NUTS"),
        ({"inv_metric": {"scales": [1], "directions": [[2]], "stretches": [1]}}, "orthonormal"),
        ({"algorithm": "fixed_param", "target_ess": 100}, "options.target_ess would"),
        ({"effort": 0.5}, "options.effort"),
        ({"inv_metric": [0]}, "positive"),
        ({"inv_metric": [[1, 2], [2, 1]]}, "positive definite"),
        ({"inv_metric": [1], "metric": "unit_e"}, "diag_e"),
        ({"inv_metric": [[1], []]}, "square matrix"),
    ],
)
def test_a_bad_option_is_refused(api, options, said):
    assert said in api.refusal(COIN | {"options": options})["detail"]


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ({"inits": {"tau": -1}}, "initialization_failed", "is -1, but must be"),
        ({"inits": {"z": [1, 2, 3]}}, "invalid_data", "z has size 3, but the model declares size 2"),
        ({"inv_metric": [1, 1]}, "invalid_data", "the model has 4 unconstrained"),
        ({"inv_metric": [[1, 0], [0, 1]]}, "invalid_data", "inv_metric has the wrong size"),
    ],
)
def test_a_start_that_does_not_fit_the_model_is_explained(api, options, code, said):
    problem = api.failure(**SCHOOLS, options=options)
    assert (problem["code"], said in problem["detail"]) == (code, True), problem


@pytest.mark.parametrize(
    "options",
    [{"algorithm": "fixed_param", "save_warmup": True}, {"iter_warmup": 0}, {"algorithm": "hmc", "num_steps": 2}],
)
def test_resolved_options_can_be_sent_again(api, options):
    job = api.run(**COIN, options=options | ({"step_size": 0.5} if "num_steps" in options else {}))
    assert api.run(**api.read(job["links"]["request"]))["options"] == job["options"]


def test_a_program_without_parameters_refuses_a_samplers_options(api):
    request = {"program": "generated quantities { int k = 1; }"}
    for options in ({"adapt_delta": 0.9}, {"algorithm": "nuts"}, {"iter_warmup": 5, "save_warmup": True}):
        assert "without parameters" in api.refusal(request | {"options": options})["detail"]


def test_divergences_spoil_the_verdict_and_come_with_advice(api):
    job = api.run(**SCHOOLS, seed=1, options={"adapt_delta": 0.2, "metric": "diag_e"})
    found = api.summary(job)["diagnostics"]
    assert found["divergences"] == np.sum(api.stats(job)["divergent__"]) > 0
    assert found["converged"] is False
    assert "Raise adapt_delta" in json.dumps(job["warnings"])


def test_rejections_during_warmup_are_not_warnings(api):
    job = api.run(**COIN, seed=1, options={"step_size": 1e4, "inits": 30})
    assert job["converged"] and job["warnings"] == []


def test_choosing_variables_cannot_hide_a_bad_fit(api):
    options = {"chains": 2, "inits": [{"q": -1}, {"q": 1}]}
    job = api.run(program=program("moody"), data={"mood": 11}, seed=1, variables=["fresh"], options=options)
    assert list(api.draws(job)) == ["fresh"] and list(api.rows(job)) == ["fresh", "lp__"]
    assert job["converged"] is False
    assert {"high_r_hat", "low_ess"} <= codes(job)
    assert "Did you mean theta?" in api.refusal(COIN | {"variables": ["teta"]})["detail"]


def test_progress_and_logs_are_live_and_chains_stay_within_the_slots(service, api):
    job = api.submit(**ENDLESS)
    eventually(lambda: sum(chain["iteration"] > 0 for chain in api.now(job)["progress"]["chains"]) == 4)
    running = api.now(job)
    assert (running["status"], running["phase"]) == ("running", "sampling")
    assert [chain["phase"] for chain in running["progress"]["chains"]] == ["warmup"] * 4
    assert len(service.processes("chain")) == 2
    eventually(lambda: "=== chain 2 ===" in api.logs(job))
    assert api.get(job["links"]["self"], headers={"Prefer": "wait=0.1"}).json()["status"] == "running"
    assert api.get(job["links"]["summary"]).json()["code"] == "not_ready"
    api.cancel(job)


def test_waiting_on_creation_returns_the_finished_job(api):
    reply = api.send_json("/v1/jobs", COIN, Prefer="respond-async, wait=60")
    assert (reply.status_code, reply.json()["status"]) == (201, "succeeded")
    assert reply.headers["location"] == reply.json()["links"]["self"]


def test_jobs_are_listed_newest_first_by_page_and_filter(api):
    labelled = [{"study": "list=ing", "parity": index % 2} for index in range(5)]
    jobs = [api.run(**COIN, options=SHORT, labels=labels)["id"] for labels in labelled]
    api.failure(model="bernoulli", data={"n": 1, "x": []}, labels=labelled[0])

    def listed(**query):
        found, query = [], {"label": "study=list=ing", "limit": 2} | query
        while True:
            page = api.read("/v1/jobs", **query)
            found += [job["id"] for job in page["jobs"]]
            if page["next"] is None:
                return found
            query["cursor"] = page["next"]

    assert listed(status="succeeded") == jobs[::-1]
    assert (len(listed(model="bernoulli")), len(listed(model="normal"))) == (6, 0)
    assert listed(label=["study=list=ing", "parity:1"]) == [jobs[3], jobs[1]]
    assert "Did you mean status?" in api.get("/v1/jobs?staus=failed").json()["detail"]

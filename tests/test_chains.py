"""What owning each chain's loop gives users: exact counts, extending, and threads."""

import numpy as np
import pytest

from harness import COIN, Service, codes, eventually, program, target

FUNNEL = target(7, np.eye(4), 3)
NORMAL = target(1, [[1, 0], [5, 0.3]])
STANS = {"metric": "diag_e", "adapt_delta": 0.8, "iter_warmup": 200}


@pytest.mark.parametrize("options", [{}, {"metric": "auto"}, {"algorithm": "hmc", "step_size": 0.5, "num_steps": 8}])
def test_every_transition_counts_however_the_draws_are_thinned(api, options):
    # Stan's samplers share a random stream with generated quantities, so this program has none.
    request = {"model": "hierarchical_normal", "data": {"J": 2, "y": [1, 2], "sigma": [3, 4]}, "seed": 7}
    options = STANS | options | {"iter_sampling": 1000, "effort": 1, "adapt_delta": 0.02}
    options |= {} if "num_steps" in options else {"max_treedepth": 3}
    whole, thinned = (api.run(**request, options=options | {"thin": thin}) for thin in (1, 50))
    found, stats = api.summary(thinned)["diagnostics"], api.stats(whole)
    assert found["divergences"] == np.sum(stats["divergent__"]) > 0
    assert found["max_treedepth_hits"] == (
        np.sum(np.equal(stats["treedepth__"], 3)) if "treedepth__" in stats else None
    )
    energy = np.array(stats["energy__"])
    assert found["ebfmi"] == pytest.approx(np.square(np.diff(energy)).sum(axis=1) / energy.var(axis=1) / 1000)


@pytest.mark.parametrize(("metric", "an_iteration"), [("diag_e", 1), ("auto", 0)])
def test_gradients_are_counted_and_known_ones_are_not_computed_again(api, metric, an_iteration):
    job = api.run(**NORMAL, options={"metric": metric, "iter_warmup": 200, "iter_sampling": 300, "save_warmup": True})
    least = np.sum(api.stats(job, warmup=True)["n_leapfrog__"]) + an_iteration * 4 * 500
    assert least < api.summary(job)["diagnostics"]["gradients"] < least + 200


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ({}, None),
        ({"thin": 3, "save_warmup": True}, ["x"]),
        (STANS | {"metric": "dense_e"}, None),
        ({"algorithm": "hmc", "step_size": 0.1, "num_steps": 8}, None),
    ],
)
def test_an_extended_fit_equals_a_longer_one_and_outlives_the_first(api, options, variables):
    short = api.run(**NORMAL, variables=variables, options=options | {"iter_sampling": 200})
    once = api.run(**NORMAL, options={"extend": short["id"], "iter_sampling": 100})
    twice = api.run(program=NORMAL["program"], options={"extend": once["id"], "iter_sampling": 200})
    longer = api.run(**NORMAL, variables=variables, options=options | {"iter_sampling": 500})
    for job in (short, once):
        api.delete(job["links"]["self"])
    assert "started_again" not in codes(twice) and "(warmup)" not in api.logs(twice)
    assert api.read(twice["links"]["draws"], warmup=True) == api.read(longer["links"]["draws"], warmup=True)
    assert api.rows(twice) == api.rows(longer)
    assert api.draws(api.run(**api.read(twice["links"]["request"]))) == api.draws(longer)


def test_a_fit_without_its_draws_is_extended_by_running_it_again(api):
    short = api.run(**NORMAL, keep_draws=False, options={"iter_sampling": 200})
    extended = api.run(**NORMAL, options={"extend": short["id"], "iter_sampling": 300})
    assert "started_again" in codes(extended)
    assert api.draws(extended) == api.draws(api.run(**NORMAL, options={"iter_sampling": 500}))


def test_a_fit_can_be_extended_to_a_target(api):
    job = api.run(**NORMAL, options={"extend": api.run(**NORMAL)["id"], "target_ess": 4000})
    found = api.summary(job)["diagnostics"]
    assert 4000 <= min(found["min_ess_bulk"], found["min_ess_tail"]) < 8000 and found["draws_per_chain"] > 1000


def test_what_cannot_go_on_as_it_was_is_refused(api):
    fit = api.run(**NORMAL)["id"]

    def refusal(request, **options):
        return api.refusal(request | {"options": {"extend": fit} | options})["detail"]

    assert "root differs" in refusal(target(1, np.eye(2)))
    assert "another model" in refusal(COIN)
    assert "options.adapt_delta, options.chains" in refusal(NORMAL, chains=2, adapt_delta=0.9)
    assert "seed" in refusal(NORMAL | {"seed": 2})
    assert "used optimize" in refusal(NORMAL, extend=api.run(**NORMAL, method="optimize")["id"])
    assert "batch" in api.refusal(NORMAL | {"options": {"extend": fit}, "items": [{}]}, "batches")["detail"]


def threaded(way, **options):
    y = np.random.default_rng(1).normal(3, 2, (5, 200))
    options = {"chains": 1, "threads_per_chain": 2} | options
    return {"program": program("parallel"), "data": {"way": way, "y": y.tolist()}, "seed": 1, "options": options}


def test_threads_give_the_posterior_and_the_same_draws_in_any_number_of_slots(api, tmp_path):
    jobs = [api.run(**threaded(way, threads_per_chain=3, step_size=1e4)) for way in (1, 2, 3)]
    with Service(tmp_path, slots=1) as narrow:
        for way, job in enumerate(jobs, 1):
            mu = api.rows(job)["mu"]
            assert abs(mu["mean"] - np.mean(threaded(way)["data"]["y"])) < 4 * mu["mcse_mean"]
            assert mu["sd"] == pytest.approx(2 / 1000**0.5, rel=0.12)
            again = narrow.api.run(**threaded(way, threads_per_chain=3, step_size=1e4))
            assert narrow.api.draws(again) == api.draws(job)
    assert "mu is too large" in api.logs(jobs[0])


def test_each_thread_takes_a_slot_and_stays_confined(service, api):
    job = api.submit(**threaded(1, iter_warmup=10**9))
    eventually(
        lambda: api.read("/v1/workers")["workers"][0]["slots_in_use"] == 2 and api.now(job)["phase"] == "sampling", 240
    )
    (chain,) = service.processes("chain")
    assert chain.num_threads() == 2 and chain.environ() == {}
    assert api.run(**COIN)["converged"]
    assert "neither reduce_sum" in api.refusal(COIN | {"options": {"threads_per_chain": 2}})["detail"]

"""generate, evaluate and compare, against closed forms and ArviZ."""

import warnings

import numpy as np
import pytest
from scipy import stats

from harness import COIN, SHORT, codes, program
from stanserve_core.programs.analysis import ConfinedStanc, analyse
from stanserve_modelling.programs.models import Source
from stanserve_modelling.programs.prediction.observations import KeptRows, observations

with warnings.catch_warnings(action="ignore"):
    import arviz

rng = np.random.default_rng(1)
X = rng.normal(size=(40, 2))
Y = X @ [[1.0], [-0.5]] + rng.normal(size=(40, 1))


def ridge(x, y, strength=0.5):
    given = {"ridge": 1, "lambda": strength, "noise_sd": 1, "fit_intercept": 0}
    return {"n": len(x), "N": 2, "M": 1, "x": x.tolist(), "y": y.tolist()} | given


def predictive_distribution(x, y, new):
    covariance = np.linalg.inv(x.T @ x + np.eye(2))
    return stats.norm((new @ covariance @ x.T @ y)[:, 0], np.sqrt(1 + np.einsum("ij,jk,ik->i", new, covariance, new)))


@pytest.fixture(scope="module")
def fit(api):
    return api.run(model="linear_regression", data=ridge(X, Y), seed=1, options={"iter_sampling": 4000})["id"]


def evaluation(api, fit, **more):
    return api.summary(api.run(method="evaluate", fit=fit, **more))["evaluation"]


def test_cross_validation_matches_exact_leave_one_out(api, fit):
    others = ~np.eye(40, dtype=bool)
    exact = [predictive_distribution(X[rest], Y[rest], X[~rest]).logpdf(Y[~rest, 0]).item() for rest in others]
    found = evaluation(api, fit)
    assert found["pointwise_elpd_loo"] == pytest.approx(exact, abs=0.03)
    assert [found["cv_loss"], found["waic_loss"]] == pytest.approx([-np.mean(exact)] * 2, abs=0.004)
    assert found["training_loss"] == pytest.approx(-predictive_distribution(X, Y, X).logpdf(Y[:, 0]).mean(), abs=0.002)
    assert found["test_loss"] is None


def test_held_out_loss_and_replicates_follow_the_predictive_distribution(api, fit):
    new = {"n": 3, "x": [[1, 2], [0, 0], [-9, 3]], "y": [[0], [1], [-9]]}
    exact = predictive_distribution(X, Y, np.array(new["x"]))
    found = evaluation(api, fit, data=new)
    assert found["log_predictive_density"] == pytest.approx(exact.logpdf([0, 1, -9]), abs=0.04)
    assert found["test_loss"] == pytest.approx(-np.mean(found["log_predictive_density"]))
    assert found["elpd_loo"] is None

    row = api.rows(api.run(method="generate", fit=fit, data=new))["y_rep[3,1]"]
    assert abs(row["mean"] - exact.mean()[2]) < 5 * row["mcse_mean"]
    assert row["sd"] == pytest.approx(exact.std()[2], rel=0.03)


@pytest.mark.filterwarnings("ignore")
def test_psis_and_the_comparison_agree_with_arviz(api):
    evaluated, theirs = [], {}
    for name, x in {"first": X * [1, 0], "second": X * [0, 1]}.items():
        fit = api.run(model="linear_regression", data=ridge(x, Y), seed=2, variables=["A", "log_lik"])
        draws = {name: np.array(values) for name, values in api.draws(fit).items()}
        theirs[name] = arviz.loo(
            arviz.from_dict({"A": draws["A"]}, log_likelihood={"y": draws["log_lik"]}), pointwise=True
        )
        evaluated.append(api.run(method="evaluate", fit=fit["id"], labels={"name": name}))
        found = api.summary(evaluated[-1])["evaluation"]
        theirs[name]["se"] *= np.sqrt(40 / 39)  # ArviZ divides by n, and R's loo by n - 1.
        for ours, their_name in (("elpd_loo", "elpd_loo"), ("elpd_loo_se", "se"), ("p_loo", "p_loo")):
            assert found[ours] == pytest.approx(theirs[name][their_name], abs=0.01)
        assert found["pareto_k"] == pytest.approx(theirs[name].pareto_k.values, abs=0.1)

    ranking = api.read("/v1/compare", jobs=f"{evaluated[1]['fit']},{evaluated[0]['id']}")["ranking"]
    for row, (name, expected) in zip(ranking, arviz.compare(theirs).iterrows(), strict=True):
        assert row["labels"]["name"] == name
        found = [-row["elpd_diff"], row["elpd_diff_se"], row["weight"]]
        wanted = [expected["elpd_diff"], expected["dse"] * np.sqrt(40 / 39), expected["weight"]]
        assert found == pytest.approx(wanted, abs=0.01)


def test_an_influential_observation_is_named(api):
    fit = api.run(model="linear_regression", data=ridge(np.r_[X, [[60, 0]]], np.r_[Y, [[0]]]), seed=3)
    (warning,) = api.run(method="evaluate", fit=fit["id"])["warnings"]
    assert (warning["code"], "(log_lik[41])" in warning["message"]) == ("high_pareto_k", True)


def test_a_comparison_of_unlike_things_is_refused(api, fit):
    coin = api.run(**COIN)["id"]

    def refusal(*ids):
        return api.get("/v1/compare", params={"jobs": ",".join(ids)}).json()["detail"]

    own = api.run(method="evaluate", fit=fit)["id"]
    assert "has not been evaluated" in refusal(own, coin)
    api.run(method="evaluate", fit=coin)
    assert "has 40" in refusal(own, coin)
    assert "held-out" in refusal(own, api.run(method="evaluate", fit=fit, data={"n": 40})["id"])


def test_generated_chains_have_their_own_streams_and_the_fits_transformed_data(api):
    fit = api.run(program=program("moody"), data={"mood": 0}, options=SHORT, variables=["q", "s", "same"], seed=1)
    first, reseeded = (api.draws(api.run(method="generate", fit=fit["id"], **seed)) for seed in ({}, {"seed": 2}))
    assert first["same"] == reseeded["same"] == api.draws(fit)["same"]
    assert len({tuple(chain) for chain in first["fresh"] + reseeded["fresh"]}) == 4

    job = api.run(method="generate", fit=fit["id"], data={"mood": 10})
    failed = np.array(api.draws(fit)["q"]) < 0
    assert (np.array(api.draws(job)["count"], dtype=object) == "NaN").tolist() == failed.tolist()
    assert codes(job) == {"fit_not_converged", "generated_quantities_failed"}

    assert "log_lik[n] =" in api.refusal({"method": "evaluate", "fit": fit["id"]})["detail"]
    assert evaluation(api, fit["id"], options={"log_lik": "q"})["observations"] == 1
    assert "NaN" in api.failure(method="evaluate", fit=fit["id"], options={"log_lik": "half_defined"})["detail"]


def test_constrained_parameters_of_any_type_reach_generate_unchanged(api):
    fit = api.run(program=program("language"), data={"rate": 2}, options=SHORT, seed=1)
    before = api.draws(fit)
    after = api.draws(api.run(method="generate", fit=fit["id"], variables=list(before)))
    assert (after["pairs_again"], after["blocks_again"]) == (before["pairs"], before["blocks"])
    for name in ("shares", "factor", "covariance", "doubled"):
        np.testing.assert_allclose(after[name], before[name], rtol=1e-9, atol=1e-12)


def test_a_fit_that_cannot_be_replayed_says_why(api):
    def refusal(fit, **more):
        return api.refusal({"method": "generate", "fit": fit["id"], **more})["detail"]

    assert "did not keep the parameter theta" in refusal(api.run(**COIN, variables=[]))
    assert "only its summary" in refusal(api.run(**COIN, keep_draws=False))
    assert "Did you mean x?" in refusal(api.run(**COIN), data={"X": [1]})
    wide = api.run(model="linear_regression", data=ridge(X, Y), options=SHORT)
    for sizes in ({"N": 1, "M": 2}, {"N": 3, "M": 1}):
        problem = api.failure(method="generate", fit=wide["id"], data={"n": 0, "x": [], "y": [], **sizes})
        assert (problem["code"], "other sizes" in problem["detail"]) == ("invalid_data", True)


def test_generating_nothing_gives_empty_draws(api):
    job = api.run(method="generate", fit=api.run(**COIN, options=SHORT)["id"], data={"n": 0, "x": []})
    assert api.draws(job)["x_rep"] == [[[]] * 50] * 2


def test_a_batch_cannot_mix_held_out_data_with_cross_validation(api):
    request = {"method": "evaluate", "fit": api.run(**COIN)["id"]}
    new, none = {"data": {"n": 1, "x": [1]}}, {}
    assert "two batches" in api.refusal(request | {"items": [new, none]}, "batches")["detail"]
    for item, held_out in ((new, True), (none, False)):
        assert api.wait(api.create("batches", request | {"items": [item] * 2}))["options"]["held_out"] is held_out


LINE = """data { int n; vector[n] x, y; } parameters { real level, slope; }
    model { y ~ normal(level + slope * x, 1); }"""
SCORED = """data { int n; array[n] real x; vector[n] y; } parameters { real slope, level; }
    generated quantities { vector[n] log_lik;
        for (i in 1:n) log_lik[i] = normal_lpdf(y[i] | level + slope * x[i], 1); }"""


def line(api, x, y):
    return api.run(program=LINE, data={"n": len(x), "x": list(x), "y": list(y)}, options=SHORT, seed=1)


def test_another_program_runs_on_a_fits_draws_and_data(api):
    fit = line(api, X[:, 0], Y[:, 0])
    job = api.run(method="generate", fit=fit["id"], program=SCORED, data={"y": [0] * 40})
    level, slope = (np.array(api.draws(fit)[name])[..., None] for name in ("level", "slope"))
    np.testing.assert_allclose(api.draws(job)["log_lik"], stats.norm.logpdf(0, level + slope * X[:, 0]))
    assert api.draws(api.run(**api.read(job["links"]["request"]))) == api.draws(job)
    assert api.read(f"/v1/models/{job['model_id']}")["status"] == "ready"

    problem = api.refusal({"method": "generate", "fit": fit["id"], "program": SCORED.replace("slope", "beta")})
    assert "lacks slope and adds beta" in problem["detail"]


def test_only_fits_of_the_same_observations_are_ranked(api, fit):
    def compared(x, y):
        scored = api.run(method="evaluate", fit=line(api, x, y)["id"], program=SCORED)
        return api.get("/v1/compare", params={"jobs": f"{shipped['id']},{scored['id']}"}).json()

    shipped = api.run(method="evaluate", fit=fit)
    assert compared(X[:, 1], Y[:, 0])["observations"] == 40
    assert "the values of y in job" in compared(X[:, 0], np.exp(Y[:, 0]))["detail"]
    assert "another order" in compared(X[::-1, 0], Y[::-1, 0])["detail"]


@pytest.mark.parametrize("data", [{"flips": [1, 1]}, {"n": 10, "flips": [1] * 10}])
@pytest.mark.parametrize("method", ["generate", "evaluate"])
def test_new_data_that_changes_no_input_is_refused(api, method, data):
    request = {"method": method, "fit": api.run(**COIN, options=SHORT)["id"]}
    for problem in (
        api.refusal(request | {"data": data}),
        api.refusal(request | {"items": [{"data": data}]}, "batches"),
    ):
        assert (problem["code"], "no input flips" in problem["detail"]) == ("invalid_data", True)


@pytest.fixture(scope="module")
def towns(api):
    table = {"town": list("abcdef") * 6, "y": (np.tile(np.arange(6) * 10, 6) + Y[:36, 0]).tolist()}
    return [api.run(formula="y ~ 1 + (1 | town)", table=table, seed=seed)["id"] for seed in (1, 2)]


def test_predictions_share_no_random_numbers_unless_all_is_the_same(api, towns):
    def predicted(fit, town, **seed):
        job = api.wait(api.submit(method="generate", fit=fit, table={"town": [town]}, **seed))
        return np.ravel(api.draws(job)["y_rep"])

    first, second = towns
    seeded = predicted(first, "north", seed=5)
    assert seeded.tolist() == predicted(first, "north", seed=5).tolist()
    others = [predicted(first, "south", seed=5), predicted(second, "north", seed=5)]
    unseeded = [predicted(first, "north") for _ in range(2)]
    # Predictions from one fit share its intercept, which is about a seventh of their variance.
    assert np.triu(np.corrcoef([seeded, *others, *unseeded]), 1).max() < 0.5


def test_each_batch_of_predictions_has_its_own_seed_and_evaluations_repeat(api, towns):
    request = {"method": "generate", "fit": towns[0], "items": [{"table": {"town": ["north"]}}]}
    assert len({api.wait(api.create("batches", request))["seed"] for _ in range(2)}) == 2
    held_out = {"method": "evaluate", "fit": towns[0], "table": {"town": ["north"], "y": [20]}}
    first, second = (api.summary(api.wait(api.submit(**held_out)))["evaluation"] for _ in range(2))
    assert first == second


def compared(api, *requests):
    jobs = [api.run(method="evaluate", fit=api.run(**each, options=SHORT)["id"])["id"] for each in requests]
    return api.get("/v1/compare", params={"jobs": ",".join(jobs)}).json().get("detail", "ranked")


FLIPS = [0, 0, 0, 1, 1] * 8
COUNTED = """data { int n; array[n] int y, size; } parameters { real<lower=0, upper=1> p; } model { %s }
    generated quantities { vector[n] log_lik; for (i in 1:n) log_lik[i] = %s; }"""


def test_a_density_is_not_ranked_against_a_probability(api):
    gaussian, student, bernoulli, poisson = (
        {"formula": "y ~ 1", "table": {"y": FLIPS}, "family": family}
        for family in ("gaussian", "student", "bernoulli", "poisson")
    )
    coin, normal = ({"model": model, "data": {"n": 40, "x": FLIPS}} for model in ("bernoulli", "normal"))
    assert compared(api, gaussian, student, normal) == compared(api, bernoulli, poisson, coin) == "ranked"
    for pair in ((gaussian, bernoulli), (student, poisson), (normal, coin), (gaussian, coin)):
        assert "a density, and job" in compared(api, *pair)


@pytest.mark.parametrize(
    ("model", "log_lik", "measure", "has_trials"),
    [
        ("", "normal_lpdf(y[i] | p, 1)", "density", False),
        ("", "log_mix(p, poisson_lpmf(y[i] | 1), poisson_lpmf(y[i] | 2))", "probability", False),
        ("", "binomial_lpmf(y[i] | size[i], p)", "probability", True),
        ("y ~ binomial(size, p);", "y[i] * log(p) + (size[i] - y[i]) * log1m(p)", "probability", True),
        ("y ~ normal(p, 1);", "-square(y[i] - p) / 2", "density", False),
        (
            "y ~ normal(p, 1);",
            "log_diff_exp(normal_lcdf(y[i] | p - 0.5, 1), normal_lcdf(y[i] | p + 0.5, 1))",
            None,
            False,
        ),
    ],
)
def test_a_program_shows_its_measure_and_its_trials(stan, model, log_lik, measure, has_trials):
    analysed = analyse(stan.confinement, Source(program=COUNTED % (model, log_lik)))
    found = observations(
        ConfinedStanc(stan.confinement), analysed, {"n": b"2", "y": b"[0,1]", "size": b"[3,3]"}, "log_lik"
    )
    assert (found.measure, found.trials is not None) == (measure, has_trials)


def test_successes_out_of_different_trials_are_not_ranked(api):
    table = {"y": FLIPS, "one": [1] * 40, "five": [5] * 40}
    plain, one, five = (
        {"formula": f"{outcome} ~ 1", "table": table, "family": "binomial"}
        for outcome in ("y", "y | trials(one)", "y | trials(five)")
    )
    assert compared(api, plain | {"family": "bernoulli"}, one) == "ranked"
    assert "different numbers of trials" in compared(api, one, five)


GAPS = {"y": FLIPS, "a": [None, *X[1:, 0]], "b": [X[0, 1], None, *X[2:, 1]], "c": [None, *Y[1:, 0]]}


def without_gaps(terms, table=GAPS):
    return {"formula": f"y ~ {terms}", "table": table, "family": "bernoulli", "drop_missing": True}


def test_fits_that_dropped_different_rows_are_not_ranked_even_if_their_outcomes_coincide(api):
    refusal = compared(api, without_gaps("a"), without_gaps("b"))
    assert "left out row 1 and" in refusal and "left out row 2" in refusal
    assert "left out none" in compared(api, without_gaps("a"), without_gaps("1"))
    cleaned = {name: cells[1:] for name, cells in GAPS.items()}
    assert compared(api, without_gaps("a"), without_gaps("c"), without_gaps("1", cleaned)) == "ranked"


def test_without_a_record_of_the_dropped_rows_the_columns_must_show_that_they_are_the_same():
    def rows(**table):
        return KeptRows.of(table, None)

    flips, a, b = [0, 0, 1], [1, 2, 3], [4, 5, 6]
    assert rows(y=flips, a=a).may_differ_from(rows(y=flips, b=b))
    assert rows(y=flips, a=a).may_differ_from(rows(y=flips, a=[0, 2, 3], b=b))
    assert not rows(y=flips, a=a).may_differ_from(rows(y=flips, a=a, b=b))
    assert not rows(y=[7, 8, 9], a=a).may_differ_from(rows(y=[7, 8, 9], b=b))

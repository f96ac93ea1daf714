"""What the shipped models choose when priors are left out: right in any units, or a refusal that names the input."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stanserve_common.problems import StanserveError
from stanserve_modelling.programs.data import check_inputs
from stanserve_modelling.shipped import Deriver, with_rule
from test_shipped_models import regression, sample

rng = np.random.default_rng(2)
X, NOISE = rng.normal(size=(30, 3)), rng.normal(size=(30, 2))
Y = X @ [[1.0, 0], [2, 1], [-3, 0]] + NOISE
ONE = Y[:, :1]
DUMMIES = np.eye(3)[np.arange(30) % 3]
CLUSTERS = np.r_[X[:, 0], 8 + 0.5 * X[:20, 1]]
SCHOOLS = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
QUICK = {"chains": 2, "iter_warmup": 300, "iter_sampling": 1000}

# A unit, and an origin that is up to 1e8 of those units away.
units = st.tuples(st.integers(-9, 12).map(lambda power: 10.0**power), st.sampled_from([0, -50, 1e4, 1e8]))


def groups(y, sigma, **more):
    return {"J": len(y), "y": np.asarray(y).tolist(), "sigma": np.asarray(sigma).tolist(), **more}


def fitted(api, model, data, **request):
    job = api.run(model=model, data=data, **{"seed": 1, "options": QUICK} | request)
    return {name: np.concatenate(chains) for name, chains in api.draws(job).items()}


def in_units(api, model, changes, **request):
    """Fit the model to its data in other units, and return the draws in the original ones."""
    (unit, origin), *of_inputs = changes
    if model == "linear_regression":
        x_units, x_origins = np.array(of_inputs).T
        data = regression((X[:, :2] + x_origins) * x_units, (ONE + origin) * unit)
        draws = fitted(api, model, data, **request)
        slopes = draws["A"][..., 0] * x_units / unit
        return np.c_[slopes, draws["intercept"][:, 0] / unit - origin + slopes @ x_origins, draws["sigma"] / unit]
    if model == "hierarchical_normal":
        draws = fitted(api, model, groups((SCHOOLS[0] + origin) * unit, SCHOOLS[1] * unit), **request)
        return np.c_[draws["mu"] / unit - origin, draws["tau"] / unit, draws["theta"] / unit - origin]
    draws = fitted(api, model, sample((CLUSTERS + origin) * unit), **request)
    return np.c_[draws["mu"] / unit - origin, draws["sigma"] / unit]


@pytest.mark.parametrize("model", ["normal", "hierarchical_normal", "linear_regression", "normal_mixture"])
def test_shifting_or_rescaling_the_data_changes_only_the_answers_units(api, model):
    plain = [(1, 0)] * 3
    draws = in_units(api, model, plain)
    quartiles, sds = np.quantile(draws, [0.25, 0.5, 0.75], axis=0), draws.std(axis=0)
    approximation = in_units(api, model, plain, method="laplace", options={})

    @settings(max_examples=6)
    @given(st.tuples(units, units, units))
    def check(changes):
        found = np.quantile(in_units(api, model, changes), [0.25, 0.5, 0.75], axis=0)
        assert (np.abs(found - quartiles) < 0.25 * sds).all()
        found = in_units(api, model, changes, method="laplace", options={})
        assert (np.abs(np.median(found, axis=0) - np.median(approximation, axis=0)) < 0.1 * sds).all()

    check()


def assert_t_interval(draws, estimate, error, freedom):
    shares = [0.1, 0.5, 0.9]
    assert (np.quantile(draws, shares) - estimate) / error == pytest.approx(stats.t.ppf(shares, freedom), abs=0.2)


def test_a_mean_has_students_interval(api):
    x = 47600 + 6800 * X[:8, 0]
    assert_t_interval(fitted(api, "normal", sample(x), options={})["mu"], x.mean(), stats.sem(x), 7)


REGRESSIONS = {
    "two outputs": (X, Y * [1e-6, 1e6], {}),
    "collinear": (np.c_[X[:, 0], X[:, 0] + 1e-6 * X[:, 1]], ONE, {}),
    "almost exact": (X, X @ [[1], [2], [3]] + 1e-6 * NOISE[:, :1], {}),
    "a constant column": (np.c_[X + 2000, np.full(30, -1e-3)], ONE + 1e6, {}),
    "no intercept": (X + 5, ONE + 1e5, {"fit_intercept": 0}),
    "dummies without an intercept": (np.c_[DUMMIES, X], ONE + 1e5, {"fit_intercept": 0}),
    "weak lasso priors": (X, 1e3 * ONE, {"ridge": 0}),
}


@pytest.mark.parametrize("case", REGRESSIONS)
def test_a_regression_agrees_with_least_squares(api, case):
    x, y, more = REGRESSIONS[case]
    job = api.run(model="linear_regression", data=regression(x, y, **more), seed=1)
    assert job["converged"], job["warnings"]
    draws = {name: np.concatenate(chains) for name, chains in api.draws(job).items()}
    coefficients = draws["A"]
    if case != "a constant column" and "fit_intercept" not in more:
        x, coefficients = np.c_[x, np.ones(30)], np.concatenate([coefficients, draws["intercept"][:, None]], axis=1)
    inverse, freedom = np.linalg.pinv(x), 30 - x.shape[1]
    noise = np.sqrt(np.square(y - x @ (inverse @ y)).sum(axis=0) / freedom)
    for (j, k), estimate in np.ndenumerate(inverse @ y):
        assert_t_interval(coefficients[:, j, k], estimate, noise[k] * np.linalg.norm(inverse[j]), freedom)
    assert np.median(draws["sigma"], axis=0) == pytest.approx(noise, rel=0.04)


def test_dummies_beside_an_intercept_give_each_groups_mean(api):
    y = 1e5 + NOISE[:, :1] + DUMMIES @ [[0], [50], [90]]
    job = api.run(model="linear_regression", data=regression(DUMMIES, y), seed=1)
    draws, means = api.draws(job), y.reshape(10, 3).mean(axis=0)
    error = np.sqrt(np.square(y.reshape(10, 3) - means).sum() / 27 / 10)
    levels = np.concatenate(draws["A"])[..., 0] + np.concatenate(draws["intercept"])
    for level, mean in zip(levels.T, means, strict=True):
        assert_t_interval(level, mean, error, 27)
    assert job["converged"]


@pytest.mark.parametrize("sigma", [1000, 10])
def test_groups_that_lie_far_apart_converge(api, sigma):
    y = 34000 + 4000 * X[:8, 0]
    job = api.run(model="hierarchical_normal", data=groups(y, [sigma] * 8), seed=1)
    rows = api.rows(job)
    assert job["converged"]
    assert rows["mu"]["mean"] == pytest.approx(y.mean(), abs=0.1 * stats.sem(y))
    assert rows["theta[1]"]["sd"] == pytest.approx(sigma, rel=0.1)


def test_three_components_with_tied_values_are_found_by_every_chain(api):
    sizes, means, sds = [70, 20, 40], [50, 80, 120], [4, 2, 8]
    x = np.random.default_rng(3).normal(np.repeat(means, sizes), np.repeat(sds, sizes)).round()
    parts = np.split(x, np.cumsum(sizes)[:2])
    job = api.run(model="normal_mixture", data=sample(x, K=3), seed=1)
    draws = {name: np.mean(chains, axis=(0, 1)) for name, chains in api.draws(job).items()}
    assert job["converged"]
    assert draws["mu"] == pytest.approx([part.mean() for part in parts], abs=0.15)
    assert draws["sigma"] == pytest.approx([part.std() for part in parts], rel=0.08)
    assert draws["weight"] == pytest.approx(np.divide(sizes, 130), abs=0.02)


def derive(stan, name, data):
    model = with_rule(stan.catalog[name])
    return Deriver(model, {}).derive(check_inputs(model, model.defaults | data).data)


@pytest.mark.parametrize(
    ("model", "data", "asked"),
    [
        ("normal", sample([]), "mu_sd"),
        ("normal", sample([0.1] * 7, mu_sd=1, vari_shape=2), "vari_scale"),
        ("hierarchical_normal", groups([5], [1], mu_sd=10), "tau_scale"),
        ("linear_regression", regression(X[:1], ONE[:1], noise_sd=1), "lambda"),
        ("linear_regression", regression(X[:4], ONE[:4]), "noise_sd"),
        ("linear_regression", regression(X, 1e8 + X @ [[1], [2], [3]]), "noise_sd"),
        ("linear_regression", regression(X, np.c_[ONE, np.full(30, 0.1)], **{"lambda": 1}), "noise_sd"),
        ("linear_regression", regression(X, ONE, noise_sd=0), "noise_sd"),
        ("linear_regression", regression(X, ONE, **{"lambda": -1}), "lambda"),
        ("linear_regression", regression(X[:0], ONE[:0], fit_intercept=1), "fit_intercept"),
        ("normal_mixture", sample([1, 2] * 9), "mu_sd"),
        ("normal_mixture", sample(CLUSTERS, K=0), "K"),
        ("normal", sample([1, np.nan]), "x"),
        ("linear_regression", regression(X, ONE) | {"N": 2}, "x"),
    ],
)
def test_what_the_data_cannot_settle_is_asked_for_by_name(stan, model, data, asked):
    with pytest.raises(StanserveError, match=asked) as raised:
        derive(stan, model, data)
    assert (raised.value.problem.code, raised.value.problem.variable) == ("invalid_data", asked)


@given(st.lists(st.floats() | st.integers(-2, 2), max_size=12), st.sampled_from([{}, {"lambda": 1}, {"noise_sd": 1}]))
def test_any_numbers_get_finite_inputs_or_a_refusal(stan, values, more):
    half = len(values) // 2
    first, second = np.array(values[:half], float), np.array(values[half : 2 * half], float)
    cases = {name: sample(values) for name in ("normal", "normal_mixture", "gaussian_mixture")}
    cases["hierarchical_normal"] = groups(first, np.abs(second))
    cases["linear_regression"] = regression(first[:, None], second[:, None], **more)
    for model, data in cases.items():
        try:
            assert b"null" not in b"".join(derive(stan, model, data).data.values())
        except StanserveError as error:
            assert error.problem.code == "invalid_data"


@pytest.mark.parametrize(
    ("model", "data", "expected"),
    [
        ("normal", sample([40, 40, 50, 60, 60]), {"mu": "normal(50, 100)", "vari": "inv_gamma(0.05, 5)"}),
        ("normal", sample([40, 50, 60], mu_sd=7, vari_shape=3), {"mu": "normal(0, 7)", "vari": "inv_gamma(3, 300)"}),
        ("normal", sample([1e8 - 1, 1e8 + 20, 1e8 + 41]), {"mu": "normal(100000020, 840)"}),
        ("hierarchical_normal", groups([1, 9], [1, 1], tau_scale=2), {"tau": "half-cauchy(0, 2)"}),
        ("linear_regression", regression(X, Y, **{"lambda": 4}), {"A": "double_exponential(0, 0.25)"}),
        ("linear_regression", regression(X, Y, ridge=1, **{"lambda": 2}), {"A": "normal(0, 0.5)", "intercept": "flat"}),
    ],
)
def test_the_priors_in_force_are_shown(stan, model, data, expected):
    assert derive(stan, model, data).priors.items() >= expected.items()


def test_a_wide_regressions_priors_stay_short(stan):
    wide = np.random.default_rng(4).normal(size=(400, 301))
    assert len(str(derive(stan, "linear_regression", regression(wide[:, 1:], wide[:, :1])).priors)) < 200


@pytest.mark.parametrize("n", [2, 5, 20, 100, 500])
def test_data_drawn_from_gaussian_mixture_is_not_refused(stan, n):
    for seed in range(300):
        draw = np.random.default_rng([n, seed])
        mu = draw.normal(0, draw.choice([1, 4, 100]))
        derive(stan, "gaussian_mixture", sample(draw.normal(mu * (draw.random(n) < draw.random()))))


@pytest.mark.parametrize(
    "x",
    [
        70 + 13 * X[:, 0],
        4 * X.ravel(),
        0.25 + 0.1 * X[:, 0],
        np.r_[X[:, 0] + 20, X[:, 1] + 26],
        rng.normal(50, 1, 2000),
        rng.normal([2, 4.3, 4.3] * 150, 0.3),
    ],
)
def test_data_that_gaussian_mixture_cannot_describe_is_sent_to_normal_mixture(stan, x):
    with pytest.raises(StanserveError, match="normal_mixture"):
        derive(stan, "gaussian_mixture", sample(x))


def test_prediction_keeps_the_fits_intercept_and_priors(api):
    fit = api.run(model="linear_regression", data=regression(X, ONE + 100), seed=1, options=QUICK)
    draws = {name: np.array(chains) for name, chains in api.draws(fit).items()}
    # Every column of a single row is constant.
    new = {"n": 1, "x": [[1, 2, 3]], "y": [[96]]}
    job = api.run(method="generate", fit=fit["id"], data=new)
    expected = draws["A"][..., 0] @ [1, 2, 3] + draws["intercept"][..., 0]
    exact = stats.norm.logpdf(96, expected, draws["sigma"][..., 0])
    np.testing.assert_allclose(np.array(api.draws(job)["log_lik"])[..., 0], exact)
    again = api.run(**api.read(job["links"]["request"]))
    assert api.draws(again) == api.draws(job) and not again["warnings"]
    assert "other sizes" in api.failure(method="generate", fit=fit["id"], data={"noise_sd": 1})["detail"]


def test_a_request_holds_only_what_was_sent_and_each_item_has_its_own_priors(api):
    items = [{"data": {"x": x}} for x in ([40, 50, 60], [0.4, 0.5, 0.6])]
    batch = api.wait(api.create("batches", {"model": "normal", "data": {"n": 3}, "items": items, "options": QUICK}))
    jobs = sorted(api.read(batch["links"]["jobs"])["jobs"], key=lambda job: job["item"])
    assert [job["priors"]["mu"] for job in jobs] == ["normal(50, 400)", "normal(0.5, 4)"]
    request = api.read(jobs[1]["links"]["request"])
    assert (request["data"], request["options"]["inits"]) == ({"n": 3, "x": [0.4, 0.5, 0.6]}, 2)
    assert api.draws(api.run(**request)) == api.draws(jobs[1])

    items.append({"data": {"x": [1, 1, 1]}})
    problem = api.refusal({"model": "normal", "data": {"n": 3}, "items": items}, "batches")
    assert "Item 2" in problem["detail"] and "mu_sd" in problem["detail"]


@pytest.mark.parametrize(
    ("model", "data", "inits"),
    [
        ("normal", sample(CLUSTERS), {"vari": 7}),
        ("hierarchical_normal", groups(*SCHOOLS), {"tau": 3, "z": list(range(8))}),
        ("linear_regression", regression(np.c_[X[:, 0], X[:, 0] + 1e-4 * X[:, 1]], ONE), {"A": [[1], [2]]}),
    ],
)
def test_inits_name_the_parameters_in_the_datas_units(api, model, data, inits):
    draws = fitted(api, model, data, options={"algorithm": "fixed_param", "iter_sampling": 1, "inits": inits})
    for name, value in inits.items():
        np.testing.assert_allclose(draws[name], [value] * 4, atol=1e-9)


@pytest.mark.parametrize("n", [2, 3])
def test_the_fewest_values_have_students_interval_too(api, n):
    line = np.polyfit(X[: n + 1, 0], ONE[: n + 1, 0], 1, cov=True)
    cases = [
        ("normal", sample(X[:n, 0]), "mu", X[:n, 0].mean(), stats.sem(X[:n, 0])),
        ("linear_regression", regression(X[: n + 1, :1], ONE[: n + 1]), "A", line[0][0], line[1][0, 0] ** 0.5),
    ]
    for model, data, name, estimate, error in cases:
        draws = fitted(api, model, data, options={"iter_sampling": 10_000})[name]
        assert np.mean(np.abs(draws - estimate) > error * stats.t.ppf(0.975, n - 1)) == pytest.approx(0.05, abs=0.008)


@pytest.mark.parametrize(("count", "spread"), [(5, 10), (6, 0.001), (6, 1)])
def test_a_small_component_that_stands_apart_has_students_interval(api, count, spread):
    small = 100 + spread * NOISE[:count, 0]
    draws = fitted(api, "normal_mixture", sample(np.r_[X.ravel(), small]), options={"iter_sampling": 4000})
    interval = stats.t.interval(0.95, count - 1, small.mean(), stats.sem(small))
    assert np.ptp(np.quantile(draws["mu"][:, 1], [0.025, 0.975])) == pytest.approx(np.ptp(interval), rel=0.08)


def test_components_that_the_data_does_not_need_keep_a_firm_prior(stan):
    for seed in range(100):
        x = np.random.default_rng(seed).normal(size=8 + seed)
        assert derive(stan, "normal_mixture", sample(x)).priors["sigma^2"].startswith("inv_gamma(1,")


def test_an_extension_keeps_the_priors_that_its_fit_was_given(service, api):
    """The fit stands in for one of a release whose rule chose another prior."""
    fit = api.run(model="normal", data=sample([40, 45, 50, 55, 60]), options=QUICK)
    stored = service.data / f"store/jobs/{fit['id']}/input.jsonl"
    stored.write_text(stored.read_text().replace('{"mu_mean":50.0}', '{"mu_mean":5000.0}'))
    longer = api.run(model="normal", options={"extend": fit["id"]})
    assert '{"mu_mean":5000.0}' in (service.data / f"store/jobs/{longer['id']}/input.jsonl").read_text()
    assert longer["priors"] == fit["priors"]
    assert api.read(longer["links"]["request"])["data"] == api.read(fit["links"]["request"])["data"]

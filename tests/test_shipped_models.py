"""Each shipped model against the plain mathematics, written out again here over single observations."""

import shutil

import numpy as np
import pytest
from scipy import stats

from harness import SHORT, Service, stanserve
from stanserve_modelling.shipped.design import Design

rng = np.random.default_rng(1)


def bernoulli(d, theta):
    pointwise = stats.bernoulli.logpmf(d["x"], theta)
    return stats.beta.logpdf(theta, d["alpha"], d["beta"]) + np.log(theta * (1 - theta)), pointwise


def normal(d, mu, vari, sigma):
    assert sigma == np.sqrt(vari)
    prior = stats.norm.logpdf(mu, 0, d["mu_sd"]) + stats.invgamma.logpdf(vari, d["vari_shape"], scale=d["vari_scale"])
    return prior + np.log(vari), stats.norm.logpdf(d["x"], mu, sigma)


def linear_regression(d, A, intercept, sigma, collinear, squared_error):
    x, y = np.reshape(d["x"], (d["n"], d["N"])), np.reshape(d["y"], (d["n"], d["M"]))
    residuals = (y - x.astype(np.longdouble) @ A - (intercept if d["fit_intercept"] else 0)).astype(float)
    assert squared_error == pytest.approx(np.square(residuals).sum(), rel=1e-6, abs=1e-12)
    prior = -d["lambda"] * (np.square(A) if d["ridge"] else np.abs(A)).sum()
    noise = d.get("noise_sd", sigma)
    if sigma.size:
        # A and the intercept are sampled in these units.
        precisions = np.square(x - d["fit_intercept"] * x.mean(axis=0)).sum(axis=0)[:, None] / sigma**2
        prior += d["fit_intercept"] * np.log(sigma).sum() - np.log(precisions + 0.5 * d["lambda"] ** 2).sum() / 2
    if collinear.size:
        # Its own density, given A, must be standard normal about a linear function of A.
        design = Design(x, d["fit_intercept"])
        rate = np.sqrt(2 * d["lambda"]) if d["ridge"] else d["lambda"] / np.sqrt(2)
        loadings = design.collinear_directions(np.full(d["N"], rate * noise))[1]
        centre = np.linalg.solve(x.T @ x + (rate * noise) ** 2 * np.eye(d["N"]), x.T @ y)
        prior += stats.norm.logpdf(collinear - loadings.T @ (A - centre) / noise).sum()
    return prior, stats.norm.logpdf(residuals, 0, noise).sum(axis=1)


def normal_mixture(d, weight, standard_mu, sigma, mu):
    prior = stats.dirichlet.logpdf(weight, [d["phi"]] * d["K"]) + stats.norm.logpdf(mu, 0, d["mu_sd"]).sum()
    prior += stats.invgamma.logpdf(sigma**2, d["vari_shape"], scale=d["vari_scale"]).sum()
    jacobian = np.log(weight).sum() + np.log(np.diff(standard_mu)).sum() + np.log(sigma**2).sum()
    return prior + jacobian, np.log(stats.norm.pdf(np.reshape(d["x"], (-1, 1)), mu, sigma) @ weight)


def gaussian_mixture(d, ratio, mu):
    prior = stats.beta.logpdf(ratio[1], d["phi"], d["phi"]) + stats.norm.logpdf(mu, 0, d["mu_sd"])
    parts = np.log(ratio[0]) + stats.norm.logpdf(d["x"]), np.log(ratio[1]) + stats.norm.logpdf(d["x"], mu)
    return prior + np.log(ratio).sum(), np.logaddexp(*parts)


def hierarchical_normal(d, mu, tau, z, theta):
    assert theta == pytest.approx(mu + tau * z)
    prior = stats.norm.logpdf(mu, 0, d["mu_sd"]) + stats.halfcauchy.logpdf(tau, scale=d["tau_scale"])
    jacobian = np.log(tau) - np.log(np.hypot(tau, d["sigma"])).sum()
    return prior + stats.norm.logpdf(z).sum() + jacobian, stats.norm.logpdf(d["y"], theta, d["sigma"])


def sample(x, **more):
    return {"n": len(x), "x": np.asarray(x).tolist(), **more}


def regression(x, y, **more):
    return {"n": len(x), "N": x.shape[1], "M": y.shape[1], "x": x.tolist(), "y": y.tolist(), **more}


X = rng.normal(size=(30, 3))
Y = X @ rng.normal(size=(3, 2)) + rng.normal(size=(30, 2))
COLLINEAR = np.column_stack([X[:, 0], X[:, 0] + 1e-9 * X[:, 1]])
FAR = 1e6 + 0.1 * X[:, :1]
# Each case's data is laid over these, so that no prior is left to be scaled.
GIVEN = {
    "normal": {"mu_sd": 100, "vari_shape": 5, "vari_scale": 5},
    "normal_mixture": {"mu_sd": 10, "vari_shape": 2, "vari_scale": 3},
    "hierarchical_normal": {"mu_sd": 5, "tau_scale": 5},
    "linear_regression": {"lambda": 1, "ridge": 0, "noise_sd": 1, "fit_intercept": 0},
}
CASES = {
    "coin": (bernoulli, sample([0, 1, 1, 0, 1], alpha=2, beta=0.5)),
    "no flips": (bernoulli, sample([])),
    "all heads": (bernoulli, sample([1] * 50)),
    "measurements": (normal, sample(3 + 2 * X[:, 0], mu_sd=2, vari_shape=3, vari_scale=1)),
    "no measurements": (normal, sample([])),
    "equal measurements": (normal, sample([2.5] * 5)),
    "far measurements": (normal, sample(FAR[:, 0], mu_sd=1e7)),
    "measurements against the prior": (normal, sample(FAR[:, 0])),
    "lasso": (linear_regression, regression(X, Y, **{"lambda": 3})),
    "ridge": (linear_regression, regression(X, Y, ridge=1, noise_sd=0.3)),
    "flat prior": (linear_regression, regression(X, Y, **{"lambda": 0})),
    "intercept": (linear_regression, regression(X + 3, Y + 50, fit_intercept=1)),
    "unknown noise": (linear_regression, regression(X + 3, Y + 50, fit_intercept=1, noise_sd=None)),
    "no rows": (linear_regression, regression(X[:0], Y[:0])),
    "more inputs than rows": (linear_regression, regression(X[:2], Y[:2])),
    "collinear": (linear_regression, regression(COLLINEAR, Y)),
    "a column of zeros": (linear_regression, regression(X * [1, 0, 1], Y)),
    "far regression": (linear_regression, regression(FAR, 2 * FAR + Y[:, :1])),
    "mixture": (gaussian_mixture, sample(np.r_[X[:, 0], X[:, 1] + 3], phi=3)),
    "empty mixture": (gaussian_mixture, sample([])),
    "far component": (gaussian_mixture, sample(np.r_[X[:, 0], FAR[:, 0]], mu_sd=1e7)),
    "component astride the split": (gaussian_mixture, sample(np.r_[X[:, 0], X[:, 1] + 10])),
    "free components": (normal_mixture, sample(np.r_[X[:, 0], 2 * X[:, 1] + 9], K=3)),
    "no points": (normal_mixture, sample([])),
    "schools": (hierarchical_normal, {"J": 3, "y": [28, 8, -3], "sigma": [15, 10, 16], "tau_scale": 2}),
    "one school": (hierarchical_normal, {"J": 1, "y": [5], "sigma": [1e-3]}),
    "no schools": (hierarchical_normal, {"J": 0, "y": [], "sigma": []}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_density_is_the_plain_one_up_to_a_constant(api, case):
    plain, data = CASES[case]
    data = {name: value for name, value in (GIVEN.get(plain.__name__, {}) | data).items() if value is not None}
    model = api.read(f"/v1/models/{plain.__name__}")
    options = {"chains": 1, "iter_warmup": 300, "iter_sampling": 20}
    if case == "far component":
        options["inits"] = {"mu": 1e6}
    names = list({*model["outputs"], *model["parameters"], "log_lik"})
    job = api.run(model=model["name"], data=data, seed=1, options=options, variables=names)
    draws = {name: np.array(chains[0]) for name, chains in api.draws(job, variables=",".join(names)).items()}
    log_lik = draws.pop("log_lik")

    gaps = []
    for index, lp in enumerate(api.stats(job)["lp__"][0]):
        prior, pointwise = plain(model["defaults"] | data, **{name: draws[name][index] for name in draws})
        assert log_lik[index] == pytest.approx(pointwise, rel=1e-6, abs=1e-6)
        gaps.append(lp - prior - pointwise.sum())
    assert np.ptp(api.stats(job)["lp__"]) > 0.1
    assert np.ptp(gaps) < 1e-5


def assert_posterior(row, mean, sd):
    assert abs(row["mean"] - mean) < 5 * row["mcse_mean"]
    assert row["sd"] == pytest.approx(sd, rel=0.1)


def test_bernoulli_has_its_beta_posterior(api):
    job = api.run(model="bernoulli", data=sample([1] * 7 + [0] * 13, alpha=2), seed=2)
    assert_posterior(api.rows(job)["theta"], stats.beta.mean(9, 14), stats.beta.std(9, 14))


@pytest.mark.parametrize("unit", [1, 1e6])
def test_ridge_has_its_normal_posterior_in_any_units(api, unit):
    x = X * [unit, 1, 1]
    data = regression(x, Y, ridge=1, noise_sd=2, fit_intercept=0, **{"lambda": 3})
    job = api.run(model="linear_regression", data=data, seed=3)
    covariance = np.linalg.inv(x.T @ x / 4 + 6 * np.eye(3))
    rows = api.rows(job)
    for (j, k), mean in np.ndenumerate(covariance @ x.T @ Y / 4):
        assert_posterior(rows[f"A[{j + 1},{k + 1}]"], mean, np.sqrt(covariance[j, j]))
    assert job["converged"]


def test_normal_finds_far_data_without_inits(api):
    job = api.run(model="normal", data=sample(FAR[:, 0], mu_sd=1e9, vari_shape=5, vari_scale=5), seed=4)
    shape, scale = 5 + 29 / 2, 5 + 30 * FAR.var() / 2
    assert_posterior(api.rows(job)["mu"], FAR.mean(), np.sqrt(scale / (shape - 1) / 30))
    assert job["converged"]


@pytest.mark.parametrize("name", [plain.__name__ for plain in dict(CASES.values())])
def test_each_example_converges_and_leaves_out_what_is_on_demand(api, name):
    model = api.read(f"/v1/models/{name}")
    job = api.run(model=name, data=model["example"], seed=5)
    assert job["converged"], job["warnings"]
    assert api.draws(job).keys() == model["outputs"].keys()
    assert job["priors"] and {*model["example"], *model["defaults"], *model["derived"]} == model["inputs"].keys()
    assert "log_lik" in model["outputs_on_demand"]
    assert not any(name.startswith("with_") for name in model["inputs"])


def test_an_operators_model_is_served_by_name(tmp_path, stan):
    folder = tmp_path / "my models" / "shift"
    folder.mkdir(parents=True)
    source = "\ufefffunctions {\r\n#include f.stan\r\n}\r\ndata { real by; } generated quantities { real y = f(by); }"
    (folder / "model.stan").write_text(source)
    (folder / "f.stan").write_text("real f(real x) { return x + 1; }")
    (folder / "model.toml").write_text("[defaults]\nby = 4")
    twin = shutil.copytree(folder, folder.with_name("twin"))
    (twin / "model.toml").write_text("[defaults]\nby = 40")
    (shutil.copytree(folder, folder.with_name("unlisted")) / "model.toml").write_text("is_listed = false")
    # The data folder's path is too long for a socket, and has awkward characters.
    with Service(tmp_path / ("a b%?" * 25), models_dir=folder.parent) as service:
        assert service.api.draws(service.api.run(model="shift", options=SHORT))["y"][0][0] == 5
        assert len(service.api.read("/v1/models")["models"]) == 8
        for name, expected in (("shift", 5), ("twin", 41)):
            id = service.api.read(f"/v1/models/{name}")["id"]
            job = service.api.run(model=id, options=SHORT)
            assert (job["model"], job["model_id"], service.api.draws(job)["y"][0][0]) == (name, id, expected)
        assert service.log().count("model.built") <= 1

    (folder / "model.toml").write_text("[defaults]\nbye = 4")
    done = stanserve("setup", models_dir=folder.parent, data_dir=tmp_path)
    assert done.returncode == 1
    assert "shift" in done.stderr and "bye" in done.stderr and "Traceback" not in done.stderr

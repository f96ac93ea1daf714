"""The warning that a prior which the user set moves the posterior."""

import re

import numpy as np
import pytest

from harness import COIN, codes
from test_priors import CLUSTERS, ONE, SCHOOLS, X, groups
from test_shipped_models import regression, sample

rng = np.random.default_rng(5)
TOWN, SHOP = np.arange(240) % 20, np.arange(240) // 8
TABLE = {"x": rng.normal(size=240), "w": rng.normal(size=240), "town": TOWN, "shop": SHOP}
TABLE["y"] = 3 + 2 * TABLE["x"] + rng.normal(size=240)
for group, column in ((TOWN, "x"), (SHOP, "w")):
    level = rng.normal(size=30)
    TABLE["y"] += level[group] + (0.7 * level + 0.7 * rng.normal(size=30))[group] * TABLE[column]
TABLE = {name: values.tolist() for name, values in TABLE.items()}
PLAIN = {"formula": "y ~ w + x", "table": TABLE}
GROUPED = {"formula": "y ~ w + x + (x | town) + (w | shop)", "table": TABLE}
TIGHT = PLAIN | {"priors": {"x": "normal(0, 0.001)"}}
TWO_BUMPS = np.r_[X[:, 0], 5 + X[:, 1]]


def named(job):
    """The labels in the job's warning, in order."""
    messages = [each["message"] for each in job["warnings"] if each["code"] == "prior_sensitive"]
    return [label for text in messages for label in re.search(r"posterior of (.*) \(sens", text)[1].split(", ")]


def test_the_sensitivity_is_that_of_the_closed_form(api):
    """With known noise, a normal prior moves the mean by a known number of sds, each of which is worth 0.15."""
    x, y = np.ones((25, 1)), np.full((25, 1), 10.0)
    for strength, is_sensitive in ((0.04, False), (0.5, True)):
        job = api.run(model="linear_regression", data=regression(x, y, noise_sd=1, ridge=1, **{"lambda": strength}))
        assert job["converged"] and bool(named(job)) == is_sensitive
    shift = 2 * strength * (250 / 26) / np.sqrt(26)
    said = re.search(r"up to ([\d.]+),", api.summary(job)["warnings"][0]["message"])[1]
    assert float(said) == pytest.approx(0.15 * shift, rel=0.15)


@pytest.mark.parametrize(
    ("request_", "label", "prior"),
    [
        (PLAIN, "x", "normal(0, 0.1)"),
        (PLAIN, "x", "normal(0, 1e-6)"),
        (PLAIN, "w", "student_t(3, 0, 0.001)"),
        (PLAIN, "w", "double_exponential(1, 0.01)"),
        (PLAIN, "Intercept", "normal(0, 0.2)"),
        (PLAIN, "sigma", "lognormal(0, 0.01)"),
        (PLAIN | {"family": "student"}, "nu", "gamma(400, 100)"),
        (GROUPED, "sd(w|shop)", "exponential(30)"),
        (GROUPED, "cor(Intercept,w|shop)", "lkj(50)"),
    ],
)
def test_a_formulas_tight_prior_is_named_first_by_its_label(api, request_, label, prior):
    job = api.run(**request_, priors={f" {label.replace('|', ' | ')}": prior})
    assert named(job)[0] == label and job["converged"]


@pytest.mark.parametrize("seed", range(4))
def test_wide_priors_are_not_named_even_with_few_rows_and_draws(api, seed):
    wide = {"Intercept": "student_t(3, 0, 100)", "x": "normal(0, 100)", "w": "cauchy(0, 50)"}
    wide["sigma"] = ("inv_gamma(0.001, 0.001)", "gamma(0.001, 0.001)", "lognormal(0, 10)", "normal(0, 100)")[seed]
    table = {name: values[:10] for name, values in TABLE.items()}
    assert not named(api.run(formula="y ~ w + x", table=table, priors=wide, seed=seed, options={"iter_sampling": 100}))


def test_defaults_and_the_groups_distribution_are_not_scaled(api):
    separated = {"x": [1, 2, 3, 4, 5, 6], "w": [1, 0, 1, 0, 0, 1], "y": [0, 0, 0, 1, 1, 1]}
    assert not named(api.run(formula="y ~ x", family="bernoulli", table=separated))
    assert not named(api.run(**GROUPED, priors={"sd(x|town)": "normal(0, 20)", "cor(Intercept,x|town)": "lkj(1)"}))


@pytest.mark.parametrize(
    ("model", "data", "wide", "tight", "label"),
    [
        ("bernoulli", COIN["data"], {"alpha": 0.5, "beta": 0.5}, {"alpha": 30}, "theta"),
        ("normal", sample(X[:, 0] + 3), {"mu_sd": 100}, {"mu_sd": 0.5}, "mu"),
        ("normal", sample(X[:8, 0]), {"vari_shape": 0.001, "vari_scale": 0.001}, {"vari_scale": 50}, "vari"),
        ("hierarchical_normal", groups(*SCHOOLS), {"mu_sd": 200}, {"mu_sd": 1}, "mu"),
        ("hierarchical_normal", groups(*SCHOOLS), {"tau_scale": 500}, {"tau_scale": 0.1}, "tau"),
        ("linear_regression", regression(X[:, 2:], ONE), {"lambda": 0.01}, {"lambda": 100}, "A[1,1]"),
        ("normal_mixture", sample(CLUSTERS), {"mu_sd": 100}, {"mu_sd": 1}, "mu[2]"),
        ("normal_mixture", sample(CLUSTERS), {"phi": 1}, {"phi": 200}, "weight"),
        ("normal_mixture", sample(CLUSTERS), {"vari_shape": 0.01, "vari_scale": 0.01}, {"vari_shape": 100}, "sigma"),
        ("gaussian_mixture", sample(TWO_BUMPS), {"mu_sd": 50}, {"mu_sd": 0.5}, "mu"),
        ("gaussian_mixture", sample(TWO_BUMPS), {"phi": 2}, {"phi": 500}, "ratio"),
    ],
)
def test_each_prior_of_a_shipped_model_is_named_only_when_tight(api, model, data, wide, tight, label):
    items = [{"data": own} for own in ({}, wide, tight)]
    batch = api.wait(api.create("batches", {"model": model, "data": data, "items": items, "seed": 1}))
    usual, widened, tightened = sorted(api.read(batch["links"]["jobs"])["jobs"], key=lambda job: job["item"])
    assert (usual["status"], named(usual), widened["status"], named(widened)) == ("succeeded", []) * 2
    assert named(tightened)[0].startswith(label)


def test_a_fixed_default_is_not_scaled_when_a_request_is_repeated(api):
    fit = api.run(model="normal_mixture", data=sample(np.r_[X.ravel(), 30, 31]))
    assert not named(fit) and not named(api.run(**api.read(fit["links"]["request"])))


def test_it_needs_no_kept_draws(api):
    whole = api.run(**TIGHT)["warnings"]
    assert api.run(**TIGHT, variables=["sigma"], keep_draws=False)["warnings"] == whole != []
    assert "mu[2]" in named(api.run(model="normal_mixture", data=sample(CLUSTERS, mu_sd=1), variables=["weight"]))


@pytest.mark.parametrize(
    "request_",
    [TIGHT, TIGHT | {"variables": ["z_b", "z_sigma"]}, {"model": "normal", "data": sample(X[:, 0] + 3, mu_sd=0.5)}],
)
def test_an_extension_is_judged_as_the_one_long_run_is(api, request_):
    fit = api.run(**request_, options={"iter_sampling": 600})
    source = {name: request_[name] for name in ("formula", "model") if name in request_}
    longer = api.run(**source, options={"extend": fit["id"], "iter_sampling": 400})
    whole = api.run(**request_, options={"iter_sampling": 1000})
    assert named(whole) and longer["warnings"][-1] == whole["warnings"][-1]
    assert ("started_again" in codes(longer)) == ("variables" in request_)


def test_only_a_sampled_posterior_is_judged(api):
    assert codes(api.run(**TIGHT, prior_only=True)) == {"prior_only"}
    assert codes(api.run(model="bernoulli", data={"n": 0, "x": [], "alpha": 30})) == {"prior_only"}
    assert not named(api.run(**TIGHT, method="laplace"))
    assert not named(api.run(method="generate", fit=api.run(**TIGHT)["id"]))

"""A fit of the priors alone says so wherever it is shown, and so does every job that comes of it."""

from typing import get_args

import pytest

from harness import COIN, SHORT
from stanserve_common.plot_kinds import Kind
from test_plots import texts

REGRESSION = {"formula": "y ~ x", "table": {"x": [1, 2, 3, 4, 5, 6], "y": [2.1, 2.9, 4.4, 4.8, 6.3, 6.6]}}
NO_VALUES = {"n": 0, "x": [], "mu_sd": 1, "vari_shape": 3, "vari_scale": 2}
NO_OBSERVATIONS = {
    "bernoulli": {"n": 0, "x": []},
    "normal": NO_VALUES,
    "normal_mixture": NO_VALUES,
    "gaussian_mixture": {"n": 0, "x": []},
    "hierarchical_normal": {"J": 0, "y": [], "sigma": [], "mu_sd": 1, "tau_scale": 1},
    "linear_regression": {"n": 0, "N": 1, "M": 1, "x": [], "y": [], "lambda": 1, "noise_sd": 1},
}


def says_so(api, job):
    counts = {[each["code"] for each in shown["warnings"]].count("prior_only") for shown in (job, api.summary(job))}
    has_headline = api.download(job, "summary", format="text").startswith(b"PRIORS ONLY")
    assert counts == {int(has_headline)}
    return has_headline


@pytest.fixture(scope="module")
def prior(api):
    return api.run(**REGRESSION, prior_only=True, options=SHORT)


def test_a_formula_says_so_and_so_does_all_that_comes_of_it(api, prior):
    assert says_so(api, prior)
    assert says_so(api, api.run(formula="y ~ x", options={"extend": prior["id"], "iter_sampling": 10}))
    assert says_so(api, api.run(method="generate", fit=prior["id"], table={"x": [9]}))
    assert says_so(api, api.run(method="evaluate", fit=prior["id"]))
    assert says_so(api, api.run(**REGRESSION, prior_only=True, method="laplace"))


@pytest.mark.parametrize("kind", get_args(Kind))
def test_every_plot_says_so(api, prior, kind):
    if kind == "groups":
        prior = api.run(formula="y ~ (1 | g)", table=REGRESSION["table"] | {"g": list("aabbcc")}, prior_only=True)
    assert any("PRIORS ONLY" in text for text in texts(api, prior, kind))


@pytest.mark.parametrize("model", NO_OBSERVATIONS)
def test_a_shipped_model_without_observations_says_so(api, model):
    assert says_so(api, api.run(model=model, data=NO_OBSERVATIONS[model], options=SHORT))


def test_it_is_the_fits_observations_that_count(api):
    items = [{"data": NO_OBSERVATIONS["bernoulli"]}, {"data": COIN["data"]}]
    batch = api.wait(api.create("batches", {"model": "bernoulli", "items": items, "options": SHORT}))
    empty, full = sorted(api.read(batch["links"]["jobs"])["jobs"], key=lambda job: job["item"])
    assert says_so(api, empty) and not says_so(api, full)
    assert says_so(api, api.run(model="bernoulli", options={"extend": empty["id"], "iter_sampling": 10}))
    assert says_so(api, api.run(method="generate", fit=empty["id"], data=COIN["data"]))
    assert not says_so(api, api.run(method="generate", fit=full["id"], data=NO_OBSERVATIONS["bernoulli"]))


def test_an_ordinary_fit_does_not(api):
    fit = api.run(**REGRESSION, options=SHORT)
    assert not says_so(api, fit) and not any("PRIORS" in text for text in texts(api, fit, "forest"))

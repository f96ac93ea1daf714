"""A formula's default priors leave the data's answer alone. `make calibration` counts their intervals' coverage."""

import numpy as np
import pytest
from scipy import special

from designs import DESIGNS
from harness import labelled


def fit(api, formula, family, table, **more):
    return api.run(formula=formula, family=family, table={k: np.asarray(v).tolist() for k, v in table.items()}, **more)


def flat_posterior(family, table, intercepts, slopes):
    """The mean and sd of a slope under flat priors, on a grid."""
    eta = intercepts[:, None, None] + slopes[:, None] * table["x"]
    cumulant = np.exp(np.minimum(eta, 50)) if family == "poisson" else table.get("n", 1) * np.logaddexp(0, eta)
    weights = special.softmax((table["y"] * eta - cumulant).sum(axis=2)).sum(axis=0)
    return (mean := weights @ slopes), np.sqrt(weights @ (slopes - mean) ** 2)


@pytest.mark.parametrize(
    ("design", "intercepts", "slopes"),
    [
        ("doubling doses", (-8, 1), (0, 1.2)),
        ("steep logistic", (-50, -5), (0.1, 1)),
        ("skewed logistic", (-3, 1), (0, 1.5)),
        ("steep and skewed", (-20, -2), (0.5, 6)),
        ("one far value", (-1, 1), (0, 1.5)),
        ("decaying count", (1, 3), (-1.5, -0.3)),
        ("mostly far controls", (2, 4), (-3.5, -1)),
    ],
)
def test_a_slope_is_as_under_flat_priors(api, design, intercepts, slopes):
    formula, family, _, simulate = DESIGNS[design]
    table = simulate(np.random.default_rng(3))
    mean, sd = flat_posterior(family, table, np.linspace(*intercepts, 150), np.linspace(*slopes, 150))
    row = labelled(api, fit(api, formula, family, table))["x"]
    assert abs(row["mean"] - mean) < 0.45 * sd and row["sd"] == pytest.approx(sd, rel=0.25)


@pytest.mark.parametrize("design", ["rare baseline of 20", "large rate ratio", "clumped count", "one large group"])
def test_far_truths_are_covered(api, design):
    formula, family, truths, simulate = DESIGNS[design]
    rows = labelled(api, fit(api, formula, family, simulate(np.random.default_rng(1))))
    assert all(rows[label]["q2.5"] < truth < rows[label]["q97.5"] for label, truth in truths.items()), rows


ARMS = {"arm": ["a", "b"], "dose": [0, 250], "y": [1000, 0], "n": [20000, 20]}


@pytest.mark.parametrize(
    ("formula", "family", "table"),
    [
        ("y | trials(n) ~ arm", "binomial", ARMS),
        ("y | trials(n) ~ dose", "binomial", ARMS),
        ("y ~ arm + offset(log(n))", "poisson", ARMS),
        ("y ~ arm", "bernoulli", {"arm": np.repeat(ARMS["arm"], ARMS["n"]), "y": np.arange(20020) < 1000}),
    ],
)
def test_none_of_twenty_against_five_percent_proves_nothing(api, formula, family, table):
    rows = list(labelled(api, fit(api, formula, family, table), above=0).values())
    assert rows[1]["p_above"] == pytest.approx(0.105, abs=0.025)


def test_separation_is_tamed_in_any_units(api):
    x = np.random.default_rng(1).normal(size=60)
    jobs = [fit(api, "y ~ x", "bernoulli", {"x": x * unit + 1000 * unit, "y": x > 0}) for unit in (1, 1e-6)]
    usual, other = (labelled(api, job)["x"] for job in jobs)
    assert all(job["converged"] for job in jobs) and 3 < usual["q2.5"] < usual["q97.5"] < 100
    assert other["mean"] * 1e-6 == pytest.approx(usual["mean"], rel=0.05)


def test_the_priors_that_a_job_shows_can_be_given_back(api):
    table = {"x": [0, 1, 2, 4, 8, 100], "n": [10] * 6, "y": [1, 2, 2, 5, 8, 10]}
    job = fit(api, "y | trials(n) ~ x", "binomial", table)
    again = fit(api, "y | trials(n) ~ x", "binomial", table, priors=job["priors"])
    assert again["priors"] == job["priors"]
    assert labelled(api, again)["x"]["mean"] == pytest.approx(labelled(api, job)["x"]["mean"], rel=0.03)
    priors = {"Intercept": "normal(3, 0.001) at the predictors' means"}
    b = np.concatenate(api.draws(fit(api, "y | trials(n) ~ x", "binomial", table, priors=priors))["b"])
    assert b @ [1, np.mean(table["x"])] == pytest.approx(3, abs=0.006)

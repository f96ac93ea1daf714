"""Generated programs, and forecasts. tests/peers/test_outcomes.py holds each family to R."""

from contextlib import suppress

import numpy as np
import pytest

from harness import labelled
from outcomes import CASES
from stanserve_common.formulas.terms import parse
from stanserve_common.problems import StanserveError
from stanserve_core.programs.analysis import analyse
from stanserve_modelling.regression.families import FAMILIES
from stanserve_modelling.regression.fitting.program import model_of
from stanserve_modelling.regression.shape import Shape, precompiled

FORMULAS = (
    "y | weights(w) + cens(c) + trunc(ub = 3) ~ s(x) + (x | g) + ar(t) {}",
    "y | cens(c) ~ x {}",
    "y | weights(w) ~ s(x) + (1 | g)",
    "y | se(s, sigma = TRUE) ~ s(x) {}",
    "y ~ ar(t) {}",
    "y ~ s(x)",
)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_stanc_takes_each_program_without_a_warning_and_finds_the_same_declarations(stan, family):
    own, shapes = "".join(f"; {each.name} ~ s(x) + (1 | g)" for each in family.parameters), []
    for number, formula in enumerate(FORMULAS):
        with suppress(StanserveError):  # Not every family takes every addition.
            shapes.append(Shape.of(parse(formula.format(own)), family.name, family.links[-(number % 2)].name))
    assert len(shapes) >= 2
    for model in map(model_of, shapes):
        analysed = analyse(stan.confinement, model.source)
        assert (analysed.signature, analysed.warnings, analysed.upgrade) == (model.signature, [], None)


def test_formulas_share_a_program_that_holds_none_of_their_text():
    texts = ("wage ~ age + (age | town) + (1 | firm)", "`y; }` ~ poly(x, 2) + (0 + f | a:b) + offset(w)")
    one, other = (model_of(Shape.of(parse(text), "gaussian", None)) for text in texts)
    assert one.id == other.id and one.id in {model_of(shape).id for shape in precompiled()}


def test_a_forecast_is_a_path_from_each_series_last_residual(api):
    case = CASES["gaussian, autoregressive with gaps"]
    table = case.table(np.random.default_rng(1), 400)
    fit = api.run(**case.request, table=table)
    rows, last = labelled(api, fit), max(range(400), key=lambda row: (table["shop"][row] == 2, table["time"][row]))
    a, b, ar, sigma = (rows[label]["mean"] for label in case.truth)
    residual, steps = table["y"][last] - a - b * table["x"][last], np.array([3, 1, 2, 40, 1])
    new = {"x": [0] * 5, "shop": [2, 2, 2, 2, "new"], "time": (table["time"][last] + steps).tolist()}
    draws = {
        name: np.concatenate(own)
        for name, own in api.draws(api.run(method="generate", fit=fit["id"], table=new)).items()
    }
    decay = ar**steps * [1, 1, 1, 1, 0]
    assert draws["y_mean"].mean(axis=0) == pytest.approx(a + decay * residual, abs=0.02)
    noise = draws["y_rep"] - draws["y_mean"]
    assert noise.std(axis=0) == pytest.approx(sigma * np.sqrt((1 - decay**2) / (1 - ar**2)), rel=0.05)
    assert np.cov(noise.T)[1] == pytest.approx(sigma**2 * np.array([ar**2, 1, ar, 0, 0]), abs=0.1)


def test_a_slope_on_an_uncentred_year_fits_as_a_centred_one_does(api):
    rng, year, shop = np.random.default_rng(1), np.tile(np.arange(2000, 2012), 15), np.repeat(np.arange(15), 12)
    y = rng.normal(rng.normal(0, 3, 15)[shop] + rng.normal(1, 0.5, 15)[shop] * (year - 2005.5))
    jobs = [
        api.run(
            formula="y ~ year + (year | shop)", table={"y": y.tolist(), "year": own.tolist(), "shop": shop.tolist()}
        )
        for own in (year, year - 2005.5)
    ]
    assert all(job["converged"] and job["progress"]["try"] == 1 for job in jobs)
    raw, centred = (labelled(api, job) for job in jobs)
    assert raw["sd(year|shop)"]["mean"] == pytest.approx(centred["sd(year|shop)"]["mean"], rel=0.02)
    assert raw["sd(Intercept|shop)"]["mean"] == pytest.approx(2005.5 * raw["sd(year|shop)"]["mean"], rel=0.01)
    raw, centred = (
        api.rows(api.run(method="generate", fit=job["id"], table={"year": [at] * 2, "shop": [3, 99]}))
        for job, at in zip(jobs, (2011, 5.5), strict=True)
    )
    for name in ("y_mean[1]", "y_mean[2]"):
        assert raw[name]["sd"] == pytest.approx(centred[name]["sd"], rel=0.08)
        assert raw[name]["mean"] == pytest.approx(centred[name]["mean"], abs=0.1 * centred[name]["sd"])


@pytest.mark.parametrize(
    ("formula", "family", "own"),
    [
        (
            "t | weights(w) + cens(c, t + 0.5) + trunc(lb = -2, ub = 4 + w) + se(0.3, sigma = TRUE) ~ x",
            "student",
            "sigma nu",
        ),
        ("k | cens(c, k + 2) ~ x", "hurdle_negbinomial", "shape hu"),
    ],
)
def test_the_programs_density_is_the_prior_and_the_sum_of_log_lik(api, formula, family, own):
    """The two are written apart, in Stan and from SciPy."""
    rng, own = np.random.default_rng(1), own.split()
    table = {"x": rng.normal(size=80), "w": rng.integers(4, size=80), "c": rng.choice([-1, 0, 0, 0, 1, 2], 80)}
    table |= {
        "t": np.clip(rng.normal(table["x"]), -1.9, 3.4),
        "k": rng.negative_binomial(2, 0.3, 80) * (table["w"] > 0),
    }
    priors = {"Intercept": "normal(0, 3)", "x": "normal(0, 3)"}
    priors |= {name: "beta(1, 1)" if name == "hu" else "lognormal(0, 1)" for name in own}
    request = {"formula": formula, "family": family, "table": {name: cells.tolist() for name, cells in table.items()}}
    job = api.run(
        **request, priors=priors, variables=["b", "log_lik", *own], options={"iter_sampling": 50, "effort": 1}
    )
    draws = {name: np.concatenate(chains) for name, chains in api.draws(job).items()}
    total = draws["log_lik"].sum(axis=1) - np.square(draws["b"]).sum(axis=1) / 18
    for name, value in ((name, draws[name][:, 0]) for name in own):  # Each with the Jacobian of its bounds.
        total += np.log(value * (1 - value)) if name == "hu" else -(np.log(value) ** 2) / 2
        total += np.log1p(-1 / value) if name == "nu" else 0
    assert np.ptp(np.concatenate(api.stats(job)["lp__"]) - total) < 1e-6

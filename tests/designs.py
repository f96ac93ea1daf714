"""Simulated tables with known coefficients, on which a default prior could move the answer."""

import numpy as np
from scipy.special import expit

from outcomes import CASES


def binary(rng, eta, **columns):
    return columns | {"y": rng.binomial(1, expit(eta))}


def ordinary(rng):
    x, z = rng.normal(size=(2, 100))
    return binary(rng, 0.8 * x - 0.5, x=x, z=z)


def doses(rng):
    x = np.append(0, 2 ** np.arange(11))
    return {"x": x, "n": np.full(12, 10), "y": rng.binomial(10, expit(0.35 * x - 2.5))}


def steep(rng, rows=400):
    x = rng.uniform(0, 100, rows)
    return binary(rng, 0.4 * (x - 50), x=x)


def skewed(rng):
    x = rng.lognormal(0, 2, 200)
    return binary(rng, 0.5 * x - 1, x=x)


def steep_and_skewed(rng):
    """As with the weights of mammals, the mean lies far beyond where the outcome changes."""
    x = rng.lognormal(1, 3, 200)
    return binary(rng, 2 * x - 6, x=x)


def far_value(rng):
    x = np.append(rng.normal(size=199), 1e5)
    return binary(rng, 0.5 * x, x=x)


def rare_level(rng):
    chances = expit(np.array([-3, -4]))
    return {"arm": np.array(["a", "b"]), "n": np.array([20000, 40]), "y": rng.binomial([20000, 40], chances)}


def rare_baseline(rng):
    n = np.append(40, np.full(19, 500))
    return {
        "arm": np.array(list("abcdefghijklmnopqrst")),
        "n": n,
        "y": rng.binomial(n, expit(np.where(n > 40, 0, -2.5))),
    }


def decay(rng, shape=None):
    x = rng.lognormal(1, 2, 100)
    return {"x": x, "y": rng.poisson(np.exp(2 - 0.8 * x) * (rng.gamma(shape, 1 / shape, 100) if shape else 1))}


def far_controls(rng):
    x = np.append(rng.uniform(0, 3, 30), rng.uniform(1000, 5000, 100))
    return {"x": x, "y": rng.poisson(np.exp(3 - 2 * x))}


def large_ratio(rng):
    is_exposed = np.arange(20) >= 10
    return {"exposed": is_exposed, "y": rng.poisson(np.exp(8 * is_exposed - 0.5))}


def clumped(rng):
    x = rng.normal(size=300)
    return {"x": x, "y": rng.poisson(np.exp(2 + 0.5 * x) * rng.gamma(0.05, 20, 300))}


def thresholds(rng):
    x, g = rng.uniform(-10, 10, 600), np.arange(600) % 12
    return binary(rng, 1.5 * x + rng.normal(0, 6, 12)[g], x=x, g=g)


def one_large_group(rng):
    g = np.append(np.zeros(2000, int), np.arange(30) % 10 + 1)
    return {"g": g, "y": rng.normal(0, 20, 11)[g] + rng.normal(size=len(g))}


def outliers(rng):
    x = rng.lognormal(0, 1.5, 60)
    return {"x": x, "y": 2 * x + rng.standard_t(2, 60)}


def extreme(name, rows, changes, *labels):
    """Return one of the families' cases, with some true values changed."""
    case = CASES[name]
    truth = case.truth | changes

    def simulate(rng):
        return {column: np.array(cells) for column, cells in case.table(rng, rows, truth).items()}

    return case.formula, case.family, {label: truth[label] for label in labels}, simulate


# Each has a formula, a family, the true values by label, and a function that draws a table.
DESIGNS = {
    "ordinary logistic": ("y ~ x + z", "bernoulli", {"x": 0.8, "z": 0}, ordinary),
    "doubling doses": ("y | trials(n) ~ x", "binomial", {"Intercept": -2.5, "x": 0.35}, doses),
    "steep logistic": ("y ~ x", "bernoulli", {"x": 0.4}, steep),
    "steep, often separated": ("y ~ x", "bernoulli", {"x": 0.4}, lambda rng: steep(rng, 60)),
    "skewed logistic": ("y ~ x", "bernoulli", {"x": 0.5}, skewed),
    "steep and skewed": ("y ~ x", "bernoulli", {"x": 2}, steep_and_skewed),
    "one far value": ("y ~ x", "bernoulli", {"x": 0.5}, far_value),
    "rare level": ("y | trials(n) ~ arm", "binomial", {"arm[b]": -1}, rare_level),
    "rare baseline of 20": ("y | trials(n) ~ arm", "binomial", {"arm[b]": 2.5}, rare_baseline),
    "decaying count": ("y ~ x", "poisson", {"Intercept": 2, "x": -0.8}, decay),
    "decaying, overdispersed": ("y ~ x", "negbinomial", {"x": -0.8}, lambda rng: decay(rng, 2)),
    "mostly far controls": ("y ~ x", "poisson", {"x": -2}, far_controls),
    "large rate ratio": ("y ~ exposed", "poisson", {"exposed[TRUE]": 8}, large_ratio),
    "clumped count": ("y ~ x", "negbinomial", {"x": 0.5, "shape": 0.05}, clumped),
    "steep within groups": ("y ~ x + (1 | g)", "bernoulli", {"x": 1.5, "sd(Intercept|g)": 6}, thresholds),
    "one large group": ("y ~ (1 | g)", "gaussian", {"Intercept": 0, "sd(Intercept|g)": 20}, one_large_group),
    "skewed, with outliers": ("y ~ x", "student", {"x": 2}, outliers),
    "nine in ten censored": extreme("weibull, right-censored", 300, {"Intercept": 4, "shape": 1}, "Intercept", "x"),
    "steeply changing spread": extreme(
        "gamma, with a formula for its shape", 100, {"shape~Intercept": 4, "shape~x": 2}, "shape~x"
    ),
    "steep ratings": extreme(
        "cumulative, with groups", 150, {"x": 6, "threshold[1|2]": -6, "threshold[3|4]": 5}, "x", "threshold[1|2]"
    ),
    "a rare category": extreme(
        "categorical", 300, {"train~Intercept": -4, "train~x": -1.5}, "train~Intercept", "train~x"
    ),
    "mostly extra zeros": extreme("zero_inflated_negbinomial", 200, {"Intercept": 6, "zi": 0.9}, "Intercept", "x"),
    "rare, steep costs": extreme("hurdle_lognormal", 200, {"x": 4, "hu": 0.92}, "x", "sigma"),
    "nearly all ones, truncated": extreme("poisson, truncated", 200, {"Intercept": -2}, "Intercept", "x"),
    "six studies": extreme("gaussian, with standard errors", 6, {"sd(Intercept|study)": 3}, "x", "sd(Intercept|study)"),
    "a slow series": extreme("gaussian, autoregressive with gaps", 100, {"ar[1]": 0.95}, "Intercept", "ar[1]"),
}

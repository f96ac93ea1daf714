"""A model for each family and each kind of term: how to simulate its table, and how R fits it.

The simulations are written from each model's definition, with nothing of the service's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Case:
    formula: str
    family: str
    truth: dict  # By label.
    # Given a generator, the table's predictors as attributes of `t` and the values of `truth` in order, it returns the
    # table's other columns.
    outcome: Callable
    # R's call on the table `d`. Its first coefficients are the first of `truth`.
    r: str = ""
    link: str | None = None
    r_mean: str | None = "predict(fit, d, type = 'response')"
    is_same_likelihood: bool = True  # Whether R's logLik is the sum of our log_lik.
    more: dict = field(default_factory=dict)

    @property
    def request(self):
        return {"formula": self.formula, "family": self.family, "link": self.link} | self.more

    def table(self, rng, rows, values=None):
        t = Predictors(rng, rows)
        made = self.outcome(rng, t, *(values or self.truth).values())
        return {name: np.asarray(cells).tolist() for name, cells in (vars(t) | made).items()}


class Predictors:
    def __init__(self, rng, rows):
        self.x, self.w = rng.normal(size=rows), rng.integers(1, 4, rows)
        self.g = np.minimum(rng.geometric(0.06, rows), 30) - 1  # Of very unequal sizes.
        self.n = rng.integers(1, 30, rows)


def effects(rng, t, sd):
    return rng.normal(0, sd, 30)[t.g]


def negative_binomial(rng, mean, shape):
    return rng.poisson(mean * rng.gamma(shape, 1 / shape, len(mean)))


def positive(draw):
    """Draw again wherever a count is 0."""
    y = draw()
    while (y == 0).any():
        y = np.where(y == 0, draw(), y)
    return y


def zeroed(rng, chance, y):
    return {"y": np.where(rng.random(len(y)) < chance, 0, y)}


def censored_every_way(rng, t, a, b, sigma):
    """A third of the rows are only seen between two visits. No value is seen below 1 or above 8."""
    y = rng.lognormal(a + b * t.x, sigma)
    kind = np.select([y < 1, y > 8, t.w == 1], [-1, 1, 2], 0)
    return {"y": np.where(kind == 2, np.minimum(np.floor(y), 7), np.clip(y, 1, 8)), "c": kind, "end": np.floor(y) + 1}


def survival(rng, t, a, b, shape):
    y, end = (
        np.exp(a + b * t.x) / special.gamma(1 + 1 / shape) * rng.weibull(shape, len(t.x)),
        rng.uniform(0, 9, len(t.x)),
    )
    return {"y": np.minimum(y, end), "c": y > end}


def ratings(noise):
    def simulate(rng, t, low, middle, high, b, sd=0):
        latent = b * t.x + effects(rng, t, sd) + noise(rng, len(t.x))
        return {"y": 1 + np.searchsorted([low, middle, high], latent)}

    return simulate


def choices(rng, t, *b):
    utility = np.column_stack([0 * t.x, b[0] + b[1] * t.x, b[2] + b[3] * t.x]) + rng.gumbel(size=(len(t.x), 3))
    return {"y": np.array(["bus", "car", "train"])[utility.argmax(axis=1)]}


def series(rng, t, ar, sd):
    """Five series, from which about half the times are missing. The rows are in no order."""
    rows = len(t.x)
    values = rng.normal(0, sd, (2 * rows // 5, 5))
    values[0] /= np.sqrt(1 - ar**2)
    for time in range(1, len(values)):
        values[time] += ar * values[time - 1]
    time, shop = np.divmod(rng.choice(values.size, rows, replace=False), 5)
    return {"time": time, "shop": shop}, values[time, shop]


def autoregressive(rng, t, a, b, ar, sigma):
    places, residuals = series(rng, t, ar, sigma)
    return places | {"y": a + b * t.x + residuals}


def autoregressive_counts(rng, t, a, b, ar, sd):
    places, residuals = series(rng, t, ar, sd)
    return places | {"y": rng.poisson(np.exp(a + b * t.x + residuals))}


def shares(rng, t, a, b, phi):
    mean = special.ndtr(a + b * t.x)
    return {"y": np.clip(rng.beta(mean * phi, (1 - mean) * phi), 1e-300, 1 - 1e-16)}


def overdispersed(rng, t, a, b, phi):
    mean = special.expit(a + b * t.x)
    return {"y": rng.binomial(t.n, rng.beta(mean * phi, (1 - mean) * phi))}


def costs(rng, t, a, b, c, d):
    return {"y": np.exp(a + b * t.x - c - d * t.x) * rng.gamma(np.exp(c + d * t.x))}


def studies(rng, t, a, b, sd):
    return {"y": rng.normal(a + b * t.x, np.hypot(sd, 2 / t.w)), "s": 2 / t.w, "study": np.arange(len(t.x))}


LINE, CUTS = {"Intercept": 1.0, "x": 0.5}, {"threshold[1|2]": -1.5, "threshold[2|3]": 0.0, "threshold[3|4]": 1.0}
RATINGS = {"coords": {"y": [1, 2, 3, 4]}}
CASES = {
    "lognormal, censored every way": Case(
        "y | cens(c, end) ~ x",
        "lognormal",
        LINE | {"sigma": 0.8},
        censored_every_way,
        "survreg(Surv(y, end, c(2, 1, 0, 3)[c + 2], type = 'interval') ~ x, d, dist = 'lognormal')",
        r_mean="exp(predict(fit, type = 'lp') + fit$scale^2 / 2)",
    ),
    "weibull, right-censored": Case(
        "y | cens(c) ~ x",
        "weibull",
        {"x": 0.5, "Intercept": 1.0, "shape": 1.5},
        lambda rng, t, b, a, shape: survival(rng, t, a, b, shape),
        "first(survreg(Surv(y, !c) ~ x, d), 'x')",
        r_mean="predict(fit) * gamma(1 + fit$scale)",
    ),
    "gamma, with a formula for its shape": Case(
        "y ~ x; shape ~ x",
        "gamma",
        LINE | {"shape~Intercept": 0.7, "shape~x": -0.4},
        costs,
        "glmmTMB(y ~ x, d, Gamma('log'), dispformula = ~x)",
    ),
    "beta, probit": Case(
        "y ~ x",
        "beta",
        {"Intercept": -0.4, "x": 0.3, "phi": 12},
        shares,
        "glmmTMB(y ~ x, d, beta_family('probit'))",
        "probit",
    ),
    "beta_binomial": Case(
        "y | trials(n) ~ x",
        "beta_binomial",
        LINE | {"phi": 5},
        overdispersed,
        "glmmTMB(cbind(y, n - y) ~ x, d, betabinomial)",
        r_mean="d$n * predict(fit, type = 'response')",
    ),
    "zero_inflated_poisson, with groups and a formula for zi": Case(
        "y ~ x + (1 | g); zi ~ x",
        "zero_inflated_poisson",
        LINE | {"zi~Intercept": -0.8, "zi~x": 0.6, "sd(Intercept|g)": 0.4},
        lambda rng, t, a, b, c, d, sd: zeroed(
            rng, special.expit(c + d * t.x), rng.poisson(np.exp(a + b * t.x + effects(rng, t, sd)))
        ),
        "glmmTMB(y ~ x + (1 | g), d, poisson, ziformula = ~x)",
        is_same_likelihood=False,
    ),
    "zero_inflated_negbinomial": Case(
        "y ~ x",
        "zero_inflated_negbinomial",
        {"Intercept": 2.0, "x": 0.5, "shape": 3, "zi": 0.3},
        lambda rng, t, a, b, shape, zi: zeroed(rng, zi, negative_binomial(rng, np.exp(a + b * t.x), shape)),
        "first(glmmTMB(y ~ x, d, nbinom2, ziformula = ~1), 1:2)",
    ),
    "hurdle_poisson": Case(
        "y ~ x",
        "hurdle_poisson",
        {"Intercept": 0.2, "x": 0.5, "hu": 0.4},
        lambda rng, t, a, b, hu: zeroed(rng, hu, positive(lambda: rng.poisson(np.exp(a + b * t.x)))),
        "first(glmmTMB(y ~ x, d, truncated_poisson, ziformula = ~1), 1:2)",
    ),
    "hurdle_negbinomial": Case(
        "y ~ x",
        "hurdle_negbinomial",
        LINE | {"shape": 2, "hu": 0.4},
        lambda rng, t, a, b, shape, hu: zeroed(
            rng, hu, positive(lambda: negative_binomial(rng, np.exp(a + b * t.x), shape))
        ),
        "first(glmmTMB(y ~ x, d, truncated_nbinom2, ziformula = ~1), 1:2)",
    ),
    "hurdle_gamma, with a formula for hu": Case(
        "y ~ x; hu ~ x",
        "hurdle_gamma",
        LINE | {"hu~Intercept": -0.5, "hu~x": -0.7, "shape": 2},
        lambda rng, t, a, b, c, d, shape: zeroed(
            rng, special.expit(c + d * t.x), rng.gamma(shape, np.exp(a + b * t.x) / shape)
        ),
        "first(glmmTMB(y ~ x, d, ziGamma('log'), ziformula = ~x), 1:4)",
    ),
    "hurdle_lognormal": Case(
        "y ~ x",
        "hurdle_lognormal",
        LINE | {"sigma": 0.7, "hu": 0.3},
        lambda rng, t, a, b, sigma, hu: zeroed(rng, hu, rng.lognormal(a + b * t.x, sigma)),
        "lm(log(y) ~ x, d[d$y > 0, ])",
        r_mean="mean(d$y > 0) * exp(predict(fit, d) + sigma(fit)^2 / 2)",
        is_same_likelihood=False,
    ),
    "cumulative, with groups": Case(
        "y ~ x + (1 | g)",
        "cumulative",
        CUTS | {"x": 0.8, "sd(Intercept|g)": 0.7},
        ratings(lambda rng, rows: rng.logistic(size=rows)),
        "clmm(ordered(y) ~ x + (1 | g), data = transform(d, g = factor(g)))",
        r_mean=None,
        is_same_likelihood=False,
        more=RATINGS,
    ),
    "cumulative, cloglog": Case(
        "y ~ x",
        "cumulative",
        CUTS | {"x": 0.8},
        ratings(lambda rng, rows: -rng.gumbel(size=rows)),
        "clm(y ~ x, data = transform(d, y = ordered(y)), link = 'cloglog')",
        "cloglog",
        r_mean="predict(fit, data.frame(x = d$x))$fit",
        more=RATINGS,
    ),
    "categorical": Case(
        "y ~ x",
        "categorical",
        {"car~Intercept": 0.5, "car~x": 0.8, "train~Intercept": -1.0, "train~x": -0.5},
        choices,
        "nnet::multinom(y ~ x, d, trace = FALSE)",
        r_mean="fitted(fit)",
        more={"coords": {"y": ["bus", "car", "train"]}},
    ),
    "poisson, truncated": Case(
        "y | trunc(lb = 1) ~ x",
        "poisson",
        {"Intercept": 0.2, "x": 0.5},
        lambda rng, t, a, b: {"y": positive(lambda: rng.poisson(np.exp(a + b * t.x)))},
        "glmmTMB(y ~ x, d, truncated_poisson)",
    ),
    "gaussian, with standard errors": Case(
        "y | se(s) ~ x + (1 | study)",
        "gaussian",
        LINE | {"sd(Intercept|study)": 0.8},
        studies,
        "lme(y ~ x, d, ~ 1 | study, weights = varFixed(~ I(s^2)), control = lmeControl(sigma = 1), method = 'ML')",
        r_mean=None,
        is_same_likelihood=False,
    ),
    "gaussian, autoregressive with gaps": Case(
        "y ~ x + ar(time, shop)",
        "gaussian",
        LINE | {"ar[1]": 0.7, "sigma": 1.0},
        autoregressive,
        "gls(y ~ x, d, corAR1(form = ~ time | shop), method = 'ML')",
        r_mean=None,
    ),
    "poisson, autoregressive with gaps": Case(
        "y ~ x + ar(time, shop)",
        "poisson",
        {"Intercept": 2.0, "x": 0.5, "ar[1]": 0.7, "sderr": 0.4},
        autoregressive_counts,
        "glmmTMB(y ~ x + ou(0 + numFactor(time) | shop), d, poisson)",
        r_mean=None,
        is_same_likelihood=False,
    ),
}
# test_formulas.py and peers/test_r.py hold these to other fits.
PRECOMPILED = {
    "gaussian, with nested groups": Case(
        "y ~ x + (1 | g / w)",
        "gaussian",
        LINE | {"sigma": 1.0, "sd(Intercept|g)": 0.7, "sd(Intercept|g:w)": 0.5},
        lambda rng, t, a, b, sigma, outer, inner: {
            "y": rng.normal(a + b * t.x + effects(rng, t, outer) + rng.normal(0, inner, (30, 4))[t.g, t.w], sigma)
        },
    ),
    "student": Case(
        "y ~ x",
        "student",
        LINE | {"sigma": 1.0, "nu": 7},
        lambda rng, t, a, b, sigma, nu: {"y": a + b * t.x + sigma * rng.standard_t(nu, len(t.x))},
    ),
    "bernoulli": Case(
        "y ~ x", "bernoulli", LINE, lambda rng, t, a, b: {"y": rng.binomial(1, special.expit(a + b * t.x))}
    ),
    "binomial, with groups": Case(
        "y | trials(n) ~ x + (1 | g)",
        "binomial",
        LINE | {"sd(Intercept|g)": 0.7},
        lambda rng, t, a, b, sd: {"y": rng.binomial(t.n, special.expit(a + b * t.x + effects(rng, t, sd)))},
    ),
    "negbinomial": Case(
        "y ~ x",
        "negbinomial",
        LINE | {"shape": 2},
        lambda rng, t, a, b, shape: {"y": negative_binomial(rng, np.exp(a + b * t.x), shape)},
    ),
}
# A weight is no part of a simulation, so this has no calibration.
WEIGHTED = Case(
    "y | weights(w) ~ x",
    "bernoulli",
    {"Intercept": -1.0, "x": 0.5},
    lambda rng, t, a, b: {"y": (rng.random(len(t.x)) > np.exp(-np.exp(a + b * t.x))).astype(int)},
    "glm(y ~ x, binomial('cloglog'), d, weights = w)",
    "cloglog",
)

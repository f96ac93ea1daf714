"""The programs that are timed, each with seeded data."""

import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import integrate, special

# The inputs that give a shipped model the priors of the plain program.
PLAIN_PRIORS = {
    "hierarchical_normal": {"mu_sd": 5, "tau_scale": 5},
    "linear_regression": {"lambda": 1, "noise_sd": 1, "fit_intercept": 0},
}


@dataclass(frozen=True)
class Work:
    name: str
    program: str
    data: dict
    shipped: str | None = None  # The shipped model with the same posterior.

    def novel(self):
        """The same, under a program that no side has built."""
        return replace(self, program=f"// {uuid.uuid4()}\n{self.program}")


def make_work(name, shipped=None, **data):
    program = (Path(__file__).parent / "programs" / f"{name}.stan").read_text()
    return Work(name, program, {key: np.asarray(value).tolist() for key, value in data.items()}, shipped)


def regression(n):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n, 10))
    y = x @ rng.normal(size=(10, 2)) + rng.normal(size=(n, 2))
    return make_work("regression", "linear_regression", n=n, N=10, M=2, x=x.round(4), y=y.round(4))


def mixture(n):
    rng = np.random.default_rng(2)
    return make_work("mixture", "gaussian_mixture", n=n, x=rng.normal(3 * (rng.random(n) < 0.4)).round(4))


def wide(columns):
    return make_work("wide", columns=columns)


def coins(count):
    rng = np.random.default_rng(4)
    return [{"n": 100, "x": rng.binomial(1, share, 100).tolist()} for share in rng.uniform(0.1, 0.9, count)]


def studies(count):
    rng = np.random.default_rng(5)
    return [SCHOOLS.data | {"y": rng.normal(8, SCHOOLS.data["sigma"]).round().tolist()} for _ in range(count)]


def _logistic(rng):
    x = rng.normal(size=(2000, 20))
    return make_work("logistic", n=2000, k=20, x=x, y=rng.binomial(1, special.expit(x @ rng.normal(0, 0.5, 20))))


def _multilevel(rng):
    group, x, effects = rng.integers(40, size=400), rng.normal(size=400), rng.normal(0, 0.5, size=(40, 2))
    y = rng.normal(1 + effects[group, 0] + (2 + effects[group, 1]) * x)
    return make_work("multilevel", n=400, groups=40, group=group + 1, x=x, y=y)


def _counts(rng):
    x, log_exposure = rng.normal(size=(300, 5)), rng.normal(2, 0.3, 300)
    y = rng.negative_binomial(5, 5 / (5 + np.exp(log_exposure + x @ rng.normal(0, 0.3, 5))))
    return make_work("counts", n=300, k=5, x=x, log_exposure=log_exposure, y=y)


def _garch(rng):
    y, variance = [0.0], 1.0
    for _ in range(499):
        variance = 0.3 + 0.3 * y[-1] ** 2 + 0.4 * variance
        y.append(rng.normal(0, variance**0.5))
    return make_work("garch", n=500, y=y)


def _gaussian_process(rng):
    x = np.linspace(0, 10, 50)
    return make_work("gaussian_process", n=50, x=x, y=rng.normal(np.sin(x), 0.3))


def _epidemic(rng):
    def change(share, _):
        return -share[0] * share[1], (share[0] - 0.35) * share[1]

    share = integrate.odeint(change, [0.99, 0.01], np.arange(26))[1:]
    return make_work("epidemic", n=25, day=np.arange(1.0, 26), infected=rng.poisson(1000 * share[:, 1] + 1))


def _hidden_markov(rng):
    state = np.cumsum(rng.random(200) < 0.1) % 2
    return make_work("hidden_markov", n=200, y=rng.normal(4 * state - 2))


BERNOULLI = make_work("bernoulli", "bernoulli", n=100, x=[1] * 22 + [0] * 78)
SCHOOLS = make_work(
    "eight_schools", "hierarchical_normal", J=8, y=[28, 8, -3, 7, -1, 1, 18, 12], sigma=[15, 10, 16, 11, 9, 11, 10, 18]
)
_MAKERS = (_logistic, _multilevel, _counts, _garch, _gaussian_process, _epidemic, _hidden_markov)
VARIED = [SCHOOLS, regression(300), mixture(500), *(make(np.random.default_rng(3)) for make in _MAKERS)]

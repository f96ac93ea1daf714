"""A varied set of posteriors for judging the sampler, each with seeded data."""

from dataclasses import replace

import numpy as np
from scipy import interpolate, special

from workloads import BERNOULLI, SCHOOLS, VARIED, make_work


def _named(name, program, **data):
    return replace(make_work(program, **data), name=name)


def _correlated(name, x, noise):
    rng = np.random.default_rng(6)
    y = 10 * noise + x @ (rng.normal(size=x.shape[1]) * noise / x.std(axis=0)) + rng.normal(0, noise, len(x))
    return _named(name, "correlated", n=len(x), k=x.shape[1], x=x, y=y)


def _regressions(rng):
    height, male = rng.normal(170, 9, 1000), rng.integers(2, size=1000)
    yield _correlated("interaction", np.c_[height, male, height * male], 0.9)
    yield _correlated("trend in years", np.arange(1950.0, 2012)[:, None], 1.1)
    yield _correlated("cubic, in thousands", np.vander(rng.uniform(20, 70, 300), 4)[:, :3], 20_000)
    for k in (25, 100):
        factors = rng.normal(size=(1000, 3)) @ rng.normal(size=(3, k))
        yield _correlated(f"{k} inputs, 3 factors", 5 + factors + 0.1 * rng.normal(size=(1000, k)), 0.2)


def _growth(rng):
    individual, age = np.repeat(np.arange(30), 5), np.tile([8.0, 15, 22, 29, 36], 30)
    weight = rng.normal(rng.normal(106, 14, 30)[individual] + rng.normal(6.2, 0.5, 30)[individual] * age, 6)
    return _named("growth curves", "growth", n=150, individuals=30, individual=individual + 1, age=age, weight=weight)


def _grouped_logistic(rng, centred):
    group, x = rng.integers(50, size=1000), rng.normal(1, 1, 1000)
    y = rng.binomial(1, special.expit(rng.normal(-0.5, 1, 50)[group] + 0.5 * x))
    name = f"grouped logistic, {'centred' if centred else 'non-centred'}"
    return _named(name, "grouped_logistic", n=1000, groups=50, group=group + 1, x=x, y=y, centred=centred)


def _spline(rng):
    x = np.sort(rng.random(200))
    basis = interpolate.BSpline.design_matrix(x, np.r_[0, 0, 0, np.linspace(0, 1, 13), 1, 1, 1], 3).toarray()
    return _named("spline", "spline", n=200, knots=15, basis=basis, y=rng.normal(np.sin(7 * x), 0.3))


def _item_response(rng):
    person, item = np.indices((100, 20)).reshape(2, -1)
    odds = rng.lognormal(0, 0.3, 20)[item] * (rng.normal(size=100)[person] - rng.normal(size=20)[item])
    counts = {"n": 2000, "people": 100, "items": 20}
    answers = {"person": person + 1, "item": item + 1, "correct": rng.binomial(1, special.expit(odds))}
    return _named("item response", "item_response", **counts, **answers)


def _volatility(rng):
    h = [0.0]
    for _ in range(299):
        h.append(0.95 * h[-1] + rng.normal(0, 0.25))
    return _named("volatility", "volatility", n=300, y=rng.normal(0, np.exp((np.array(h) - 1) / 2)))


def many_means(count, centred):
    """The errors are small where the centred form suits the data, and large where the other does."""
    rng = np.random.default_rng(7)
    sigma = rng.uniform(0.5, 1.5, count) * (0.5 if centred else 2.5)
    name = f"{count:,} means, {'centred' if centred else 'non-centred'}"
    return _named(
        name, "many_means", J=count, y=rng.normal(rng.normal(3, 2, count), sigma), sigma=sigma, centred=centred
    )


def shape(name, number, size, setting=0, scale=1):
    return _named(name, "shapes", shape=number, n=size, scale=np.broadcast_to(scale, size), setting=setting)


def _seeded(make, *arguments):
    return make(np.random.default_rng(8), *arguments)


REGRESSIONS = list(_seeded(_regressions))
HIERARCHICAL = [
    SCHOOLS,
    next(work for work in VARIED if work.name == "multilevel"),
    *map(_seeded, (_growth, _spline, _item_response, _volatility)),
    *(_seeded(_grouped_logistic, centred) for centred in (0, 1)),
]
LARGE = [
    *(shape(f"{size:,} normals", 1, size, scale=np.geomspace(0.01, 100, size)) for size in (1000, 10_000)),
    *(many_means(size, centred) for size in (1000, 10_000) for centred in (0, 1)),
]
THOUSANDS = [shape("5,000 of Student's t, 10 degrees", 2, 5000, 10), shape("3,000 logistic values", 7, 3000)]
OTHERS = [
    BERNOULLI,
    *(work for work in VARIED if work not in HIERARCHICAL),
    shape("scales from 1e-6 to 1e6", 1, 13, scale=np.geomspace(1e-6, 1e6, 13)),
    shape("Student's t, 4 degrees", 2, 10, 4),
    shape("banana", 5, 2, 0.5),
    shape("autoregression of 200", 6, 200, 0.95),
]

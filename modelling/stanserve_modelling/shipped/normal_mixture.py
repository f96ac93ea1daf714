"""The priors of `normal_mixture`, and where its chains start, from a quick fit by expectation-maximisation."""

import math
from typing import Any, NamedTuple

import numpy as np

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.shipped.rules import (
    START_DISTANCES,
    WEAK_SHAPE,
    Choice,
    Given,
    Rule,
    centred,
    describe,
    describe_normal,
    prior_on,
)

_PRIORS = ("mu_sd", "vari_shape", "vari_scale")
_MOST_COMPONENTS = 50
_MOST_POINTS = 2000
# A component that may be empty has only its prior, so that weighs as much as twice this many points.
_FIRM_SHAPE = 1.0
# Every component is needed if the log likelihood falls by this much with one fewer, which chance seldom gives.
_NEEDED = 10
# A fit whose log likelihood is this far below the best one's gets no chain.
_NEGLIGIBLE = 3


class _Mixture(NamedTuple):
    log_likelihood: float
    weights: Floats
    means: Floats
    variances: Floats
    memberships: Floats  # [component, point], for the points that `_spaced` keeps.


def _choose(given: Given) -> Choice:
    n, components = given.whole("n"), given.whole("K", 1, _MOST_COMPONENTS)
    x, phi = given.finite("x", n), given.positive("phi")
    assert phi
    mu_sd, shape, scale = map(given.positive, _PRIORS)
    mean, deviations = centred(x) if n else (0.0, x)
    fits = []
    if len(np.unique(x)) < 2 * components:
        reason = f"x needs at least {2 * components} different values for the priors to be scaled by it."
        given.require(_PRIORS, reason)
        assert shape and scale
        unit = math.sqrt(scale / shape)
    else:
        unit = float(deviations.std())
        standard = np.sort(deviations / unit)
        fits = _fit(standard, components)
        shape, standard_scale = _variance_prior(standard, fits[0], shape)
        scale = scale or unit**2 * standard_scale
    mu_mean = 0.0 if mu_sd else float(mean)
    mu_sd = mu_sd or float(np.ptp(x))

    inputs = {"mu_mean": mu_mean, "mu_sd": mu_sd, "vari_shape": shape, "vari_scale": scale}
    priors = {
        "weight": describe("dirichlet", phi),
        "mu": describe_normal(mu_mean, mu_sd) + ", ordered",
        "sigma^2": describe("inv_gamma", shape, scale),
    }
    starts = [_start(fits[i % len(fits)], distance, n, unit) for i, distance in enumerate(START_DISTANCES) if fits]
    settable = {
        ("phi",): prior_on("weight", "dirichlet", phi),
        ("mu_sd",): prior_on("mu", "normal", mu_mean, mu_sd),
        ("vari_shape", "vari_scale"): prior_on("sigma", "inv_gamma_of_square", shape, scale),
    }
    return Choice(priors, inputs | {"x_centre": mean, "x_unit": unit}, starts, settable)


def _variance_prior(x: Floats, fit: _Mixture, shape: float | None) -> tuple[float, float]:
    """Return an inverse gamma's shape and scale. It lies at the narrowest component's variance, so as to widen none."""
    components, points, distinct = len(fit.means), _spaced(x), np.unique(x)
    own = [points[fit.memberships.argmax(axis=0) == number] for number in range(components)]
    if min(len(np.unique(values)) for values in own) < 3 or (
        components > 1 and fit.log_likelihood - _fit(x, components - 1)[0].log_likelihood < _NEEDED
    ):
        shape = shape or _FIRM_SHAPE
        return shape, shape * float(fit.variances.min())
    shape = shape or WEAK_SHAPE
    # The step of rounded data keeps a component from collapsing onto some equal values.
    step = float(np.diff(distinct).min()) if len(distinct) < len(x) else 0
    return shape, max(shape * min(float(values.var(ddof=1)) for values in own), step**2 / 4)


def _spaced(x: Floats) -> Floats:
    return np.asarray(x[np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).round().astype(int)])


def _start(fit: _Mixture, distance: float, n: int, unit: float) -> dict[str, Any]:
    sds, errors = np.sqrt(fit.variances), (1 + n * fit.weights) ** -0.5
    # Stan needs the means strictly in order.
    means = fit.means + distance * sds * errors
    order = means.argsort()
    means = means[order] + 1e-3 * sds.min() * np.arange(len(order))
    sigma = unit * sds * np.exp(distance * errors / 2)
    return {"weight": fit.weights[order], "standard_mu": means, "sigma": sigma[order]}


def _fit(x: Floats, components: int) -> list[_Mixture]:
    """Return the good fits to sorted values, best first, from cuts into equal counts, equal widths and at gaps."""
    distinct = np.unique(x)
    # Rounded data cannot show a component that is narrower than its steps.
    floor = float(np.median(np.diff(distinct))) ** 2
    n, x = len(x), _spaced(x)
    shares = np.arange(1, components) / components
    widest = np.diff(distinct).argsort()[::-1][: components - 1]
    cuts = [np.quantile(x, shares), x[0] + np.ptp(x) * shares, np.sort(distinct[widest]), _split(x, components)]
    labels = np.array([np.searchsorted(each, x) for each in cuts])
    memberships = (labels[:, None] == np.arange(components)[:, None]).astype(float)

    for _ in range(50):
        counts = memberships.sum(axis=2) + 1e-9
        means = memberships @ x / counts
        squares = (x - means[..., None]) ** 2
        sums = (memberships * squares).sum(axis=2)
        # A component of a point or two borrows the others' width, and one of many points keeps its own.
        borrowed = np.exp(-counts / 3)
        variances = floor + (1 - borrowed) * sums / counts + borrowed * sums.sum(axis=1, keepdims=True) / len(x)
        weights = (counts + 1) / (counts + 1).sum(axis=1, keepdims=True)
        densities = np.log(weights / np.sqrt(variances))[..., None] - squares / (2 * variances[..., None])
        peaks = densities.max(axis=1, keepdims=True)
        memberships = np.exp(densities - peaks)
        totals = memberships.sum(axis=1, keepdims=True)
        memberships /= totals
    scores = (peaks + np.log(totals)).mean(axis=(1, 2)) * n
    fits = sorted(map(_Mixture, scores, weights, means, variances, memberships), key=lambda fit: -fit.log_likelihood)
    # Chains start in every fit that matters, so that R-hat shows whether they mix.
    return [fit for fit in fits if fit.log_likelihood > fits[0].log_likelihood - _NEGLIGIBLE]


def _split(x: Floats, components: int) -> Floats:
    """Return the cuts made by repeatedly splitting, at its mean, the group with the largest sum of squares."""
    groups = [x]
    while len(groups) < components:
        group = groups.pop(int(np.argmax([len(each) * each.var() if len(each) else 0 for each in groups])))
        groups += [group[group <= group.mean()], group[group > group.mean()]]
    return np.sort([group[-1] if len(group) else x[-1] for group in groups])[:-1]


RULE = Rule(_choose, required=("n", "x", "K", "phi"), optional=_PRIORS, internal=("mu_mean", "x_centre", "x_unit"))

"""Looks for the ways in which a model commonly misses its data, and says each in a sentence.

Each check works out a statistic of the observations and of the replicates under the same draw. Its p-value is the share
of the draws in which the replicates' is as extreme. Such a p-value is below a small number at most twice as often as
that number says, and in practice less often.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from stanserve_common.checks import Checks, Finding
from stanserve_common.problems import StanserveError, listed
from stanserve_modelling.diagnostics.checks import patterns, survival
from stanserve_modelling.diagnostics.checks.explained import r_squared
from stanserve_modelling.diagnostics.checks.replicated import Replicated
from stanserve_modelling.outputs.layout import Floats

# With about ten sides to fail on, a sound model fails some check in one or two fits out of a hundred.
_LEVEL = 0.005
_FEWEST_ROWS, _MOST_PREDICTORS = 5, 50
_FEWEST_EVENTS, _MOST_TIED = 25, 0.02
_TREND_DEGREE, _SPREAD_DEGREE = 4, 2


@dataclass(frozen=True)
class _Pair:
    """A statistic in each draw."""

    observed: Floats
    replicated: Floats

    @property
    def p_above(self) -> float:
        """It is small if the observed statistic is too large. An undefined one counts for the model."""
        return float(np.mean(~(self.replicated < self.observed)))

    @property
    def p_below(self) -> float:
        return float(np.mean(~(self.replicated > self.observed)))

    @property
    def ratio(self) -> float:
        return float(np.median(self.observed) / np.median(self.replicated))

    def standardised(self) -> "_Pair":
        centre, scale = np.nanmean(self.replicated), np.nanstd(self.replicated) or np.inf
        return _Pair((self.observed - centre) / scale, (self.replicated - centre) / scale)

    def in_words(self, style: str) -> str:
        low, high = np.quantile(self.replicated, [0.025, 0.975])
        return f"{np.median(self.observed):{style}}, where the model expects {low:{style}} to {high:{style}}"


@np.errstate(all="ignore")
def check(sample: Replicated) -> Checks:
    sample, notes = _with_finite_draws(sample)
    if len(sample.y) < _FEWEST_ROWS:
        findings, notes = [], [*notes, f"Fewer than {_FEWEST_ROWS} observations are too few to check."]
    else:
        findings = [
            found
            for each in (_mean, _zeros, _spread, _shape, _hazard, _calibration, _by_predictors, _time)
            for found in each(sample)
        ]
    if len(sample.y) < sample.total:
        notes.append(f"A fixed sample of {len(sample.y):,} of the {sample.total:,} observations was checked.")
    explained = None
    if sample.expected is not None and sample.kind not in ("categories", "censored"):
        explained = r_squared(sample.y, sample.weights, [sample.expected])
    return Checks(
        outcome=sample.name,
        kind=sample.kind,
        passed=all(each.passed for each in findings),
        checks=findings,
        r_squared=explained,
        observations=sample.total,
        observations_checked=len(sample.y),
        draws=sample.replicates.shape[1],
        notes=notes,
    )


def _with_finite_draws(sample: Replicated) -> tuple[Replicated, list[str]]:
    is_finite = np.isfinite(sample.replicates).all(axis=0)
    if is_finite.all():
        return sample, []
    message = f"{1 - is_finite.mean():.0%} of the draws give a replicate of {sample.name} that is infinite or NaN"
    if is_finite.mean() < 0.5:
        raise StanserveError("invalid_request", f"{message}, so it cannot be checked.")
    kept = replace(
        sample,
        replicates=sample.replicates[:, is_finite],
        expected=None if sample.expected is None else sample.expected[..., is_finite],
        shares=sample.shares and (sample.shares[0][:, is_finite], sample.shares[1][:, is_finite]),
    )
    return kept, [f"{message}, and were left out."]


def _of_values(sample: Replicated, statistic: Callable[[Floats, Floats], Floats]) -> _Pair:
    """The observations are laid out as the replicates are, so that equal data sets round alike."""
    observed = np.repeat(sample.y[:, None], sample.replicates.shape[1], axis=1)
    return _Pair(statistic(observed, sample.weights), statistic(sample.replicates, sample.weights))


def _of_residuals(sample: Replicated, statistic: Callable[..., Floats], *arguments: object) -> _Pair:
    observed = np.mean([statistic(layer.observed, *arguments) for layer in sample.layers], axis=0)
    return _Pair(observed, np.mean([statistic(layer.replicated, *arguments) for layer in sample.layers], axis=0))


def _finding(sample: Replicated, name: str, fine: str, **misfits: tuple[float, str]) -> Finding:
    """Each misfit has its p-value and its sentence."""
    misfit, (p_value, message) = min(misfits.items(), key=lambda each: each[1][0])
    if p_value > _LEVEL:
        return Finding(name=name, passed=True, p_value=p_value, message=fine)
    return Finding(
        name=name, passed=False, p_value=p_value, message=f"{message} {sample.remedies.get(misfit, '')}".strip()
    )


def _mean(sample: Replicated) -> Iterator[Finding]:
    """Calibration covers this, where the expected values are known."""
    if sample.expected is None and sample.kind not in ("categories", "censored"):
        pair = _of_values(sample, patterns.average)
        said = f"The mean of {sample.name} is {pair.in_words('.4g')}."
        yield _finding(sample, "mean", said, mean=(min(pair.p_above, pair.p_below), said))


def _zeros(sample: Replicated) -> Iterator[Finding]:
    is_zero = sample.y == 0
    # Rounding makes a few zeros in measurements, but not a heap of them at the lowest value.
    is_heaped = sample.kind == "continuous" and sample.y.min() == 0 and is_zero.sum() >= max(5, len(is_zero) / 10)
    if sample.kind == "count" or is_heaped:
        pair = _of_values(sample, lambda values, weights: patterns.average(values == 0, weights))
        said = f"share of zeros is {pair.in_words('.1%')}."
        yield _finding(
            sample,
            "zeros",
            f"The {said}",
            more_zeros=(pair.p_above, f"The data has too many zeros for this model: the {said}"),
            fewer_zeros=(pair.p_below, f"The data has too few zeros for this model: the {said}"),
        )


def _spread(sample: Replicated) -> Iterator[Finding]:
    if sample.kind in ("binary", "categories") or _lacks_residuals(sample):
        return
    wide = _of_residuals(sample, lambda values: np.sqrt(patterns.average(values**2, sample.weights)))
    # Residuals from the mean over all draws are too small wherever the fit has followed its own row.
    narrow = _of_values(sample, patterns.sd) if sample.expected is None else wide
    yield _finding(
        sample,
        "spread",
        "The data is spread as the model expects.",
        more_spread=(
            wide.p_above,
            f"The data has too much spread for this model: {wide.ratio:.2f} times what it expects, "
            "so its intervals are too narrow.",
        ),
        less_spread=(
            narrow.p_below,
            f"The data has too little spread for this model: {narrow.ratio:.2f} times what it expects, "
            "so its intervals are too wide.",
        ),
    )


def _lacks_residuals(sample: Replicated) -> bool:
    return sample.kind == "censored" and sample.shares is None


def _shape(sample: Replicated) -> Iterator[Finding]:
    if sample.kind in ("binary", "categories") or _lacks_residuals(sample):
        return
    if sample.kind != "count":
        skew = _of_residuals(sample, patterns.skewness, sample.weights)
        yield _finding(
            sample,
            "skew",
            "The residuals are no more skewed than the model expects.",
            right_skew=(skew.p_above, "The residuals are more skewed to the right than the model allows."),
            left_skew=(skew.p_below, "The residuals are more skewed to the left than the model allows."),
        )
    tails = _of_residuals(sample, patterns.kurtosis, sample.weights)
    farthest = sample.y[np.abs(sample.layers[0].observed.mean(axis=1)).argmax()]
    said = "The data has outliers, or heavier tails than the model allows. "
    said += f"The farthest is where {sample.name} is {farthest:g}."
    misfits = {"outliers": (tails.p_above, said)}
    if sample.shares is not None:
        misfits["light_tails"] = (
            tails.p_below,
            "The data has lighter tails than the model, as with two clusters or a bound.",
        )
    yield _finding(sample, "tails", "The extreme values are as the model expects.", **misfits)


def _hazard(sample: Replicated) -> Iterator[Finding]:
    """A censored row's residual is filled in from the model itself, which hides a wrong shape from the other checks."""
    if sample.kind != "censored" or sample.shares is None or sample.censored is None or (sample.weights != 1).any():
        return
    (low, high), is_event = sample.shares, np.isnan(sample.censored[:, 0])
    is_on_the_right = np.isposinf(sample.censored[~is_event, 1]).all()
    if is_on_the_right and is_event.sum() >= _FEWEST_EVENTS and np.array_equal(low[is_event], high[is_event]):
        # Times that are rounded to a few values would all fall in one stage or the next.
        if np.unique(sample.y[is_event], return_counts=True)[1].max() > _MOST_TIED * is_event.sum() + 2:
            return
        observed = survival.hazard_deviance(low, is_event)
        pair = _Pair(observed, np.random.default_rng(3).chisquare(len(survival.STAGES), len(observed)))
        said = "The survival curve has another shape than the model's: events come too often at some stage."
        yield _finding(
            sample, "hazard", "Events come as often as expected, early and late.", hazard=(pair.p_above, said)
        )


def _calibration(sample: Replicated) -> Iterator[Finding]:
    if sample.expected is None:
        return
    weights, observed, replicated = sample.weights, [], []
    for layer in sample.layers:
        assert layer.expected is not None
        ranks = patterns.centred_ranks(layer.expected / (1 if sample.trials is None else sample.trials[:, None]))
        observed.append(patterns.along_ranks(layer.observed, ranks, weights))
        replicated.append(patterns.along_ranks(layer.replicated, ranks, weights))
    what = "chances" if sample.kind in ("binary", "categories") or sample.trials is not None else "values"
    said = f"The model is miscalibrated: its predicted {what} are too high in some of their range, or too low."
    pair = _Pair(np.sum(observed, axis=0), np.sum(replicated, axis=0))
    yield _finding(
        sample, "calibration", f"The predicted {what} hold over their range.", calibration=(pair.p_above, said)
    )


def _worst(pairs: dict[str, _Pair]) -> tuple[float, list[str]]:
    """Return one p-value for the largest of several statistics, and the names of those that are too large."""
    scaled = {name: pair.standardised() for name, pair in pairs.items()}
    largest = np.fmax.reduce([pair.replicated for pair in scaled.values()])
    own = {name: _Pair(pair.observed, largest).p_above for name, pair in scaled.items()}
    worst_first = sorted(own, key=lambda name: -np.median(scaled[name].observed))
    return min(own.values()), [name for name in worst_first if own[name] <= _LEVEL]


def _by_predictors(sample: Replicated) -> Iterator[Finding]:
    varying = [each for each in sample.predictors.items() if (each[1] != each[1][0]).any()][:_MOST_PREDICTORS]
    if not varying or sample.expected is None:
        return
    weights = sample.weights
    p_value, names = _worst(
        {
            name: _of_residuals(sample, patterns.along, patterns.shapes_of(column, _TREND_DEGREE), weights)
            for name, column in varying
        }
    )
    said = f"The residuals follow {listed(names)}, so the model has the shape of that effect wrong."
    found = _finding(sample, "predictors", "The residuals follow none of the predictors.", trend=(p_value, said))
    yield found.model_copy(update={"columns": names or None})
    if sample.kind in ("binary", "categories"):
        return
    (layer,) = sample.layers
    # Sizes are taken against the replicates' own, since those of small counts depend on their mean.
    usual = np.abs(layer.replicated).mean(axis=1, keepdims=True) if sample.shares is None else 0
    sizes = np.abs(layer.observed) - usual, np.abs(layer.replicated) - usual
    shapes = ((name, patterns.shapes_of(column, _SPREAD_DEGREE)) for name, column in varying)
    p_value, names = _worst(
        {name: _Pair(*(patterns.along(each, own, weights) for each in sizes)) for name, own in shapes}
    )
    said = f"The spread of the residuals changes with {listed(names)}, in a way that the model does not allow."
    found = _finding(
        sample, "even_spread", "The residuals' spread follows none of the predictors.", uneven=(p_value, said)
    )
    yield found.model_copy(update={"columns": names or None})


def _time(sample: Replicated) -> Iterator[Finding]:
    if not sample.orders or _lacks_residuals(sample):
        return
    pairs = {name: _of_residuals(sample, patterns.autocorrelation, order) for name, order in sample.orders.items()}
    p_value, names = _worst(pairs)
    name = next(filter(None, names), "")
    size = np.median(pairs.get(name, next(iter(pairs.values()))).observed)
    what = f"follow time ({name})" if name else "follow the order of the rows, as with time or with groups"
    said = f"The residuals {what}: neighbours have a correlation of {size:.2f}, so the intervals may be too narrow."
    found = _finding(sample, "time", "Neighbouring residuals are no more alike than expected.", time=(p_value, said))
    yield found.model_copy(update={"columns": [name] if name else None})

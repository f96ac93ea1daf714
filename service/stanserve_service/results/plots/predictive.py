"""The posterior predictive check: the observations, beside data sets that the model would produce."""

import math

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stanserve_modelling.diagnostics.checks import patterns
from stanserve_modelling.diagnostics.checks.replicated import Replicated
from stanserve_modelling.diagnostics.checks.survival import survival
from stanserve_modelling.outputs.layout import Floats
from stanserve_service.results.plots.figures import COLOURS, caption, label_levels, panels

_CURVES, _MOST_BARS, _MOST_BINS = 50, 40, 10
_MODEL, _PALE, _DATA, _BAR = COLOURS[0], COLOURS[4], "#111111", "#cccccc"
_INTERVAL = "replicated, 90% interval"


def draw_check(figure: Figure, sample: Replicated, *, is_prior: bool) -> None:
    """A fit of the priors gets the plain distribution, since it makes no claim about any one row."""
    has_chances = sample.expected is not None and bool(np.ptp(sample.expected, axis=-2).any())
    if sample.kind == "binary" and is_prior:
        chosen = [_rate]
    elif sample.kind == "binary":
        chosen = [_calibration, _categories] if has_chances else [_categories]
    elif sample.kind == "count" and is_prior and np.ptp(sample.y) > _MOST_BARS:
        chosen = [_densities]
    elif sample.kind == "count":
        chosen = [_rootogram, *[_calibration] * (sample.trials is not None and has_chances)]
    elif sample.kind == "continuous":
        chosen = [_densities, *[_quantiles] * (not is_prior)]
    else:
        chosen = [_categories if sample.kind == "categories" else _survival]
    outside = max(draw(axes, sample) for draw, axes in zip(chosen, panels(figure, len(chosen)), strict=True))
    caption(
        figure,
        f"{outside:.1%} of the replicated values lie outside the picture" * (outside > 0.005),
        f"A sample of {len(sample.y):,} of the {sample.total:,} observations" * (len(sample.y) < sample.total),
    )


# Each of these draws one panel, and returns the share of the replicates that it does not show.


def _intervals(axes: Axes, x: Floats, values: Floats) -> None:
    lower, middle, upper = np.quantile(values, [0.05, 0.5, 0.95], axis=1)
    axes.errorbar(x, middle, [middle - lower, upper - middle], fmt="o", markersize=4, color=_MODEL, label=_INTERVAL)


def _counted(axes: Axes, sample: Replicated, edges: Floats) -> float:
    """Draw a bar at each bin's place."""
    observed = np.histogram(sample.y, edges, weights=sample.weights)[0]
    replicated = np.array([np.histogram(each, edges, weights=sample.weights)[0] for each in sample.replicates.T]).T
    axes.bar(np.arange(len(observed)), observed, color=_BAR, label="observed")
    _intervals(axes, np.arange(len(observed), dtype=float), np.maximum(replicated, 0))
    axes.set_xlabel(sample.name)
    return float(1 - replicated.sum(axis=0).mean() / sample.weights.sum())


def _categories(axes: Axes, sample: Replicated) -> float:
    levels = sample.levels or ["0", "1"]
    label_levels(axes, levels)
    axes.set_ylabel("observations")
    return _counted(axes, sample, np.arange(-0.5, len(levels), dtype=float))


def _rootogram(axes: Axes, sample: Replicated) -> float:
    """Large counts share bins, but zero keeps its own."""
    low, high = _range(sample, 3)
    first, last = max(0, math.floor(low)), math.ceil(high)
    width = math.ceil((last - first + 1) / np.clip(2 * math.sqrt(len(sample.y)), _MOST_BARS / 2, _MOST_BARS))
    starts = np.append(
        [0] * (first == 0), max(first, 1) + width * np.arange(math.ceil((last - max(first, 1) + 1) / width) + 1.0)
    )
    outside = _counted(axes, sample, starts - 0.5)
    ticks = range(0, len(starts) - 1, math.ceil(len(starts) / (11 if last < 1000 else 6)))
    axes.set_xticks(ticks, [f"{starts[each]:.8g}" for each in ticks])
    axes.set_xlabel(sample.name + f", in bins of {width:.6g}" * (width > 1))
    axes.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
    axes.set(ylabel="observations (square-root scale)", ylim=(0, None))
    return outside


def _rate(axes: Axes, sample: Replicated) -> float:
    rates = patterns.average(sample.replicates, sample.weights)
    axes.hist(rates[np.isfinite(rates)], np.linspace(0, 1, 26).tolist(), color=_PALE, label="replicated")
    axes.axvline(float(patterns.average(sample.y, sample.weights)), color=_DATA, lw=2, label="observed")
    axes.set(xlabel=f"share of successes in {sample.name}", yticks=[])
    return 0


def _calibration(axes: Axes, sample: Replicated) -> float:
    """Rows are binned anew in each draw. Bins of the mean chance would be sorted by the outcomes that it has seen."""
    assert sample.expected is not None
    trials = np.ones(len(sample.y)) if sample.trials is None else sample.trials
    count = int(np.clip(math.sqrt(len(trials)) / 2, 3, _MOST_BINS))
    bins = ((patterns.centred_ranks(sample.expected / trials[:, None]) + 1) * count / 2).astype(int)
    points, misses = [], []
    for each in range(count):
        weights = (bins == each) * sample.weights[:, None]
        if (is_used := (size := trials @ weights) > 0).mean() > 0.2:
            chance, observed, replicated = (
                ((weights * values).sum(axis=0) / size)[is_used]
                for values in (sample.expected, sample.y[:, None], sample.replicates)
            )
            points.append((chance.mean(), observed.mean()))
            misses.append(np.nanquantile(replicated - chance, [0.05, 0.95]))
    order = np.argsort([x for x, _ in points])
    x, y = np.array(points)[order].T
    lower, upper = np.clip(x + np.array(misses)[order].T, 0, 1)
    axes.plot(x, x, color=_MODEL, lw=0.8)
    axes.vlines(x, lower, upper, color=_MODEL, label=_INTERVAL)
    axes.plot(x, y, "o", color=_DATA, label="observed share")
    axes.set(xlabel="predicted chance", ylabel="observed share", title="Calibration")
    return 0


def _range(sample: Replicated, most_beyond: float) -> tuple[float, float]:
    """Return ends that hold the observations, and the replicates as far as some times the observations' range."""
    least, most, finite = sample.y.min(), sample.y.max(), sample.replicates[np.isfinite(sample.replicates)]
    low, high = np.quantile(finite, [0.002, 0.998]) if len(finite) else (least, most)
    beyond = most_beyond * (most - least or 1.0)
    return float(np.clip(low, least - beyond, least)), float(np.clip(high, most, most + beyond))


def _some(sample: Replicated) -> Floats:
    return sample.replicates.T[:: math.ceil(sample.replicates.shape[1] / _CURVES)]


def _densities(axes: Axes, sample: Replicated) -> float:
    y, (low, high) = sample.y, _range(sample, 10)
    margin = 0.05 * (np.ptp(y) or abs(y[0]) or 1.0)
    edges = np.linspace(low - margin, high + margin, 513)
    spread = min(y.std(), np.subtract(*np.quantile(y, [0.75, 0.25])) / 1.34 or math.inf)
    width = np.clip(0.9 * spread * len(y) ** -0.2 / (edges[1] - edges[0]), 1, 100)

    def heights(values: Floats) -> Floats:
        counts = np.histogram(values, edges, weights=sample.weights)[0]
        return np.asarray(scipy.ndimage.gaussian_filter1d(counts, width, mode="constant"))

    middles = (edges[1:] + edges[:-1]) / 2
    for values in _some(sample):
        axes.plot(middles, heights(values), color=_PALE, alpha=0.35, lw=0.8, label="replicated")
    axes.plot(middles, heights(y), color=_DATA, lw=2, label="observed")
    axes.set(xlabel=sample.name, yticks=[], ylim=(0, None), title="Density")
    return float(1 - np.mean((sample.replicates >= edges[0]) & (sample.replicates <= edges[-1])))


def _quantiles(axes: Axes, sample: Replicated) -> float:
    """The band is Kolmogorov's for the whole curve, at the weights' effective size."""
    quantiles, weights = sample.quantiles(leave_out=True), sample.weights / sample.weights.sum()
    order = np.argsort(quantiles)
    x, shares = np.r_[0, quantiles[order], 1], np.r_[0, weights[order].cumsum(), 1]
    reach = scipy.stats.kstwo.ppf(0.95, max(1, round(1 / (weights @ weights))))
    axes.axhspan(-reach, reach, color=_PALE, alpha=0.25, lw=0, label="95% band")
    axes.plot(np.repeat(x, 2)[1:], np.repeat(shares, 2)[:-1] - np.repeat(x, 2)[1:], color=_DATA, lw=1.5)
    axes.set(xlabel="predictive quantile", ylabel="share below it, less the quantile", xlim=(0, 1))
    axes.set_title("PIT, of the fitted rows" if sample.log_likelihood is None else "LOO-PIT")
    return 0


def _survival(axes: Axes, sample: Replicated) -> float:
    """The replicates are not censored, and the observed curve estimates what it would be without censoring."""
    assert sample.censored is not None
    ends = np.append(sample.y, sample.censored[np.isfinite(sample.censored)])
    start, end = max(ends.min() - 0.03 * np.ptp(ends), 0 if ends.min() > 0 else -np.inf), ends.max()
    grid = np.linspace(start, end, 300)
    for values in _some(sample):
        shares = patterns.average(values[:, None] > grid, sample.weights)
        axes.plot(grid, shares, color=_PALE, alpha=0.35, lw=0.8, label="replicated")
    times, shares = survival(sample.y, sample.censored, sample.weights)
    is_right = (np.isnan(sample.censored[:, 1]) | np.isposinf(sample.censored[:, 1])).all()
    label, shares = f"observed ({'Kaplan-Meier' if is_right else 'Turnbull'})", np.r_[1, shares]
    axes.step(np.r_[start, times, end], np.r_[shares, shares[-1]], where="post", color=_DATA, lw=2, label=label)
    axes.set(xlabel=sample.name, ylabel="share above", ylim=(0, 1.02))
    return 0

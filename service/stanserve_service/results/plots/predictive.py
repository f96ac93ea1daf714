"""The posterior predictive check: the observations, beside data sets that the model would produce."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from stanserve_common.problems import StanserveError, clip, suggestion
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.outputs.selection import names_in

_REPLICATES, _CURVES, _MOST_CELLS = 200, 50, 10**7
_MOST_BARS = 30
_MODEL, _DATA = "#56B4E9", "#111111"


def choose_check(checks: Sequence[Check], asked: Sequence[str], job: str) -> Check:
    usable = {name: c for c in checks if c.observed is not None for name in (c.outcome.name, c.sources[0].name)}
    if not usable:
        raise StanserveError(
            "invalid_request",
            "A predictive check needs observations, such as y, and an output that replicates them, such as y_rep. "
            f'If the model has one that the job did not keep, plot the job {{"method": "generate", "fit": "{job}"}}.',
        )
    name = next(filter(None, map(str.strip, names_in(asked))), next(iter(usable)))
    if name not in usable:
        raise StanserveError("invalid_request", f"Nothing replicates {clip(name)}. {suggestion(name, usable)}")
    return usable[name]


def draw_check(figure: Figure, draws: Draws, check: Check) -> None:
    assert check.observed is not None
    observed, layout = check.observed[np.isfinite(check.observed)], draws.layout
    count = min(layout.draws, math.ceil(min(_REPLICATES, max(20, _MOST_CELLS // len(check.observed))) / layout.chains))
    rows = np.linspace(0, layout.draws - 1, count).astype(int).tolist()
    sources = draws.matrix(check.sources, rows).swapaxes(0, 1).reshape(count * layout.chains, -1)
    replicates = check.replicates(sources, np.random.default_rng(0))
    figure.set_size_inches(7.5, 4.2)
    axes = figure.add_subplot(xlabel=check.outcome.name)
    is_whole = all((values == np.round(values))[np.isfinite(values)].all() for values in (observed, replicates))
    outside = (_bars if is_whole and np.ptp(observed) < _MOST_BARS else _curves)(axes, observed, replicates)
    if outside > 0.005:
        figure.suptitle(f"{outside:.1%} of the replicated values lie outside the picture", fontsize="small")


def _bars(axes: Axes, observed: Floats, replicates: Floats) -> float:
    """Draw how often each value occurs, and return the share of the replicates that is not shown."""
    low, high = np.nanquantile(replicates, [0.002, 0.998])
    values = np.arange(
        max(min(low, observed.min()), observed.min() - 10), min(max(high, observed.max()), observed.max() + 10) + 1
    )
    values = np.unique(np.floor(values))
    counts = np.array([(replicates == value).sum(axis=1) for value in values])
    lower, middle, upper = np.quantile(counts, [0.05, 0.5, 0.95], axis=1)
    axes.bar(values, [(observed == value).sum() for value in values], color="#cccccc", label="observed")
    axes.errorbar(
        values, middle, [middle - lower, upper - middle], fmt="o", color="#0072B2", label="replicated, 90% interval"
    )
    axes.set_ylabel("rows")
    axes.locator_params(axis="x", integer=True)
    return float(1 - counts.sum() / replicates.size)


def _curves(axes: Axes, observed: Floats, replicates: Floats) -> float:
    """Draw each data set's density, and return the share of the replicates that is not shown."""
    replicates, reach = replicates[:_CURVES], np.ptp(observed) or 1.0
    low, high = np.nanquantile(replicates, [0.002, 0.998])
    low = np.clip(low, observed.min() - 10 * reach, observed.min() - 0.05 * reach)
    high = np.clip(high, observed.max() + 0.05 * reach, observed.max() + 10 * reach)
    edges = np.linspace(low, high, 513)
    spread = min(observed.std(), np.subtract(*np.quantile(observed, [0.75, 0.25])) / 1.34 or math.inf)
    width = np.clip(0.9 * spread * len(observed) ** -0.2 / (edges[1] - edges[0]), 1, 100)

    def curve(values: Floats, **style: object) -> None:
        heights = ndimage.gaussian_filter1d(np.histogram(values, edges)[0] / len(values), width, mode="constant")
        axes.plot((edges[1:] + edges[:-1]) / 2, heights, **style)  # type: ignore[arg-type]

    for values in replicates:
        curve(
            values[~np.isnan(values)] if np.isfinite(values).any() else edges[:1] - reach,
            color=_MODEL,
            alpha=0.35,
            lw=0.8,
            label="replicated",
        )
    curve(observed, color=_DATA, lw=2, label="observed")
    axes.set(yticks=[], ylim=(0, None))
    return float(1 - np.mean((replicates >= low) & (replicates <= high)))

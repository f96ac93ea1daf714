"""The plots of some columns' draws, and what all plots have in common."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from stanserve_common.plot_kinds import Kind
from stanserve_common.problems import listed
from stanserve_modelling.outputs.layout import Floats
from stanserve_service.results.plots.choice import Chosen

# Okabe and Ito's colours, which stay apart for colour-blind readers. Red is kept for divergences.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#555555")
_DIVERGENT = "#D50000"
_CAUTION = "#9A3B00"
_MOST_POINTS = 4000
_RANK_BINS = 20


def draw_columns(figure: Figure, kind: Kind, chosen: Chosen) -> None:
    _KINDS[kind](figure, chosen)
    caption(figure, *_notes(chosen))


def caption(figure: Figure, *notes: str) -> None:
    if any(notes):
        figure.suptitle("\n".join(filter(None, notes)), fontsize="small", color="#555555")


def panels(figure: Figure, count: int, *, small: bool = False) -> list[Axes]:
    across = 2 if count == 4 else min(3, count)
    down, (width, height) = math.ceil(count / across), (3.6, 2.9) if small else (4.8, 3.7)
    figure.set_size_inches(max(7.2, width * across), height * down + 0.6)
    return [figure.add_subplot(down, across, place + 1) for place in range(count)]


def label_levels(axes: Axes, levels: Sequence[str]) -> None:
    """Put levels along the bottom, at their places."""
    ticks = range(0, len(levels), math.ceil(len(levels) / 30))
    labels = [levels[each] if len(levels[each]) <= 24 else f"{levels[each][:23]}…" for each in ticks]
    is_crowded = len(labels) * (1 + max(map(len, labels))) > 36
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
    axes.set_xticks(ticks, labels, **(slant if is_crowded else {}))
    axes.set_xlim(-0.6, len(levels) - 0.4)


def scatter(axes: Axes, x: Floats, y: Floats, *, jitter: float = 0, colour: str = COLOURS[-1]) -> None:
    x = x + jitter * np.random.default_rng(0).uniform(-1, 1, len(x))
    axes.scatter(x, y, 12 if len(x) < 500 else 6, colour, alpha=0.45 if len(x) < 500 else 0.25, lw=0, rasterized=True)


def binned(x: Floats, y: Floats, weights: Floats, *, is_factor: bool) -> tuple[Floats, Floats]:
    """Return the means of x and y in each level, or in a few bins that hold about as many rows each."""
    count = int(np.clip(math.sqrt(len(x)) / 2, 3, 12))
    is_few = is_factor or len(np.unique(x)) <= count
    keys = x if is_few else np.quantile(x, np.arange(1, count) / count).searchsorted(x)
    bins = np.unique(keys, return_inverse=True)[1]
    sizes = np.bincount(bins, weights)
    return np.bincount(bins, weights * x) / sizes, np.bincount(bins, weights * y) / sizes


def render(draw: Callable[[Figure], None], format: str, caution: str | None) -> bytes:
    matplotlib.rcParams["text.parse_math"] = False  # A label with dollar signs is text.
    matplotlib.rcParams["date.converter"] = "concise"
    matplotlib.rcParams["svg.hashsalt"] = "stanserve"  # The same plot is then the same file.
    warnings.filterwarnings("ignore", "Glyph")
    figure = Figure(layout="constrained", dpi=110)
    with np.errstate(all="ignore"):
        draw(figure)
    if caution:
        figure.suptitle(f"{caution}\n{figure.get_suptitle()}".strip(), fontsize="medium", color=_CAUTION, weight="bold")
    legend: dict[str, Artist] = {}
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if legend:
        figure.legend(
            [*legend.values()], [*legend], loc="outside lower center", ncols=6, frameon=False, fontsize="small"
        )
    picture = io.BytesIO()
    figure.savefig(picture, format=format, metadata={"Date": None} if format == "svg" else None)
    return picture.getvalue()


def _notes(chosen: Chosen) -> Iterator[str]:
    """Say what the plot leaves out."""
    if len(chosen.columns) < chosen.candidates:
        yield f"{len(chosen.columns)} of {chosen.candidates:,} columns. Choose others with variables="
    if chosen.omitted:
        counts = listed(f"{count:,} of {name}" for name, count in chosen.omitted.items())
        yield textwrap.fill(f"Infinite or NaN draws are left out: {counts}", 72)


def _exponent(values: Floats) -> int:
    """Return the power of ten to draw the values in units of, since matplotlib fails near a double's limits."""
    largest = np.fmax.reduce(np.abs(values), axis=None, initial=0)
    return max(-308, math.floor(math.log10(largest))) if largest > 1e100 or 0 < largest < 1e-100 else 0


def _scaled_columns(chosen: Chosen, first: int) -> Iterator[tuple[str, Floats]]:
    """Yield each column's label and its draws from `first` on, in units that can be drawn."""
    for name, values in chosen.columns.items():
        exponent = _exponent(values[:, first:])
        yield f"{name} / 1e{exponent}" if exponent else name, values[:, first:] / 10.0**exponent


def _chains(values: Floats) -> Iterator[tuple[Floats, dict[str, object]]]:
    for number, chain in enumerate(values):
        label = f"chain {number + 1}" if 1 < len(values) <= len(COLOURS) else None
        yield chain, {"color": COLOURS[number % len(COLOURS)], "label": label}


def _panels(figure: Figure, chosen: Chosen) -> Iterator[tuple[Axes, Floats]]:
    count = len(chosen.columns)
    across = min(3, count)
    down = math.ceil(count / across)
    figure.set_size_inches(max(6, 3.2 * across), 2.2 * down + 0.8)
    for place, (name, values) in enumerate(_scaled_columns(chosen, chosen.warmup), 1):
        axes = figure.add_subplot(down, across, place)
        axes.set_title(name, fontsize="medium")
        yield axes, values


def _trace(figure: Figure, chosen: Chosen) -> None:
    figure.set_size_inches(9.6, 1.35 * len(chosen.columns) + 1.2)
    panels = figure.subplots(len(chosen.columns), sharex=True, squeeze=False)[:, 0]
    divergences = np.flatnonzero(chosen.divergent.any(axis=0))[:_MOST_POINTS] + 1
    for axes, (name, values) in zip(panels, _scaled_columns(chosen, 0), strict=True):
        step = math.ceil(values.shape[1] / _MOST_POINTS)
        draws = np.arange(1 - chosen.warmup, values.shape[1] + 1 - chosen.warmup)
        for chain, style in _chains(values):
            axes.plot(draws[::step], chain[::step], "-" if len(draws) > 1 else "o", linewidth=0.5, alpha=0.8, **style)
        if chosen.warmup:
            axes.axvspan(draws[0], 0.5, color="#000000", alpha=0.1, linewidth=0, label="warmup")
        if len(divergences):
            floor = axes.get_xaxis_transform()
            axes.plot(divergences, 0 * divergences, "^", color=_DIVERGENT, transform=floor, label="divergence")
        axes.set_ylabel(name)
        axes.margins(x=0)
    panels[-1].set_xlabel("draw")
    figure.align_ylabels()


def _curve(axes: Axes, values: Floats) -> None:
    """A density for each chain, reflected at the ends of the draws so that it respects bounds."""
    known = values[~np.isnan(values)]
    axes.set_yticks([])
    distinct = np.unique(known)
    if len(distinct) <= 20 and len(known):
        axes.vlines(distinct, 0, [np.mean(known == value) for value in distinct], color=COLOURS[0], linewidth=4)
    elif len(known):
        # The outermost draws of a heavy tail would squeeze the rest into a spike.
        low, lower, upper, high = np.quantile(known, [0.001, 0.25, 0.75, 0.999])
        edges = np.linspace(low, high, 401) if high > low else np.linspace(distinct[0], distinct[-1], 401)
        for chain, style in _chains(values):
            width = 0.9 * (upper - lower) / 1.34 * len(chain) ** -0.2 / (edges[1] - edges[0])
            counts = np.histogram(chain[~np.isnan(chain)], edges)[0].astype(float)
            smooth = ndimage.gaussian_filter1d(counts, np.clip(np.nan_to_num(width), 1, 50))
            axes.plot(edges[1:] - np.diff(edges) / 2, smooth, linewidth=1.2, **style)  # type: ignore[arg-type]
    axes.set_ylim(bottom=0)


def _density(figure: Figure, chosen: Chosen) -> None:
    for axes, values in _panels(figure, chosen):
        _curve(axes, values)


def rank_counts(values: Floats) -> Floats:
    """Count the draws of [chain, draw] by [chain, bin of ranks]. NaN has no rank."""
    # Tied draws would share one rank and pile up in its bin. A fixed seed gives the same picture each time.
    tiebreak = np.random.default_rng(0).random(values.size)
    ranked = np.lexsort((tiebreak, values.ravel()))[: np.count_nonzero(~np.isnan(values))]
    counts = np.zeros((len(values), _RANK_BINS))
    np.add.at(counts, (ranked // values.shape[1], np.arange(len(ranked)) * _RANK_BINS // max(1, len(ranked))), 1)
    return counts


def _rank(figure: Figure, chosen: Chosen) -> None:
    """A histogram of each chain's ranks among all draws. Chains that agree have flat ones."""
    for axes, values in _panels(figure, chosen):
        counts, edges = rank_counts(values), np.arange(_RANK_BINS + 1)
        scale = 0.9 / max(counts.max(), 1)
        for number, (own, style) in enumerate(_chains(counts), 1):
            axes.stairs(number + scale * own, edges, baseline=number, fill=True, color=style["color"])
            axes.axhline(number + scale * counts.mean(), color="black", linewidth=0.6, linestyle="--")
        axes.set(xticks=[], yticks=range(1, len(values) + 1, math.ceil(len(values) / 8)), xlabel="rank", ylabel="chain")


def _pairs(figure: Figure, chosen: Chosen) -> None:
    columns = list(_scaled_columns(chosen, chosen.warmup))
    count, divergent = len(columns), chosen.divergent
    step = math.ceil(divergent.size / _MOST_POINTS)
    figure.set_size_inches(max(5, 2.1 * count), max(4, 2.1 * count))
    for row, (y_name, y) in enumerate(columns):
        for column, (x_name, x) in enumerate(columns[: row + 1]):
            axes = figure.add_subplot(count, count, row * count + column + 1)
            if row == column:
                _curve(axes, x.reshape(1, -1))
            else:
                axes.scatter(x.ravel()[::step], y.ravel()[::step], 3, COLOURS[0], alpha=0.25, lw=0, rasterized=True)
                if divergent.any():
                    axes.scatter(x[divergent], y[divergent], 9, _DIVERGENT, lw=0, label="divergence", rasterized=True)
            axes.set(xlabel=x_name if row == count - 1 else "", ylabel=y_name if column == 0 else "")


def _forest(figure: Figure, chosen: Chosen) -> None:
    count = len(chosen.columns)
    figure.set_size_inches(7.5, 0.26 * count + 1.4)
    axes = figure.add_subplot()
    columns = [values[:, chosen.warmup :] for values in chosen.columns.values()]
    exponent = _exponent(np.array([np.fmax.reduce(np.abs(values), axis=None) for values in columns]))
    known = [values[~np.isnan(values)] / 10.0**exponent for values in columns]
    axes.set_xlabel(f"value / 1e{exponent}" if exponent else "")
    intervals(axes, list(chosen.columns), known)


def intervals(axes: Axes, labels: Sequence[str], columns: Iterable[Floats]) -> None:
    count, shares = len(labels), [0.025, 0.25, 0.5, 0.75, 0.975]
    quantiles = [np.quantile(values if len(values) else np.nan, shares) for values in columns]
    low, lower, median, upper, high = np.array(quantiles).T
    axes.hlines(range(count), low, high, color=COLOURS[0], linewidth=1.2, label="95% interval")
    axes.hlines(range(count), lower, upper, color=COLOURS[0], linewidth=4, label="50% interval")
    axes.plot(median, range(count), "o", color="white", markeredgecolor="black", markersize=5, label="median")
    axes.set_yticks(range(count), labels)
    axes.set_ylim(count - 0.5, -0.5)
    axes.grid(axis="x", color="#e5e5e5")
    axes.set_axisbelow(True)


_KINDS: dict[Kind, Callable[[Figure, Chosen], None]] = {
    "trace": _trace,
    "density": _density,
    "rank": _rank,
    "pairs": _pairs,
    "forest": _forest,
}

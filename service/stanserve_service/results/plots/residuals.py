"""Quantile residuals, which are standard normal for any kind of outcome if the model is right."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from stanserve_common.problems import clip, invalid_request, suggestion
from stanserve_modelling.diagnostics.checks.replicated import Replicated
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.levels import in_order
from stanserve_service.results.plots.figures import COLOURS, binned, caption, label_levels, panels, scatter

_USUAL_PREDICTORS, _MOST_PREDICTORS = 4, 10


def draw_residuals(figure: Figure, sample: Replicated, asked: Sequence[str]) -> None:
    for name in asked:
        if name not in sample.predictors:
            raise invalid_request(f"The formula has no predictor {clip(name)}. {suggestion(name, sample.predictors)}")
    if sample.kind == "censored" and sample.shares is None:
        raise invalid_request("The residuals of a censored outcome need a fit that kept its coefficients.")
    names = list(asked or sample.predictors)
    shown = names[: _MOST_PREDICTORS if asked else _USUAL_PREDICTORS]
    against = {name: sample.predictors[name] for name in shown}
    expected = sample.replicates if sample.expected is None else sample.expected
    if sample.kind != "categories" and np.ptp(fitted := np.nanmean(expected, axis=1)) > 0:
        against = {f"expected {sample.name}": fitted} | against
    against = against or {"row": np.arange(1.0, len(sample.y) + 1)}
    first, *others = panels(figure, 1 + len(against), small=True)
    scores = _scores(sample, leave_out=True)
    order, shares = np.argsort(scores), sample.weights / sample.weights.sum()
    scatter(first, scipy.special.ndtri(shares[order].cumsum() - shares[order] / 2), scores[order])
    first.axline((0, 0), slope=1, color=COLOURS[0], lw=1)
    first.set(xlabel="normal quantile", ylabel="quantile residual")
    scores = _scores(sample, leave_out=False)
    for axes, (name, column) in zip(others, against.items(), strict=True):
        _against(axes, column, scores, sample.weights, is_date=name in sample.dates)
        axes.set_xlabel(name)
    caption(
        figure,
        f"{len(shown)} of {len(names)} predictors. Choose others with variables=" * (len(shown) < len(names)),
        f"A sample of {len(sample.y):,} of the {sample.total:,} observations" * (len(sample.y) < sample.total),
    )


def _scores(sample: Replicated, *, leave_out: bool) -> Floats:
    """Replicates cannot place an observation that is beyond them all."""
    edge = 1e-12 if sample.shares else 0.5 / sample.replicates.shape[1]
    return np.asarray(scipy.special.ndtri(np.clip(sample.quantiles(leave_out=leave_out), edge, 1 - edge)))


def _against(axes: Axes, column: NDArray[Any], scores: Floats, weights: Floats, *, is_date: bool) -> None:
    if is_factor := column.dtype == object:
        label_levels(axes, levels := in_order(list(set(column))))
        column = np.array(list(map({level: place for place, level in enumerate(levels)}.get, column)), dtype=float)
    if is_date:
        axes.xaxis_date()
    scatter(axes, column, scores, jitter=0.2 * is_factor)
    axes.axhline(0, color=COLOURS[0], lw=1)
    x, means = binned(column, scores, weights, is_factor=is_factor)
    axes.plot(x, means, "o" if is_factor else "o-", color=COLOURS[1], markersize=4, label="local mean")

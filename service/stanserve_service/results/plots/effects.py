"""The expected outcome along each predictor, with its band, over the data."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stanserve_common.problems import invalid_request
from stanserve_modelling.diagnostics.checks.replicated import sample_rows
from stanserve_modelling.regression.posterior import curves
from stanserve_modelling.regression.posterior.checking import Fitted
from stanserve_service.results.plots.figures import COLOURS, binned, caption, label_levels, panels, scatter

_USUAL, _MOST, _MOST_POINTS = 6, 12, 2000


def draw_effects(figure: Figure, fit: Fitted, asked: Sequence[str]) -> None:
    choices = [curves.choice(fit, text) for text in asked] or curves.default_choices(fit)
    if not choices:
        raise invalid_request("The formula has no predictor, so it has no effect to plot.")
    shown, posterior = choices[: _MOST if asked else _USUAL], fit.posterior(curves.DRAWS)
    for axes, (name, by) in zip(panels(figure, len(shown), small=len(shown) > 2), shown, strict=True):
        _draw(axes, fit, curves.curve(fit, posterior, name, by))
    caption(
        figure,
        "Expected value and 95% interval, averaged over the table's other columns"
        + " and its groups" * fit.coded.shape.has_groups,
        f"{len(shown)} of {len(choices)} predictors. Choose others with variables=" * (len(shown) < len(choices)),
        "Censored outcomes are shown where they were cut off" * (fit.kind == "censored"),
    )


def _draw(axes: Axes, fit: Fitted, curve: curves.Curve) -> None:
    is_factor, count, handles = bool(curve.levels), len(curve.lines), []
    for place, (line, colour) in enumerate(zip(curve.lines, COLOURS, strict=False)):
        shift, (lower, mean, upper) = is_factor * 0.7 * ((place + 0.5) / count - 0.5), line.band
        x, pale = curve.x[line.rows], colour if count > 1 else COLOURS[-1]
        if fit.kind in ("binary", "categories"):  # Single outcomes would only make two rows of dots.
            middles, shares = binned(x, line.y, fit.weights[line.rows], is_factor=is_factor)
            axes.plot(middles + shift + 0.15 * is_factor / count, shares, "x", color=pale, markersize=5, alpha=0.8)
        else:
            some = sample_rows(np.arange(len(x)), _MOST_POINTS // count)
            scatter(axes, x[some] + shift, line.y[some], jitter=0.2 * is_factor / count, colour=pale)
        if is_factor:
            axes.vlines(line.x + shift, lower, upper, color=colour, lw=2.5, zorder=3)
            handles += axes.plot(
                line.x + shift, mean, "o", color=colour, markeredgecolor="white", markersize=7, zorder=4
            )
        else:
            axes.fill_between(line.x, lower, upper, color=colour, alpha=0.22, lw=0)
            handles += axes.plot(line.x, mean, color=colour, lw=2)
    if count > 1:
        axes.legend(handles, [line.label for line in curve.lines], frameon=False, fontsize="small")
    if not count:
        axes.text(0.5, 0.5, "The fit cannot tell this\nfrom the other columns", ha="center", transform=axes.transAxes)
    elif is_factor:
        label_levels(axes, curve.levels[: curves.MOST_LEVELS])
    elif curve.name in fit.stored.coding.dates:
        axes.xaxis_date()
    outcome, cut = str(fit.stored.formula.outcome), len(curve.levels) > curves.MOST_LEVELS
    if fit.kind in ("binary", "categories"):
        event = f" = {fit.coded.outcome.levels[1]}" if fit.kind == "binary" and fit.coded.outcome.levels else ""
        outcome = f"chance of {outcome}{event} (x: observed)"
    elif fit.coded.shape.family.has_trials:
        outcome += " per trial"
    axes.set(xlabel=curve.name + f" ({curves.MOST_LEVELS} of {len(curve.levels)} levels)" * cut, ylabel=outcome)

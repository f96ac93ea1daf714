"""Intervals of a formula's coefficients, and of its groups."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from stanserve_common.problems import clip, invalid_request, suggestion
from stanserve_modelling.regression.coding.design import INTERCEPT
from stanserve_modelling.regression.posterior.checking import Fitted
from stanserve_service.results.plots import figures
from stanserve_service.results.plots.choice import choose

_USUAL_PANELS, _MOST_PANELS, _MOST_GROUPS, _DRAWS = 3, 4, 50, 2000


def draw_coefficients(figure: Figure, fit: Fitted, asked: Sequence[str]) -> None:
    """Intercepts would squeeze the slopes, so they are shown only if asked for, or alone."""
    span = fit.draws.spans["b"]
    labels = next(each for each in fit.draws.layout.variables if each.name == "b").column_labels()
    slopes = [place for place, label in zip(span, labels, strict=True) if label.rpartition("~")[2] != INTERCEPT]
    figures.draw_columns(figure, "forest", choose(fit.draws, "forest", asked, slopes or span))
    figure.axes[0].axvline(0, color="black", lw=0.8, zorder=0.9)
    figure.axes[0].set_xlabel(figure.axes[0].get_xlabel() or f"coefficient (link: {fit.coded.shape.link.name})")


def draw_groups(figure: Figure, fit: Fitted, asked: Sequence[str]) -> None:
    """A panel is named by its grouping, or as `Days|Subject`."""
    found, first = {}, 0
    for block in (block for linear in fit.coded.linears for block in linear.labelled.blocks):
        for label in block.labels:
            found[f"{label}|{block.group}"] = block, slice(first, first := first + len(block.level_labels))
    if not found:
        raise invalid_request("The formula has no term such as (1 | group), so it has no groups to plot.")
    known = [*found, *dict.fromkeys(block.group for block, _ in found.values())]
    for name in asked:
        if name not in known:
            raise invalid_request(f"The formula has no grouping {clip(name)}. {suggestion(name, known)}")
    names = [name for name, (block, _) in found.items() if not asked or {name, block.group} & {*asked}]
    shown, effects = names[: _MOST_PANELS if asked else _USUAL_PANELS], fit.posterior(_DRAWS).read("group_effect")
    tallest = min(_MOST_GROUPS, max(len(found[name][0].level_labels) for name in shown))
    figure.set_size_inches(max(6, 3.8 * len(shown)), 0.2 * tallest + 1.8)
    for axes, name in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        block, rows = found[name]
        order = np.argsort(-effects[rows].mean(axis=1), kind="stable")
        some = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_GROUPS)).round().astype(int)]
        figures.intervals(axes, [clip(block.level_labels[each]) for each in some], effects[rows][some])
        axes.axvline(0, color="black", lw=0.8, zorder=0.9)
        axes.tick_params(axis="y", labelsize="small")
        axes.set_title(
            name + f"\n{len(some)} of {len(order):,}, evenly by rank" * (len(some) < len(order)), fontsize="medium"
        )
        axes.set_xlabel("difference from the population")
    figures.caption(
        figure, f"{len(shown)} of {len(names)} terms. Choose others with variables=" * (len(shown) < len(names))
    )

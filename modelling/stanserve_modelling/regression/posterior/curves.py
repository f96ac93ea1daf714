"""The expected outcome along one predictor, averaged over the table's other columns, for plots."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stanserve_common.formulas.expressions import column_names, labelled_by
from stanserve_common.problems import StanserveError, clip, invalid_request, suggestion
from stanserve_modelling.diagnostics.checks.replicated import Places
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.levels import in_order
from stanserve_modelling.regression.coding.variables import combined
from stanserve_modelling.regression.posterior.checking import Fitted
from stanserve_modelling.regression.posterior.effects.rows import places_of
from stanserve_modelling.regression.posterior.linear import Posterior
from stanserve_modelling.regression.posterior.outcomes import Outcomes

DRAWS = 600
MOST_LINES, MOST_LEVELS = 6, 30
_POINTS, _ROWS, _ENOUGH_RUNS = 40, 500, 5000


@dataclass(frozen=True)
class Line:
    label: str  # A level of the column that splits the rows, or a category of the outcome.
    rows: Places  # Those that it stands for.
    y: Floats  # Their outcomes, on the line's scale.
    x: Floats  # A level is its place.
    band: Floats  # As [lower, mean or upper, point].


@dataclass(frozen=True)
class Curve:
    name: str
    levels: list[str]  # Empty for a number.
    x: Floats  # Of every row.
    lines: list[Line]


def default_choices(fit: Fitted) -> list[tuple[str, str | None]]:
    """Return each predictor, with a factor of a few levels that it interacts with."""
    together = []
    for predictor in fit.stored.formula.predictors.values():
        together += [column_names(term) for term in predictor.fixed.terms]
        together += [column_names([smooth.variable, smooth.by]) for smooth in predictor.smooths]
    splitting = [name for name in fit.predictors if 0 < len(_levels(fit, name)) <= MOST_LINES]
    if fit.kind == "categories":
        splitting = []
    return [
        (name, next((by for by in splitting if by != name and any({name, by} <= {*each} for each in together)), None))
        for name in fit.predictors
    ]


def choice(fit: Fitted, text: str) -> tuple[str, str | None]:
    """Read a predictor's name, or `x:g` for a line for each level of g."""
    name, _, by = (text, "", "") if text in fit.predictors else map(str.strip, text.partition(":"))
    for each in (name, by)[: 1 + bool(by)]:
        if each not in fit.predictors:
            raise invalid_request(f"The formula has no predictor {clip(each)}. {suggestion(each, fit.predictors)}")
    if by and fit.kind == "categories":
        raise invalid_request("Each category of the outcome has a line already, so name one predictor at a time.")
    if by and (by == name or len(np.unique(fit.column(by))) > MOST_LINES):
        raise invalid_request(f"In {clip(text)}, the second must be another column, with at most {MOST_LINES} values.")
    return name, by or None


def curve(fit: Fitted, posterior: Posterior, name: str, by: str | None) -> Curve:
    levels, column = _levels(fit, name), fit.column(name)
    places = {level: place for place, level in enumerate(levels)}
    x = np.array([places[cell] for cell in column], dtype=float) if levels else column
    lines = []
    for label, rows in _parts(fit, by):
        lines += _lines(fit, posterior, name, x, rows, label, is_factor=bool(levels))
    return Curve(name, levels, x, lines)


def _levels(fit: Fitted, name: str) -> list[str]:
    if (column := fit.column(name)).dtype != object:
        return []
    variables = fit.coded.variables
    for each in fit.stored.formula.variables():
        if (
            variables.is_factor(each)
            and column_names([source := labelled_by(each)]) == [name]
            and source.kind == "name"
        ):
            return variables.levels(each)
    return in_order(list(set(column)))


def _parts(fit: Fitted, by: str | None) -> Iterator[tuple[str, Places]]:
    counts = fit.weights > 0
    if by is None:
        yield "", np.flatnonzero(counts)
        return
    column = fit.column(by)
    for level in _levels(fit, by) or np.unique(column).tolist():
        if len(rows := np.flatnonzero(counts & (column == level))):
            yield f"{by}: {level if isinstance(level, str) else format(level, 'g')}", rows


def _grid(x: Floats, *, is_factor: bool) -> Places:
    """Return a row for each point. Only values that occur are sure to be ones that the formula can take."""
    distinct, first = np.unique(x, return_index=True)
    if is_factor or len(distinct) <= _POINTS:
        return first[: MOST_LEVELS if is_factor else None]
    even = np.linspace(distinct[0], distinct[-1], _POINTS)
    wanted = np.append(even, np.quantile(x, np.linspace(0, 1, _POINTS // 4)))
    return np.asarray(first[np.unique(np.minimum(distinct.searchsorted(wanted), len(distinct) - 1))])


def _standing_for(fit: Fitted, name: str, rows: Places) -> tuple[Places, Floats]:
    """Return a few rows with weights, whose other columns are distributed as those of all the rows."""
    first = (places := np.zeros(len(rows), dtype=np.int64))[:1]
    for own, cells in fit.coded.frame.columns.items():
        # Further columns would only order the rows within what are very short runs already.
        if own != name and own in fit.given_columns and len(first) <= _ENOUGH_RUNS:
            first, places = combined([places, places_of(cells[rows])])
    if len(first) <= _ROWS:
        return rows[first], np.bincount(places, fit.weights[rows]).astype(float)
    totals = fit.weights[ordered := rows[np.argsort(places, kind="stable")]].cumsum()
    return ordered[totals.searchsorted((np.arange(_ROWS) + 0.5) / _ROWS * totals[-1])], np.ones(_ROWS)


@np.errstate(all="ignore")
def _lines(
    fit: Fitted, posterior: Posterior, name: str, x: Floats, rows: Places, label: str, *, is_factor: bool
) -> list[Line]:
    frame, outcome = fit.coded.frame, fit.coded.outcome
    some, weights = _standing_for(fit, name, rows)
    table: dict[str, Any] = {own: frame.columns[own][some].tolist() for own in fit.given_columns}
    points, bands, law = [], list[NDArray[Any]](), Outcomes(posterior, fit.stored, fit.coded, [0]).law
    for row in rows[_grid(x[rows], is_factor=is_factor)]:
        try:
            coded = fit.stored.code(
                table | {name: frame.columns[name][[row]].tolist() * len(some)}, needs_outcome=False
            )
        except StanserveError:  # It makes a combination that the fit cannot predict, such as an empty cell.
            continue
        expected = weights @ law.mean(posterior.values(coded, slice(None), [0])) / (weights @ coded.outcome.trials)
        lower, upper = np.quantile(expected := np.atleast_2d(expected), [0.025, 0.975], axis=1)
        points.append(x[row])
        bands.append(np.array([lower, expected.mean(axis=1), upper]))
    if not points:
        return []
    every, y = np.stack(bands, axis=-1), outcome.y[rows]
    if fit.kind != "categories":
        return [Line(label, rows, y / outcome.trials[rows], np.array(points), every[:, 0])]
    commonest = np.sort(np.argsort(-np.bincount(y.astype(int), fit.weights[rows]), kind="stable")[:MOST_LINES])
    return [Line(outcome.levels[each], rows, 1.0 * (y == each), np.array(points), every[:, each]) for each in commonest]

"""Summaries of predictions for a few rows. Nothing here grows with the fitted rows or with the fit's groups."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from stanserve_common.predictions import MOST_ROWS, NO_INTERVALS, Prediction, Predictions
from stanserve_common.problems import Notice, StanserveError
from stanserve_common.summary import finite_or_none
from stanserve_modelling.diagnostics.statistics import quantile
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression import tables
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.coding.frame import NoWholeRow
from stanserve_modelling.regression.posterior.linear import Posterior
from stanserve_modelling.regression.posterior.outcomes import Outcomes
from stanserve_modelling.regression.posterior.outputs import joined_seed
from stanserve_modelling.regression.preparing import keep_new_rows
from stanserve_modelling.regression.stored import Stored

# Of rows, draws and categories multiplied. It takes a second or two.
_MOST_VALUES = 2**24
_FROM_JOB = "For more, use method generate."

P = TypeVar("P", bound=Prediction)


def without_table(fitted: Stored) -> Stored:
    """Return all that is needed to code new rows. Only ar() looks back at the fitted ones."""
    return fitted.for_new_rows(has_groups=True).model_copy(update={"table": None, "dropped": []})


@dataclass(frozen=True)
class Predictor:
    stored: Stored
    posterior: Posterior

    def __post_init__(self) -> None:
        if self.stored.clock:
            _ = self.stored.coded_history  # Each request's copy then has it.

    def predict(
        self, table: tables.Table, *, has_groups: bool, drop_missing: bool, level: float, seed: int
    ) -> Predictions:
        """Give what a job of method generate does with the same seed."""
        stored = self.stored.for_new_rows(has_groups=has_groups)
        columns = tables.as_columns(table, stored.reading, needs_outcome=False)
        self._require_few(count := max(map(len, columns.cells.values()), default=0))
        try:
            columns, notices = tables.check(
                columns, stored.formula, None, needs_outcome=False, drop_missing=drop_missing
            )
        except NoWholeRow as error:  # A caller that sends one row at a time gets what it would among others.
            dropped = Notice(code="rows_dropped", message=str(error))
            return Predictions(rows=[Prediction()] * count, level=level, warnings=[dropped])
        coded = stored.code(columns, needs_outcome=False, drop_missing=drop_missing)
        keep_new_rows(stored, coded)
        outcomes = Outcomes(self.posterior, stored, coded, joined_seed(seed, stored, self.posterior))
        warnings: list[Notice] = [*notices, *coded.variables.notices.values()]
        warnings += [NO_INTERVALS] * (self.posterior.count == 1)
        return Predictions(rows=predicted(outcomes, level, Prediction), level=level, warnings=warnings)

    def _require_few(self, rows: int) -> None:
        stored, categories = self.stored, 1
        if stored.shape.family.domain.categories:
            categories = len(stored.coding.levels[str(stored.formula.outcome)])
        if rows > (most := min(MOST_ROWS, _MOST_VALUES // (self.posterior.count * categories))):
            detail = f"The table has {rows:,} rows, but this fit predicts at most {most:,} at once."
            raise StanserveError("too_large", f"{detail} {_FROM_JOB}")


def predicted(outcomes: Outcomes, level: float, kind: type[P], tick: Callable[[], None] = lambda: None) -> list[P]:
    """Return a prediction for each row, and an empty one in the place of each that was dropped."""
    shares, found = [round((1 + way * level) / 2, 15) for way in (-1, 1)], []
    for piece in outcomes.pieces():
        tick()
        found += _summaries(outcomes, piece, shares)
    if outcomes.posterior.count == 1:  # A point estimate has no intervals.
        found = [{"mean": row["mean"]} for row in found]
    new_groups = _new_groups(outcomes.stored, outcomes.coded)
    rows = [kind(**row, new_groups=new) for row, new in zip(found, new_groups, strict=True)]
    dropped, kept = set(outcomes.stored.dropped), iter(rows)
    return [kind() if place in dropped else next(kept) for place in range(len(rows) + len(dropped))]


@np.errstate(all="ignore")
def _summaries(outcomes: Outcomes, rows: slice, shares: list[float]) -> list[dict[str, Any]]:
    expected = outcomes.expected(rows, values := outcomes.values(rows))
    statistics = {"mean": expected.mean(axis=-1)}
    statistics["mean_lower"], statistics["mean_upper"] = _quantiles(expected, shares)
    if expected.ndim == 3:
        levels = outcomes.coded.outcome.levels
        return [
            {name: dict(zip(levels, map(finite_or_none, own[:, row]), strict=True)) for name, own in statistics.items()}
            for row in range(expected.shape[1])
        ]
    statistics["lower"], statistics["upper"] = _quantiles(outcomes.simulated(rows, values), shares)
    by_row = zip(*(map(finite_or_none, own.tolist()) for own in statistics.values()), strict=True)
    return [dict(zip(statistics, row, strict=True)) for row in by_row]


def _quantiles(values: Floats, shares: list[float]) -> list[Floats]:
    """NumPy sorts sooner than it selects."""
    ordered = np.sort(values).reshape(-1, values.shape[-1])
    return [
        np.where(np.isnan(ordered[:, -1]), np.nan, quantile(ordered, share)).reshape(values.shape[:-1])
        for share in shares
    ]


def _new_groups(stored: Stored, coded: Coded) -> list[list[str]]:
    blocks = (block for linear in coded.linears for block in linear.design.blocks)
    is_new = {block.group: block.level >= len(block.level_labels) for block in blocks}
    if (ar := stored.formula.ar) and ar.group:
        name, series, known = coded.variables.groups(ar.group)
        is_new[name] = series >= len(known)
    return [[group for group, own in is_new.items() if own[row]] for row in range(len(coded.frame))]

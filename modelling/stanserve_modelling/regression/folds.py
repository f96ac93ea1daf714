"""Deals a fit's rows into the folds of a cross-validation: at random, by group, or forward in time."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stanserve_common.formulas.expressions import column_names
from stanserve_common.problems import clip, invalid_request, listed
from stanserve_common.tables.table import normal_text
from stanserve_modelling.diagnostics.predictive import fold_of_each_row
from stanserve_modelling.regression.coding.frame import Frame, label_of
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.stored import Stored

_USUAL_FOLDS = {"random": 10, "group": 10, "time": 5}


class Scheme(BaseModel):
    """`group` and `time` are a column's name, or its cells."""

    folds: int | None = None
    seed: int = 0
    group: str | list[Any] | None = None
    time: str | list[Any] | None = None

    @property
    def kind(self) -> Literal["random", "group", "time"]:
        return "group" if self.group is not None else "time" if self.time is not None else "random"

    def units(self, stored: Stored) -> Integers:
        """Return each kept row's place among the things that stay together: rows, groups, or times in order."""
        if self.kind == "random":
            return np.arange(len(next(iter(stored.table.values()))) - len(stored.dropped))
        cells = self._cells(stored)
        values = _as_times(cells) if self.kind == "time" else np.array(list(map(label_of, cells)), dtype=object)
        return np.asarray(np.unique(values, return_inverse=True)[1])

    def deal(self, stored: Stored) -> Integers:
        """Return each kept row's fold, from 0. The earlier half of the times is only trained on, and has -1."""
        units = self.units(stored)
        count = int(units.max()) + 1
        most = count // 2 if self.kind == "time" else count
        if (folds := self.folds or max(min(_USUAL_FOLDS[self.kind], most), 2)) > most:
            what = {"random": "rows", "group": "groups", "time": "times in its later half"}[self.kind]
            raise invalid_request(f"options.folds is {folds}, but the fit has only {most} {what}.")
        if self.kind != "time":
            return np.asarray(fold_of_each_row(count, folds, self.seed)[units])
        return np.maximum((units - (count - most)) * folds // most, -1)

    def _cells(self, stored: Stored) -> list[Any]:
        given, option, formula = self.time if self.group is None else self.group, f"options.{self.kind}", stored.formula
        assert given is not None
        if isinstance(given, str):
            if (name := normal_text(given)) not in stored.table:
                raise invalid_request(
                    f"A fit keeps only its formula's columns ({listed(stored.table)}), and {clip(given)} is not one. "
                    f"Give {option} that column's values, as a list with one for each row."
                )
            fixed = [each for each in formula.without_groups().variables() if str(each) in stored.coding.levels]
            if name in column_names(each for each in fixed if self.kind == "group" or each.kind == "name"):
                raise invalid_request(
                    f"Each level of {clip(name)} has a coefficient of its own, so one that is left out cannot be "
                    f"predicted. Fit it as (1 | {clip(name)})."
                )
            given = stored.table[name]
        if len(given) != (rows := len(next(iter(stored.table.values())))):
            raise invalid_request(f"{option} has {len(given):,} values, but the fit's table has {rows:,} rows.")
        dropped, cells = set(stored.dropped), []
        for row, cell in enumerate(given):
            if row not in dropped:
                if cell in (None, "") or cell != cell:
                    raise invalid_request(f"{option} has no value for row {row + 1}.")
                cells.append(cell)
        return cells


def _as_times(cells: list[Any]) -> NDArray[Any]:
    """The column of a grouping is kept as text, even if it holds numbers."""
    try:
        return np.array(cells, dtype=float)
    except (ValueError, OverflowError):
        column = np.array(list(map(str, cells)), dtype=object)
        return Frame({"options.time": column}, np.arange(1, len(cells) + 1)).days("options.time")

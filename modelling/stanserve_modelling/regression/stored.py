"""What is kept of a formula's fit beside its Stan data, and how a table is coded as that fit's was."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import orjson
from pydantic import BaseModel

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns
from stanserve_common.formulas.expressions import column_names
from stanserve_common.formulas.new_rows import for_reading, per_trial
from stanserve_common.problems import StanserveError, clip, invalid_request
from stanserve_common.tables.cells import Cells, distinct, without
from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.regression import kept_tables
from stanserve_modelling.regression.coded import Coded, code_linears
from stanserve_modelling.regression.coding.design import Coder
from stanserve_modelling.regression.coding.frame import Frame, make_frame
from stanserve_modelling.regression.coding.variables import Coding, Variables
from stanserve_modelling.regression.fitting.slots import check_given
from stanserve_modelling.regression.outcome import read_outcome
from stanserve_modelling.regression.series import Clock, Series
from stanserve_modelling.regression.shape import Shape
from stanserve_modelling.regression.tables import Table, as_columns

STORED = ".formula"  # Its line among a job's inputs.


class Regression(BaseModel):
    """The fields of a request that describe a formula's model."""

    formula: str
    family: str
    link: str | None = None
    priors: dict[str, str]
    prior_only: bool
    coords: dict[str, list[Any]]  # The order of some columns' levels.

    def checked(self) -> tuple[terms.Formula, Shape]:
        """Return the formula and its shape, once all that needs no table has been checked."""
        formula = terms.parse(self.formula)
        shape = Shape.of(formula, self.family, self.link)
        if unused := sorted(self.coords.keys() - {*formula.columns()}):
            raise invalid_request(f"With a formula, coords orders a factor's levels, but it uses no {clip(unused[0])}.")
        check_given(self.priors, formula, shape)
        return formula, shape


@functools.lru_cache(64)
def _parsed(text: str, version: int) -> terms.Formula:
    return terms.parse(text, is_old=version < 4, ignores_brackets=version == 2)


class Stored(BaseModel):
    # Versions 2 and 3 go with one Stan program for all formulas, and read some sums of terms otherwise. Version 2 kept
    # neither the dropped rows nor their places.
    format_version: Literal[2, 3, 4] = 2
    regression: Regression
    coding: Coding
    table: Any  # Its columns. A large table is stored in a line of its own.
    dropped: list[int] = []  # The places, from 0, of the table's rows that were left out.
    has_own_table: bool = True  # False for a job that uses its fit's.
    has_groups: bool = True  # False for predictions that leave out the terms with a bar.
    is_per_trial: bool = False  # True for effects, which are on the chance of a success.
    held_out: list[int] | None = None  # For a refit: the places, among the kept rows, of those that were not fitted.
    clock: Clock | None = None  # For ar().
    history: Any = None  # For ar() with other rows than the fitted ones: the fit's table.

    @classmethod
    def of(cls, data: Data) -> Self:
        stored = cls.model_validate(read(data, STORED))
        if stored.table == kept_tables.TABLE:
            stored.table = kept_tables.unpack(data[kept_tables.TABLE])
        if isinstance(stored.history, str):
            stored.history = kept_tables.unpack(stored.history)
        return stored

    @staticmethod
    def lines_in(data: Data) -> Data:
        """Return the lines that `of` reads."""
        is_apart = data.get(kept_tables.TABLE, b"").startswith(b'"')
        return {name: data[name] for name in (STORED, *[kept_tables.TABLE] * is_apart)}

    def line(self, given: Columns | None = None) -> Data:
        """`given` is the table in the job's input. If that is this one, a large table is not stored again."""
        is_apart = kept_tables.is_kept_packed(self.table or {})
        table = kept_tables.TABLE if is_apart else kept_tables.as_json(self.table)
        tables = {"table": table, "history": kept_tables.as_json(self.history)}
        is_given = given is not None and kept_tables.is_same(self.table, given.cells)
        apart = {kept_tables.TABLE: kept_tables.pack(self.table)} if is_apart and not is_given else {}
        return {STORED: orjson.dumps(self.model_dump(exclude=set(tables)) | tables)} | apart

    @property
    def formula(self) -> terms.Formula:
        formula = _parsed(self.regression.formula, self.format_version)
        formula = per_trial(formula) if self.is_per_trial else formula
        return formula if self.has_groups else formula.without_groups()

    @property
    def reading(self) -> terms.Formula:
        """The formula by which tables are read."""
        return for_reading(self.formula, None, {}) if self.coding.centres else self.formula

    @property
    def shape(self) -> Shape:
        return Shape.of(self.formula, self.regression.family, self.regression.link)

    def for_new_rows(self, *, has_groups: bool) -> Self:
        history = self.table if self.clock and self.history is None else self.history
        return self.model_copy(update={"has_groups": has_groups, "history": history})

    @functools.cached_property
    def coded_history(self) -> Coded:
        return self.model_copy(update={"has_groups": True, "is_per_trial": False}).code(self.history, drop_missing=True)

    def keep(self, frame: Frame) -> None:
        self.table, self.dropped = frame.as_table(), frame.dropped

    def kept_table(self) -> dict[str, Cells]:
        return {name: without(cells, self.dropped) for name, cells in self.table.items()}

    def row_labels(self) -> list[str]:
        """Return what the rows that were kept are called, where their places no longer tell."""
        count = len(next(iter(self.table.values())))
        return [f"row {place + 1}" for place in np.delete(np.arange(count), self.dropped)]

    def has_table(self, table: Table, *, drop_missing: bool) -> bool:
        """Say whether a table gives the rows that were fitted."""
        frame, _ = self._frame(table, needs_outcome=True, drop_missing=drop_missing)
        return {name: cells.tolist() for name, cells in frame.columns.items()} == Columns(self.kept_table()).as_lists()

    def code(
        self,
        table: Table | None = None,
        *,
        needs_outcome: bool = True,
        drop_missing: bool = False,
        shared_levels: Mapping[str, list[str]] | None = None,
        on_size: Callable[[int], None] = lambda _: None,
    ) -> Coded:
        """Code a table, by default the stored one. The coding learns from the first that it meets."""
        frame, has_outcome = self._frame(table, needs_outcome=needs_outcome, drop_missing=drop_missing)
        orders = None if self.coding.centres else self.regression.coords | dict(shared_levels or {})
        coder = self._coder(frame, orders, is_part=shared_levels is not None)
        try:
            return self._coded(coder, has_outcome=has_outcome, on_size=on_size)
        except StanserveError:
            if needs_outcome or not has_outcome:
                raise
            return self._coded(coder, has_outcome=False, on_size=on_size)

    def code_rows(self, frame: Frame, on_size: Callable[[int], None] = lambda _: None) -> Coded:
        """Code rows that have been read, without their outcome."""
        return self._coded(self._coder(frame), has_outcome=False, on_size=on_size)

    def columns_of_rows(self, present: Collection[str]) -> list[str]:
        """Return the columns that a row's expected outcome may depend on. A standard error counts within bounds."""
        formula = self.formula
        errors = column_names([formula.additions.se]) if formula.additions.lower or formula.additions.upper else []
        return [*formula.columns(with_outcome=False), *(name for name in errors if name in present)]

    def frame_of(self, columns: Columns, formula: terms.Formula, needed: Sequence[str], *, drop_missing: bool) -> Frame:
        texts = {name for name, levels in self.coding.levels.items() if {*levels} != {"FALSE", "TRUE"}}
        return make_frame(columns, needed, formula.label_columns() | texts, drop_missing=drop_missing)

    def _coder(
        self, frame: Frame, orders: Mapping[str, Sequence[Any]] | None = None, *, is_part: bool = False
    ) -> Coder:
        taken = [each.name for each in self.shape.constants]
        return Coder(Variables(frame, self.coding, orders), is_part=is_part, taken=taken)

    def _coded(self, coder: Coder, *, has_outcome: bool, on_size: Callable[[int], None] = lambda _: None) -> Coded:
        formula, shape, variables, series = self.formula, self.shape, coder.variables, None
        variables.time = formula.ar.time if formula.ar else None
        outcome = read_outcome(formula, shape.family, variables, is_known=has_outcome)
        linears = list(code_linears(formula, shape, coder, outcome, on_size))
        if formula.ar:
            self.clock = self.clock or Clock.fitting(variables.numbers(formula.ar.time))
            series = Series.read(formula.ar, variables, self.clock)
        return Coded(shape, variables, linears, outcome, has_outcome, series)

    def _frame(self, table: Table | None, *, needs_outcome: bool, drop_missing: bool) -> tuple[Frame, bool]:
        """Return the rows, and whether they have their outcome."""
        formula = self.formula
        columns = as_columns(self.table if table is None else table, self.reading, needs_outcome=needs_outcome)

        def are_known(names: list[str]) -> bool:
            own = [columns.cells.get(name) for name in names]
            return (
                all(cells is not None for cells in own)
                if table is None
                else all(cells and all(c is not None and c == c for c in distinct(cells)) for cells in own)
            )

        has_outcome = (needs_outcome and table is not None) or are_known(formula.outcome_columns())
        needed = formula.columns(with_outcome=has_outcome)
        if are_known(errors := column_names([formula.additions.se])):
            needed = list(dict.fromkeys([*needed, *errors]))
        # The stored table's rows are dropped as they were.
        return self.frame_of(columns, formula, needed, drop_missing=drop_missing or table is None), has_outcome

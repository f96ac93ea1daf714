"""What is kept of a formula's fit beside its Stan data."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
import orjson
from pydantic import BaseModel

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns
from stanserve_common.formulas.new_rows import for_reading, per_trial
from stanserve_common.tables.cells import Cells, without
from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.regression import kept_tables
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.coding.frame import Frame
from stanserve_modelling.regression.coding.variables import Coding
from stanserve_modelling.regression.request import Regression
from stanserve_modelling.regression.series import Clock
from stanserve_modelling.regression.shape import Shape
from stanserve_modelling.regression.table_coding import TableCoding
from stanserve_modelling.regression.tables import Table

STORED = ".formula"  # Its line among a job's inputs.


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

    @property
    def table_coding(self) -> TableCoding:
        return TableCoding(self.formula, self.reading, self.shape, self.coding, self.clock)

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
        frame, _ = self.table_coding.frame(table, is_stored=False, needs_outcome=True, drop_missing=drop_missing)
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
        tables, is_stored = self.table_coding, table is None
        frame, has_outcome = tables.frame(
            self.table if table is None else table,
            is_stored=is_stored,
            needs_outcome=needs_outcome,
            drop_missing=drop_missing,
        )
        orders = None if self.coding.centres else self.regression.coords | dict(shared_levels or {})
        is_part = shared_levels is not None
        coded = tables.coded(
            frame, orders, has_outcome=has_outcome, needs_outcome=needs_outcome, is_part=is_part, on_size=on_size
        )
        self.clock = tables.clock
        return coded

    def code_rows(self, frame: Frame, on_size: Callable[[int], None] = lambda _: None) -> Coded:
        """Code rows that have been read, without their outcome."""
        return self.table_coding.coded(frame, has_outcome=False, on_size=on_size)

"""A table in a file of any kind, from which a formula reads its columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stanserve_common.datasets import Format
from stanserve_common.formulas.columns import (
    Columns,
    column_names_in,
    lacks_column,
    not_dates,
    placeholders,
    read_columns,
)
from stanserve_common.formulas.terms import Formula
from stanserve_common.tables.cells import Cells, as_list, is_large

if TYPE_CHECKING:
    from stanserve_common.tables.parquet import ParquetTable


@dataclass(frozen=True)
class TableFile:
    """Text and workbooks are read as people save them. Parquet's columns are taken as they are typed."""

    load: Callable[[], bytes]
    format: Format
    decimal: str | None = None
    encoding: str | None = None

    @property
    def parquet(self) -> "ParquetTable":
        """It is not kept, so that a batch of many files holds one at a time."""
        from stanserve_common.tables.parquet import ParquetTable

        return ParquetTable(self.load())

    def names(self, formula: Formula, by: Sequence[str] = ()) -> list[str]:
        if self.format == "parquet":
            return self.parquet.names
        return column_names_in(self.load(), formula, by, self.encoding)

    def orders(self, formula: Formula, by: Sequence[str] = ()) -> dict[str, list[str]]:
        """Return the levels of those of a formula's columns that have them in an order of their own."""
        if self.format != "parquet":
            return {}
        table = self.parquet
        names = [name for name in formula.for_table(table.names, by).columns() if name in table.names]
        return {name: order for name in names if (order := table.order(name))}

    def columns(self, formula: Formula, by: Sequence[str] = (), *, needs_outcome: bool = True) -> Columns:
        if self.format != "parquet":
            # Arguments that are unpacked would keep the file's bytes alive until the call ends.
            return read_columns(
                self.load(), formula, by, needs_outcome=needs_outcome, decimal=self.decimal, encoding=self.encoding
            )
        table = self.parquet
        written, formula = formula, formula.for_table(table.names, by)
        for name in [*formula.columns(with_outcome=needs_outcome), *by]:
            if name not in table.names:
                raise lacks_column(name, table.names)
        wanted = {*formula.columns(), *by}.intersection(table.names)
        for name in wanted - formula.label_columns() - (set(by) - set(formula.columns())):
            if table.holds_durations(name):
                raise not_dates(name)
        cells: dict[str, Cells] = {name: table.cells(name) for name in table.names if name in wanted}
        cells |= placeholders(written, set(table.names) - wanted, table.count)
        cells = cells or {"": [None] * table.count}  # With no predictors, any column says how many rows there are.
        return Columns(cells if is_large(cells.values()) else {name: as_list(own) for name, own in cells.items()})

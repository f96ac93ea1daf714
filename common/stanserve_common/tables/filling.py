"""Fills a model's inputs from a table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stanserve_common.models import ModelDocument
from stanserve_common.problems import clip, invalid_data, listed, suggestion
from stanserve_common.tables.reading import fills_nothing, read_table
from stanserve_common.tables.sizes import declared_sizes
from stanserve_common.tables.table import Table, normal_text
from stanserve_common.tables.totals import require_no_labelled_total, require_no_unlabelled_total


@dataclass(frozen=True)
class Recipe:
    """How to turn a table into a model's data."""

    model: ModelDocument
    # The columns of the inputs that are not filled from the column of their own name.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    given: Mapping[str, Any] = field(default_factory=dict)
    decimal: str | None = None
    by: Sequence[str] = ()
    encoding: str | None = None

    def read(self, content: bytes | str) -> Table:
        """Find the table in a file's bytes, or in its text."""
        mapped = [column for columns in self.columns.values() for column in columns]
        wanted = map(normal_text, [*self.model.inputs, *mapped, *self.by])
        return read_table(content, list(wanted), self.encoding)

    def sources(self, table: Table) -> dict[str, list[str]]:
        """Return the columns that fill each input."""
        inputs = self.model.inputs
        for name in self.columns:
            if name not in inputs:
                raise invalid_data(f"The model has no input {clip(name)}. {suggestion(name, inputs)}")
        sources = {name: [name] for name in inputs if name in table.header and name not in self.given}
        sources |= {name: list(map(normal_text, columns)) for name, columns in self.columns.items()}
        if not sources:
            unfilled = [name for name in inputs if name not in self.given]
            raise fills_nothing(unfilled, f"The table's columns are {listed(table.header, 20)}.")
        return sources

    def fill(self, table: Table) -> dict[tuple[str, ...], dict[str, Any]]:
        """Return the data of each group, by its labels. Without `by`, there is one group, which has none."""
        inputs, sources = self.model.inputs, self.sources(table)
        require_no_labelled_total(table)
        used = {column: None for columns in sources.values() for column in columns}
        decimal = self.decimal or table.decimal_mark(used)
        numbers = {column: list(table.numbers(column, decimal)) for column in used}
        require_no_unlabelled_total(table, used, decimal)
        groups = table.groups(list(map(normal_text, self.by)))

        sizes, filled = declared_sizes(self.model), {}
        for label, rows in groups.items():
            data: dict[str, Any] = {}
            for name, columns in sources.items():
                data[name] = self._shaped(name, [[numbers[column][row] for column in columns] for row in rows])
                for size, count in zip(sizes.get(name, ()), (len(rows), len(columns)), strict=False):
                    if size in inputs and size not in sources and data.setdefault(size, count) != count:
                        raise invalid_data(
                            f"{size} is the size of {name}, which is {count}, and of another: {data[size]}."
                        )
            filled[label] = data | dict(self.given)
        return filled

    def coords(self, table: Table) -> dict[str, list[str]]:
        """Return the names of the columns that label the model's outputs, for the request's `coords`."""
        wanted = {name for names in self.model.dims.values() for name in names}
        named = {
            name: [" ".join(each.split()) for each in own]
            for name, own in self.sources(table).items()
            if name in wanted
        }
        return {name: own for name, own in named.items() if all(own) and len(set(own)) == len(own)}

    def _shaped(self, name: str, rows: list[list[float]]) -> Any:
        dimensions = self.model.inputs[name].dimensions
        if dimensions == 2:
            return rows
        if dimensions > 2 or any(len(row) != 1 for row in rows):
            raise invalid_data(f"{name} has {dimensions} dimensions, so these columns cannot fill it.")
        values = [value for (value,) in rows]
        if dimensions == 0 and len(set(values)) != 1:
            raise invalid_data(f"{name} is a single number, but its column holds several different ones.")
        return values if dimensions else values[0]

"""Fills a model's inputs from a table's columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stanserve_core.problems import clip, suggestion
from stanserve_core.stan.includes import INCLUDE
from stanserve_core.stan.models import ModelDocument
from stanserve_core.tables.reading import Table, read_csv, refuse

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_DATA_BLOCK = re.compile(r"(?:^|\})\s*data\s*\{(.*?;)\s*\}", re.S)
_BOUNDS = re.compile(r"<\s*(?:lower|upper|offset|multiplier)\b[^>]*>")


def declared_sizes(model: ModelDocument) -> dict[str, list[str]]:
    """Each input's size expressions, as written. stanc reports types, but not these."""
    text = _COMMENT.sub("", model.upgraded_program or model.program)
    for _ in model.includes:
        text = INCLUDE.sub(lambda found: _COMMENT.sub("", model.includes.get(found[1], "")), text)
    block = _DATA_BLOCK.search(text)
    sizes = {}
    for declaration in _BOUNDS.sub("", block[1] if block else "").split(";"):
        brackets = ",".join(re.findall(r"\[([^\[\]]*)\]", declaration))
        for name in re.findall(r"\w+", declaration.rpartition("]")[2]):
            if name in model.inputs and brackets.count(",") + 1 == model.inputs[name].dimensions:
                sizes[name] = [size.strip() for size in brackets.split(",")]
    return sizes


@dataclass(frozen=True)
class Recipe:
    """How to turn a table into a model's data."""

    model: ModelDocument
    # The columns of the inputs that are not filled from the column of their own name.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    given: Mapping[str, Any] = field(default_factory=dict)
    decimal: str | None = None
    by: str | None = None

    def read(self, content: bytes) -> Table:
        mapped = [column for columns in self.columns.values() for column in columns]
        return read_csv(content, [*self.model.inputs, *mapped, *filter(None, [self.by])])

    def fill(self, table: Table) -> dict[str, dict[str, Any]]:
        """The data of each group, by its label. Without `by`, there is one group, labelled with nothing."""
        inputs = self.model.inputs
        for name in self.columns:
            if name not in inputs:
                raise refuse(f"The model has no input {clip(name)}. {suggestion(name, inputs)}")
        sources = {name: [name] for name in inputs if name in table.header and name not in self.given}
        sources |= {name: list(columns) for name, columns in self.columns.items()}
        numbers = table.numbers({column: None for columns in sources.values() for column in columns}, self.decimal)
        groups: dict[str, list[int]] = {}
        for row, label in enumerate(table.texts(self.by) if self.by else [""] * len(table.rows)):
            groups.setdefault(label, []).append(row)

        sizes, filled = declared_sizes(self.model), {}
        for label, rows in groups.items():
            data: dict[str, Any] = {}
            for name, columns in sources.items():
                data[name] = self._shaped(name, [[numbers[column][row] for column in columns] for row in rows])
                for size, count in zip(sizes.get(name, ()), (len(rows), len(columns)), strict=False):
                    if size in inputs and size not in sources and data.setdefault(size, count) != count:
                        raise refuse(f"{size} is the size of {name}, which is {count}, and of another: {data[size]}.")
            filled[label] = data | dict(self.given)
        return filled

    def _shaped(self, name: str, rows: list[list[float]]) -> Any:
        dimensions = self.model.inputs[name].dimensions
        if dimensions == 2:
            return rows
        if dimensions > 2 or any(len(row) != 1 for row in rows):
            raise refuse(f"{name} has {dimensions} dimensions, so these columns cannot fill it.")
        values = [value for (value,) in rows]
        if dimensions == 0 and len(set(values)) != 1:
            raise refuse(f"{name} is a single number, but its column holds several different ones.")
        return values if dimensions else values[0]

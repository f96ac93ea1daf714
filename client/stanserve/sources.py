"""Turns what a caller has, a file or a table or arrays, into a request's data."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from stanserve.datasets import dataset_id
from stanserve.errors import InvalidData, StanWarning, error_for, invalid_request
from stanserve.new_rows import NewRows
from stanserve_common.datasets import Dataset
from stanserve_common.models import ModelDocument, Type
from stanserve_common.parsing import parse
from stanserve_common.problems import StanserveError
from stanserve_common.tables.filling import Recipe
from stanserve_common.tables.table import LabelText, Table, cell_text

if TYPE_CHECKING:
    import pandas as pd

DataSource = Union[Mapping[str, Any], str, os.PathLike[str], "pd.DataFrame", Dataset, None]
Columns = Mapping[str, str | Sequence[str]]


@contextmanager
def as_client_errors(source: object) -> Iterator[None]:
    """Raise the errors of shared code as the client's own. With a `source` of data, they are that data's."""
    try:
        yield
    except StanserveError as error:
        prefix = f"{source}: " if isinstance(source, Path) else ""
        detail = prefix + str(error).replace("The body", "The file")
        code = error.problem.code if source is None else "invalid_data"
        raise error_for(error.problem.model_dump() | {"code": code, "detail": detail}) from None


def json_object(content: bytes, source: Path) -> dict[str, Any]:
    with as_client_errors(source):
        values = parse(content, 32)
    if not isinstance(values, dict):
        raise InvalidData({"code": "invalid_data", "detail": f"{source} must hold a JSON object."})
    return values


@dataclass
class Reader:
    """Reads data for one model, whose declarations are fetched only if a table or a tuple needs them."""

    describe: Callable[[], ModelDocument]
    inputs: Mapping[str, Any] = field(default_factory=dict)
    columns: Columns = field(default_factory=dict)
    decimal: str | None = None
    encoding: str | None = None
    # Present when the data is for an earlier fit's draws.
    new_rows: NewRows | None = None
    # What it has learned from the tables that it has read: the columns that label the outputs.
    coords: dict[str, list[str]] = field(default_factory=dict)
    tables_read: int = 0

    @property
    def column_lists(self) -> dict[str, Sequence[str]]:
        """The columns of each input. A DataFrame's columns may be named by numbers."""
        if not isinstance(self.columns, Mapping):
            raise invalid_request('`columns` maps inputs to columns, as in {"x": ["age", "height"], "y": "weight"}.')
        listed = {
            name: own if isinstance(own, Iterable) and not isinstance(own, str) else [own]
            for name, own in self.columns.items()
        }
        return {name: list(map(str, own)) for name, own in listed.items()}

    def one(self, data: DataSource) -> dict[str, Any]:
        return self.groups(data, ())[()]

    def groups(self, data: DataSource, by: Sequence[str]) -> dict[tuple[str, ...], dict[str, Any]]:
        if isinstance(data, Dataset) or dataset_id(data):
            raise invalid_request("A data set only goes with a formula. For a model or a program, give the file.")
        if isinstance(data, str | os.PathLike):
            data = Path(data)
            if data.suffix.lower() == ".json":
                data = json_object(data.read_bytes(), data)
        if data is None or isinstance(data, Mapping):
            if by or self.columns:
                raise invalid_request("Columns can only be named for a table.")
            return {(): self.values({**(data or {}), **self.inputs})}

        decimal = self.decimal if isinstance(data, Path) else self.decimal or "."
        recipe = Recipe(self.describe(), self.column_lists, self.values(self.inputs), decimal, by, self.encoding)
        with as_client_errors(data):
            finder = self.new_rows.with_fitted_columns(recipe) if self.new_rows else recipe
            table = finder.read(data.read_bytes()) if isinstance(data, Path) else frame_table(data)
            filled = (self.new_rows.completed(recipe, table) if self.new_rows else recipe).fill(table)
            self.coords, self.tables_read = {} if self.new_rows else recipe.coords(table), self.tables_read + 1
        for note in table.notes:
            warnings.warn(f"{data}: {note}", StanWarning, stacklevel=6)
        return filled

    def values(self, values: Mapping[str, Any], *, parameters: bool = False) -> dict[str, Any]:
        """A Python tuple is a Stan tuple only where the program declares one; elsewhere it is a list."""
        if not any(map(_holds_tuple, values.values())):
            return dict(values)
        declared = self.describe().parameters if parameters else self.describe().inputs
        return {name: _as_declared(value, declared.get(name)) for name, value in values.items()}


def _holds_tuple(value: Any) -> bool:
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, tuple)


def _as_declared(value: Any, declared: Type | None, depth: int = 0) -> Any:
    if declared is None or not isinstance(declared.type, list) or not isinstance(value, list | tuple):
        return value
    if depth < declared.dimensions:
        return [_as_declared(element, declared, depth + 1) for element in value]
    slots = dict(enumerate(declared.type))
    return {str(number + 1): _as_declared(part, slots.get(number)) for number, part in enumerate(value)}


def frame_table(frame: "pd.DataFrame") -> Table:
    if not hasattr(frame, "itertuples"):
        detail = f"Data is a mapping of names to values, a DataFrame or a file's path, not a {type(frame).__name__}."
        raise StanserveError("invalid_data", detail)
    cells = frame.astype(object).where(frame.notna(), "")
    if not len(frame):
        raise StanserveError("invalid_data", "The table has no rows.")
    columns: list[Sequence[str]] = [list(map(_frame_cell, own)) for _, own in cells.items()]
    return Table(list(map(cell_text, frame.columns)), columns, list(map(str, frame.index)))


def _frame_cell(value: object) -> str:
    """A DataFrame has its own way to mark a gap, so its text NA is a label."""
    return LabelText(text) if (text := cell_text(value)) and isinstance(value, str) else text


def setting(text: str) -> Any:
    """A value typed on a command line: JSON if it is that, and otherwise the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        try:
            return float(text)
        except ValueError:
            return text

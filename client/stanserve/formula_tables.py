"""Turns a caller's file, DataFrame or mapping into the `table` of a request about a formula."""

import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from stanserve.datasets import as_parquet, dataset_id
from stanserve.errors import StanWarning, invalid_request
from stanserve.sources import DataSource, as_client_errors, frame_table, json_object
from stanserve_common.datasets import format_of
from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns, lacks_column, missing_cell, not_dates, placeholders
from stanserve_common.formulas.files import TableFile
from stanserve_common.formulas.new_rows import for_reading
from stanserve_common.problems import StanserveError, invalid_data
from stanserve_common.tables.cells import Cells, is_large, kinds
from stanserve_common.tables.dates import as_days
from stanserve_common.tables.table import is_time, normal_text
from stanserve_common.tables.totals import require_no_labelled_total

_ROWS_LOOKED_AT = 200


def is_formula(model: object) -> bool:
    return isinstance(model, str) and "~" in model and "{" not in model and not model.endswith(".stan")


@dataclass(frozen=True)
class TableReader:
    """Only the columns that the formula uses leave this computer."""

    formula: str
    needs_outcome: bool
    drops_missing: bool
    decimal: str | None
    encoding: str | None
    # For a job on a fit: its method and options, which decide what columns it needs.
    use: tuple[str | None, Mapping[str, Any]] | None = None

    def fields(self, data: DataSource, by: Sequence[str] = ()) -> dict[str, Any]:
        """Return the `table`, and as `coords` the order of the levels of any categorical columns."""
        if id := dataset_id(data):
            if self.decimal or self.encoding:
                raise invalid_request("Give a data set's `decimal` and `encoding` when it is uploaded.")
            return {"dataset": id, "coords": {}}
        data = Path(data) if isinstance(data, str | os.PathLike) else data
        if isinstance(data, Path) and data.suffix.lower() == ".json":
            data = json_object(data.read_bytes(), data)
        with as_client_errors(None):
            formula, by = terms.parse(self.formula), list(map(normal_text, by))
            formula = for_reading(formula, *self.use) if self.use else formula
        with as_client_errors(data):
            if isinstance(data, Path):
                load = functools.cache(data.read_bytes)  # A pipe can be read only once.
                file = TableFile(load, format_of(load()), self.decimal, self.encoding)
                columns, orders = file.columns(formula, by, needs_outcome=self.needs_outcome), file.orders(formula, by)
            else:
                columns, orders = self._of_object(data, formula, by)
            formula = formula.for_table(columns.cells, by)
            # The service would name a row by its place, and not as the file or the DataFrame does.
            for name in () if self.drops_missing else [*by, *formula.columns(with_outcome=self.needs_outcome)]:
                if columns.rows is not None and None in (cells := columns.cells[name]):
                    gap = missing_cell(columns.rows[cells.index(None)], name, is_label=str in kinds(cells))
                    if not by or name in by:
                        raise gap
                    columns.notes.append(f"{gap} Its part of the batch fails.")
        for note in columns.notes:
            warnings.warn(f"{data}: {note}", StanWarning, stacklevel=7)
        return {"table": dict(columns.cells), "coords": orders}

    def _of_object(self, data: Any, formula: terms.Formula, by: list[str]) -> tuple[Columns, dict[str, list[str]]]:
        data = _by_name(data)
        is_frame = hasattr(data, "itertuples")
        if not (is_frame or isinstance(data, Mapping)):
            raise invalid_data("A formula needs a table: a DataFrame, a mapping of columns, or the path of a file.")
        names = [normal_text(str(name)) for name in data]
        written, formula = formula, formula.for_table(names, by)
        for name in [*formula.columns(with_outcome=self.needs_outcome), *by]:
            if name not in names:
                raise lacks_column(name, names)
        if is_frame and len(data):
            require_no_labelled_total(frame_table(data.tail(_ROWS_LOOKED_AT)))
        wanted = {*formula.columns(), *by}.intersection(names) or set(names[:1])
        labels, cells, orders = formula.label_columns() | (set(by) - set(formula.columns())), {}, {}
        for name, (_, values) in zip(names, data.items(), strict=True):
            if name in cells:
                raise invalid_data(f"The table has more than one column {name}.")
            if name in wanted:
                cells[name] = _cells(name, values, is_label=name in labels, width=len(wanted))
                if name in formula.columns() and (categories := _categories(values)) is not None:
                    orders[name] = list(map(_label, categories))
        cells = cells | placeholders(written, set(names) - wanted, len(next(iter(cells.values()), ())))
        return Columns(cells, data.index if is_frame else None), orders


def whole_table(data: Any) -> IO[bytes]:
    """Return every column of a DataFrame or a mapping as a Parquet file."""
    data = _by_name(data)
    if not (hasattr(data, "itertuples") or isinstance(data, Mapping)):
        raise invalid_data("A data set is made of a DataFrame, a mapping of columns, or the path of a file.")
    if hasattr(data, "itertuples") and len(data):
        require_no_labelled_total(frame_table(data.tail(_ROWS_LOOKED_AT)))
    columns = [(normal_text(str(name)), values) for name, values in data.items()]
    if len(named := dict(columns)) < len(columns):
        raise invalid_data("Two of the table's columns have the same name.")
    cells = {name: _cells(name, values, is_label=False, width=len(named)) for name, values in named.items()}
    orders = {name: list(map(_label, own)) for name, values in named.items() if (own := _categories(values))}
    if not (file := as_parquet(cells, orders)):
        odd = (name for name, own in cells.items() if not as_parquet({name: own}, {}))
        fault = next((f"Column {name} mixes types" for name in odd), "The columns differ in length")
        raise invalid_data(f"{fault}. Each needs a value for every row: all numbers, all labels or all truth values.")
    return file


def _by_name(data: Any) -> Any:
    """Return a table of Polars's or Arrow's as a mapping of its columns."""
    if hasattr(data, "get_columns"):
        return {column.name: column for column in data.get_columns()}
    return dict(zip(data.column_names, data.columns, strict=True)) if hasattr(data, "to_pydict") else data


def _categories(values: Any) -> list[Any] | None:
    """Return the levels of a column that has them in an order of its own."""
    if getattr(getattr(values, "type", None), "ordered", False):  # Arrow's.
        return list((values.combine_chunks() if hasattr(values, "chunks") else values).dictionary.to_pylist())
    categories = getattr(getattr(values, "dtype", None), "categories", None)  # pandas's, or those of Polars's Enum.
    return categories.to_list() if categories is not None and hasattr(categories, "to_list") else None


def _label(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _packed(values: Any, *, is_categorical: bool) -> Cells | None:
    """Return a column without a Python object for each cell, unless its type needs a look at each."""
    import pyarrow as pa

    from stanserve_common.tables.parquet import as_cells, is_flat

    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        own = values.to_arrow() if hasattr(values, "to_arrow") else values
        own = own if isinstance(own, pa.Array | pa.ChunkedArray) else pa.array(own, from_pandas=True)
        if is_flat(own.type) and not (pa.types.is_duration(own.type) or pa.types.is_time(own.type)):
            cells = as_cells(own)
            return cells.mapped(lambda cell: None if cell is None else _label(cell), str) if is_categorical else cells
    return None


def _cells(name: str, values: Any, *, is_label: bool, width: int) -> Cells:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise StanserveError("invalid_data", f"Column {name} must hold a value for each row.", variable=name)
    is_categorical = _categories(values) is not None
    holds_times = getattr(getattr(values, "dtype", None), "kind", None) in ("m", "M")
    is_long = is_large([range(len(values))] * width) and not isinstance(values, list | tuple)
    # NumPy spells its times otherwise than Arrow, and a label must not depend on the table's length.
    if (
        is_long
        and (not holds_times or hasattr(values, "notna"))
        and (packed := _packed(values, is_categorical=is_categorical))
    ):
        return packed
    if hasattr(values, "notna"):
        values = values.astype(object).where(values.notna(), None)
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    cells = list(values) if holds_times or not hasattr(values, "tolist") else values.tolist()
    holds_times = holds_times or any(map(is_time, {type(cell): cell for cell in cells}.values()))
    if not (holds_times or is_categorical):
        return cells
    texts = [None if cell is None or cell != cell else _label(cell) for cell in cells]
    if not (is_label or is_categorical) and all(as_days(text) is None for text in texts if text) and any(texts):
        raise not_dates(name)
    return texts

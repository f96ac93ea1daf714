"""The table that goes to a batch of fits, and the DataFrame that comes back."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanserve.datasets import dataset_id
from stanserve.formula_tables import TableReader
from stanserve.sources import DataSource, as_client_errors, json_object
from stanserve_common.datasets import format_of
from stanserve_common.formulas import terms
from stanserve_common.formulas.files import TableFile
from stanserve_common.formulas.new_rows import for_reading
from stanserve_common.tables.carried import carried_cells, carried_names

if TYPE_CHECKING:
    import pandas as pd


def _is_file(data: DataSource) -> bool:
    return isinstance(data, str | os.PathLike)


def with_every_column(reader: TableReader, data: Any, by: Sequence[str]) -> dict[str, Any]:
    """Return the request's fields. All of a file is sent, so that the service can give it back with the predictions."""
    if dataset_id(data) or not _is_file(data):
        return reader.fields(data, by)
    if (path := Path(data)).suffix.lower() == ".json":
        return {"table": json_object(path.read_bytes(), path)}
    with as_client_errors(path):
        formula = for_reading(terms.parse(reader.formula), *reader.use or (None, {}))
        load = functools.cache(path.read_bytes)
        file = TableFile(load, format_of(load()), reader.decimal, reader.encoding)
        header = file.names(formula, by)
    carried = carried_names(header, [*formula.columns(), *by])
    table = reader.fields(path, [*by, *carried])["table"]
    table |= {name: carried_cells(list(table[name])) for name in carried if file.format != "parquet"}
    return {"table": {name: table[name] for name in header if name in table}}


def beside(data: Any, predicted: "pd.DataFrame") -> "pd.DataFrame":
    """Put the caller's own columns, with their types and index, in place of those that were sent."""
    import pandas as pd

    if dataset_id(data) or _is_file(data):
        return predicted
    if hasattr(data, "get_columns"):  # Polars's.
        data = data.to_dict(as_series=False)
    given = pd.DataFrame(data.to_pydict() if hasattr(data, "to_pydict") else data)
    # Before `lower`, each of the three statistics of the mean has a column, or one for each category.
    lower = list(predicted.columns).index("lower")
    categories = 0
    while predicted.columns[lower - categories - 1].partition("[")[0] == "mean_upper":
        categories += 1
    own = predicted.iloc[:, lower - 3 * categories :].set_axis(given.index)
    return pd.concat([given.rename(columns={name: f"table:{name}" for name in own}), own], axis=1)

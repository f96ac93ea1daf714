"""Puts a table's dropped rows back among a job's predictions, with no values, so that every row keeps its place."""

from dataclasses import replace

import numpy as np

from stanserve_common.shapes import Shape
from stanserve_common.summary import COLUMNS, Row
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.outputs.naming import Naming
from stanserve_worker.workspace import Result


def with_dropped_rows(result: Result, naming: Naming) -> Result:
    if not (draws := result.draws) or not naming.by_row:
        return result
    rows, variables, sources = list(result.summary.variables), [], []
    for variable in draws.layout.variables:
        source = np.array(draws.spans[variable.name], dtype=int)
        if variable.name in naming.by_row and len(source):
            before = np.array(naming.dropped) - np.arange(len(naming.dropped))
            source, first = np.insert(source, before, -1), variable.column_names()[0]
            variable = variable.model_copy(update={"shape": Shape(sizes=[len(source)]), "has_gaps": True})
            if (start := next((place for place, row in enumerate(rows) if row.name == first), None)) is not None:
                own = iter(rows[start : (end := start + len(source) - len(before))])
                empty = Row.model_validate(dict.fromkeys(COLUMNS) | {"name": ""})
                rows[start:end] = (
                    (next(own) if column >= 0 else empty).model_copy(update={"name": name})
                    for name, column in zip(variable.column_names(), source, strict=True)
                )
        variables.append(variable)
        sources.append(source)
    every = np.concatenate(sources)

    def read(columns: range) -> Floats:
        wanted, values = every[columns.start : columns.stop], np.full((len(columns), draws.layout.rows), np.nan)
        if len(kept := wanted[wanted >= 0]):
            values[wanted >= 0] = draws.read(range(kept[0], kept[-1] + 1))
        return values

    summary = result.summary.model_copy(update={"variables": rows})
    return replace(result, summary=summary, draws=Draws(draws.layout.model_copy(update={"variables": variables}), read))

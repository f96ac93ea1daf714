"""From a fit's columns back to values in their declared shapes, spelled as in Stan's JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from stanserve_common.shapes import Shape
from stanserve_modelling.outputs.layout import Floats, Variable
from stanserve_modelling.programs.values import spelled


def nested(shape: Shape, cells: Floats) -> Any:
    """From an array whose last axis holds one value's columns, to those values in their declared shape."""
    starts = shape.element_starts()
    if isinstance(shape.element, list):
        tuples = np.empty((*cells.shape[:-1], *shape.sizes), dtype=object)
        slots = []
        for slot in shape.element:
            own = cells[..., np.add.outer(starts, np.arange(slot.width))]
            values = nested(slot, own.reshape(tuples.size, slot.width))
            slots.append(values.tolist() if isinstance(values, np.ndarray) else values)
            starts = starts + slot.width
        tuples.reshape(-1)[:] = [
            {str(n): value for n, value in enumerate(each, 1)} for each in zip(*slots, strict=True)
        ]
        return tuples.tolist()
    values = cells[..., np.add.outer(starts, [0, 1]) if shape.element == "complex" else starts]
    if shape.element != "int":
        return spelled(values)
    gaps = np.isnan(values)
    whole = np.where(gaps, 0, values).astype(np.int64)
    return (
        np.where(gaps, np.array("NaN", dtype=object), whole.astype(object)).tolist() if gaps.any() else spelled(whole)
    )


def by_name(variables: Sequence[Variable], row: Floats) -> dict[str, Any]:
    """One draw of the variables, as plain JSON values."""
    values, start = {}, 0
    for variable in variables:
        cells = row[None, start : (start := start + variable.shape.width)]
        values[variable.name] = nested(variable.shape, cells)[0]
    return dict(orjson.loads(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)))

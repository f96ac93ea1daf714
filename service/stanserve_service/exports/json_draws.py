"""Draws as JSON: each variable as [chain][draw][declared shape], in Stan's own spelling."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Shape, Variable
from stanserve_core.results.transposer import Floats
from stanserve_core.stan.values import spelled


def stream(draws: Draws, variables: list[Variable], warmup: bool, scratch: Path) -> Iterator[bytes]:
    for opening, is_statistic in ((b'{"draws":{', False), (b'},"sample_stats":{', True)):
        yield opening
        group = [variable for variable in variables if (variable.role == "statistic") == is_statistic]
        for index, variable in enumerate(group):
            yield b'%s"%s":[' % (b"," if index else b"", variable.name.encode())
            for chain, first, slab in draws.slabs([variable], scratch, warmup=warmup):
                values = orjson.dumps(nested(variable.shape, slab), option=orjson.OPT_SERIALIZE_NUMPY)
                yield (b"," if first else b"],[" if chain else b"[") + values[1:-1]
            yield b"]]"
    yield b'},"warmup":%d}' % (draws.layout.warmup if warmup else 0)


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

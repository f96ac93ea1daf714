"""Draws as NumPy arrays."""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stanserve_common.shapes import Shape


def by_chain(chains: list[list[Any]], shape: dict[str, Any] | None) -> NDArray[Any]:
    """Return a variable's draws as [chain, draw, declared shape]."""
    values = _array(list(chain.from_iterable(chains)), Shape.model_validate(shape or {}))
    return values.reshape(len(chains), len(chains[0]), *values.shape[1:])


def from_parquet(content: bytes, name: str) -> NDArray[Any] | None:
    """Return an array of reals as [draw, declared shape], or None if the file has no element of it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(content))
    own = {place: column for place, column in enumerate(file.schema.names) if column.startswith(f"{name}[")}
    if not own:
        return None
    sizes = [int(size) for size in own[max(own)][len(name) + 1 : -1].split(",")]
    values = np.empty((len(own), file.metadata.num_rows))
    for row, place in enumerate(own):
        values[row] = file.reader.read_column(place).to_numpy()
    return values.reshape(*sizes[::-1], -1).T  # The first index runs fastest.


def _array(values: list[Any], shape: Shape) -> NDArray[Any]:
    sizes = [len(values), *shape.sizes]
    if isinstance(shape.element, list):
        tuples = np.array(values, dtype=object).ravel()
        slots = {str(n): _array([each[str(n)] for each in tuples], slot) for n, slot in enumerate(shape.element, 1)}
        joined = np.empty(len(tuples), [(name, slot.dtype, slot.shape[1:]) for name, slot in slots.items()])
        for name, slot in slots.items():
            joined[name] = slot
        return joined.reshape(sizes)
    numbers = np.array(values, dtype=float)
    if shape.element == "complex":
        return numbers.reshape([*sizes, 2]).view(complex).reshape(sizes)
    whole = shape.element == "int" and not np.isnan(numbers).any()
    return numbers.astype(int if whole else float).reshape(sizes)

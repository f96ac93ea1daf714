"""Checks one JSON value against a declared Stan type, and puts it in the form that CmdStan reads."""

import json
import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stanserve_common.models import Type
from stanserve_common.problems import StanserveError, clip

_INT_LOW, _INT_HIGH = -(2**31), 2**31 - 1
_NON_FINITE = {"nan", "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"}
Place = Callable[[int], str]


def spell(value: float) -> float | str:
    """A real as strict JSON can hold it."""
    return value if math.isfinite(value) else "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"


def spelled(array: NDArray[Any]) -> Any:
    """The array itself if orjson can write it as it is; otherwise nested lists with "NaN", "Inf", "-Inf"."""
    odd = ~np.isfinite(array)
    if not odd.any():
        return np.ascontiguousarray(array) if array.ndim and array.size else array.tolist()
    cells = array.astype(object)
    cells[odd] = [spell(value) for value in array[odd].tolist()]
    return cells.tolist()


def conform(name: str, value: Any, declared: Type) -> Any:
    """The value, ready for orjson."""
    try:
        return _conform(name, value, declared)[0]
    except ValueError as error:
        raise StanserveError("invalid_data", str(error), variable=name) from None


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"a list of {len(value)}" if isinstance(value, list) else "an object"
    return clip(json.dumps(value, ensure_ascii=False), 40)


def _places(name: str, sizes: Sequence[int]) -> Place:
    sizes = tuple(sizes)

    def place(flat: int) -> str:
        return f"{name}[{','.join(str(i + 1) for i in np.unravel_index(flat, sizes))}]" if sizes else name

    return place


def _conform(name: str, value: Any, declared: Type) -> tuple[Any, Any]:
    """The value and its sizes, which all tuples of an array must share."""
    is_pair = isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list)
    if declared.type == "complex" and is_pair:
        for _ in range(declared.dimensions):
            value = [value]
    cells, sizes = _flatten(name, value, declared.dimensions)
    place = _places(name, sizes)
    if not cells:
        return np.empty(sizes).tolist(), sizes
    if isinstance(declared.type, list):
        tuples, inner = _tuples(cells, declared.type, place)
        return np.array(tuples, dtype=object).reshape(sizes).tolist(), (sizes, inner)
    if declared.type == "complex":
        for index, cell in enumerate(cells):
            if not isinstance(cell, list) or len(cell) != 2:
                raise ValueError(f"{place(index)} is {_shown(cell)}, but a complex number is [real, imaginary].")
        parts = _numbers(list(chain.from_iterable(cells)), lambda flat: place(flat // 2), whole=False)
        return spelled(parts.reshape([*sizes, 2])), sizes
    return spelled(_numbers(cells, place, whole=declared.type == "int").reshape(sizes)), sizes


def _flatten(name: str, value: Any, dimensions: int) -> tuple[list[Any], list[int]]:
    cells: list[Any] = [value]
    sizes: list[int] = []
    while cells and len(sizes) < dimensions:
        place = _places(name, sizes)
        if len(cells) == 1 and isinstance(cells[0], int | float | str | dict):
            cells = [cells]  # R writes a container of one element as that element.
        if set(map(type, cells)) != {list}:
            index = next(i for i, cell in enumerate(cells) if not isinstance(cell, list))
            wanted = "a list" if dimensions == 1 else f"lists nested {dimensions} deep, rows first"
            raise ValueError(f"{place(index)} is {_shown(cells[index])}, but {name} must be {wanted}.")
        size = len(cells[0])
        if len(set(map(len, cells))) > 1:
            index = next(i for i, cell in enumerate(cells) if len(cell) != size)
            raise ValueError(
                f"{place(index)} has length {len(cells[index])}, but {place(0)} has length {size}. "
                f"Every row of {name} must be as long as the others."
            )
        sizes.append(size)
        cells = cells[0] if len(cells) == 1 else list(chain.from_iterable(cells))
    return cells, sizes


def _tuples(cells: list[Any], slots: list[Type], place: Place) -> tuple[list[dict[str, Any]], Any]:
    keys = [str(number + 1) for number in range(len(slots))]
    tuples, first_sizes = [], None
    for index, cell in enumerate(cells):
        if isinstance(cell, list) and len(cell) == 1:
            cell = cell[0]
        if not isinstance(cell, dict) or cell.keys() != set(keys):
            wanted = ", ".join(f'"{key}"' for key in keys)
            raise ValueError(f"{place(index)} is a tuple, so it must be an object with just the keys {wanted}.")
        parts = [_conform(f"{place(index)}.{key}", cell[key], slot) for key, slot in zip(keys, slots, strict=True)]
        values, sizes = zip(*parts, strict=True)
        first_sizes = first_sizes or sizes
        if sizes != first_sizes:
            raise ValueError(f"The containers in {place(index)} must have the sizes of those in {place(0)}.")
        tuples.append(dict(zip(keys, values, strict=True)))
    return tuples, first_sizes


def _numbers(cells: list[Any], place: Place, *, whole: bool) -> NDArray[Any]:
    try:
        if not set(map(type, cells)) <= {int, float, bool}:
            raise TypeError
        numbers = np.array(cells, dtype=np.float64)
    except (TypeError, OverflowError):
        numbers = np.array([_number(cell, index, place) for index, cell in enumerate(cells)])
    if not whole:
        return numbers
    wrong = (numbers != np.floor(numbers)) | (numbers < _INT_LOW) | (numbers > _INT_HIGH)
    if wrong.any():
        index = int(wrong.argmax())
        raise ValueError(
            f"{place(index)} is {_shown(cells[index])}, but it is declared int: "
            f"a whole number from {_INT_LOW} to {_INT_HIGH}."
        )
    return numbers.astype(np.int32)


def _number(cell: Any, index: int, place: Place) -> float:
    while isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]  # R writes a scalar as a list of one.
    if isinstance(cell, int | float) or (isinstance(cell, str) and cell.lower() in _NON_FINITE):
        try:
            return float(cell)
        except OverflowError:
            raise ValueError(f"{place(index)} is too large for a real.") from None
    if cell is None or cell in ("NA", ""):
        advice = "Stan has no missing values: leave the observation out, or model it as a parameter."
    elif isinstance(cell, str):
        advice = 'Send numbers without quotes; the only strings allowed are "NaN", "Inf" and "-Inf".'
    else:
        advice = "Check its number of dimensions against the model's `inputs`."
    raise ValueError(f"{place(index)} is {_shown(cell)}, but it must be a number. {advice}")

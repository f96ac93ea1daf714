"""Lays tuples out as the generated code reads them (see own_json_data in sampler/model/data.hpp).

Given Stan's own JSON, CmdStan 2.39 transposes a two-dimensional array of tuples, mixes up the parts of
complex values in any array of tuples, and refuses an array of one tuple.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from stanserve_common.models import Type
from stanserve_modelling.programs.data import Data, read, to_json
from stanserve_modelling.programs.models import Model

_LONG_BYTES = 1000


def data_file(model: Model, data: Data, variables: list[str] | None) -> bytes:
    """Return the JSON that the executable reads: the data, and the switches for the outputs on demand."""
    declared = model.signature.inputs
    data = {name: value for name, value in data.items() if name in declared}
    tuples = {name: read(data, name) for name in data if isinstance(declared[name].type, list)}
    added = {
        name: orjson.dumps(value) for name, value in (for_cmdstan(tuples, declared) | model.switches(variables)).items()
    }
    # sampler/model/data.hpp reads an array that has a line of its own, much sooner than Stan does.
    long = {name for name, value in data.items() if len(value) > _LONG_BYTES and declared[name].type in ("int", "real")}
    return to_json({name: value for name, value in data.items() if name not in tuples} | added, apart=long)


def for_cmdstan(values: Mapping[str, Any], declared: Mapping[str, Type]) -> dict[str, Any]:
    """Return checked values, with each tuple replaced by two lists a slot: its values and its sizes."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(declared[name].type, list):
            # The name's length tells slot 1 of `a_1` from slot 1.1 of `a`.
            flat.update(_slots(f"stanserve{len(name)}_{name}", [value], declared[name], []))
        else:
            flat[name] = value
    return flat


def _slots(key: str, containers: list[Any], declared: Type, outer: list[int]) -> Iterator[tuple[str, list[Any]]]:
    sizes, probe = [], containers
    for _ in range(declared.dimensions):
        probe = probe[0] if probe else []
        sizes.append(len(probe))
    runs = [_first_index_fastest([container], declared.dimensions) for container in containers]
    if isinstance(declared.type, list):
        for number, slot in enumerate(declared.type, 1):
            inner = [cell[str(number)] for run in runs for cell in run]
            yield from _slots(f"{key}_{number}", inner, slot, outer + sizes)
        return
    if declared.type == "complex":  # The generated code steps over two places for each value that it reads.
        runs, sizes = [run + run for run in runs], [*sizes, 2]
    yield f"{key}_values", [cell for run in runs for cell in run]
    yield f"{key}_sizes", outer + sizes


def _first_index_fastest(cells: list[Any], dimensions: int) -> list[Any]:
    for _ in range(dimensions):
        cells = [cell for column in zip(*cells, strict=True) for cell in column]
    return cells

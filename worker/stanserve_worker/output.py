"""Reads chains' output, trusting nothing about it: a chain may exit with 0 and still be incomplete.

The files are those of stan/native/writer.hpp.
"""

import functools
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from cmdstanpy.utils.stancsv import parse_header

from stanserve_core.cores import Cores
from stanserve_core.methods.base import Command, Output
from stanserve_core.problems import StanserveError
from stanserve_core.results import capacity
from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Floats, Layout, Shape, Variable
from stanserve_core.settings import Settings
from stanserve_core.stan.models import Model, Type
from stanserve_worker.failures import FEWER_VALUES

_SLAB_CELLS = 2**20


def _damaged(what: str) -> StanserveError:
    return StanserveError("sampler_failed", f"Stan's output is incomplete, so none of it was kept: {what}.")


def read_draws(outputs: Sequence[Output], model: Model, draws: int, warmup: int, memory: float, cores: Cores) -> Draws:
    """The values stay in the chains' folders, unless there are few."""
    try:
        layout = _checked_layout(outputs, model, draws, warmup, memory)
    except (ValueError, LookupError, FileNotFoundError):
        raise _damaged("it could not be read") from None
    read = functools.partial(
        _columns, [output.folder / "output.bin" for output in outputs], layout.width, warmup + draws
    )
    if layout.width * layout.rows <= _SLAB_CELLS:
        whole = read(range(layout.width))
        found = Draws(layout, lambda columns: whole[columns.start : columns.stop])
    else:
        found = Draws(layout, read)
    _mark_gaps(found, cores)
    return found


def require_room(folder: Path, model: Model, commands: Sequence[Command], settings: Settings) -> bool:
    """Raise if the first chain's header shows that the job is too large. Return whether it has written one yet."""
    if not (folder / "output.bin").exists():  # It is opened once the header is complete.
        return False
    rows = sum(command.iterations if command.rows is None else command.rows for command in commands)
    with suppress(ValueError, LookupError, FileNotFoundError):  # `read_draws` reports damaged output.
        _written_variables(folder, model, commands[0].outputs, rows, settings.chain_memory)
        columns = _header(folder, settings.chain_memory).count(",") + 1
        capacity.require_disk(rows, columns, settings.max_output, FEWER_VALUES)
    return True


def _written_variables(
    folder: Path, model: Model, names: Collection[str] | None, rows: int, memory: float
) -> list[Variable]:
    """Return the variables that a chain writes, or raise if there are too many values to summarise."""
    variables = [v for v in read_variables(folder, model) if names is None or v.name in names]
    capacity.require_memory(rows, sum(variable.shape.extent for variable in variables), memory, FEWER_VALUES)
    return variables


def _checked_layout(outputs: Sequence[Output], model: Model, draws: int, warmup: int, memory: float) -> Layout:
    first = outputs[0]
    variables = _written_variables(first.folder, model, first.variables, len(outputs) * (draws + warmup), memory)
    header = _header(first.folder, memory)
    names = list(parse_header(header)) if header else []
    statistics = [Variable(name=name, role="statistic") for name in names if name.endswith("__")]
    layout = Layout(chains=len(outputs), warmup=warmup, draws=draws, variables=statistics + variables)
    if len(names) != layout.width or names != [name for v in layout.variables for name in v.column_names()]:
        raise _damaged("its columns are not those that the program declares")
    for chain, output in enumerate(outputs, 1):
        if _header(output.folder, memory) != header:
            raise _damaged("its chains have different columns")
        size = (output.folder / "output.bin").stat().st_size
        if size != 8 * len(names) * (warmup + draws):
            raise _damaged(f"chain {chain} has {size / 8 / max(1, len(names)):.10g} rows, not {warmup + draws}")
    return layout


def _header(folder: Path, memory: float) -> str:
    with (folder / "output.csv").open(encoding="utf-8") as file:
        return file.readline(int(memory) // 8).rstrip()


def _columns(paths: Sequence[Path], width: int, rows: int, columns: range) -> Floats:
    values = np.empty((len(columns), len(paths), rows))
    height = max(1, _SLAB_CELLS // max(1, width))
    for chain, path in enumerate(paths):
        with path.open("rb", buffering=0) as file:
            for first in range(0, rows, height):
                count = min(height, rows - first)
                stored = os.pread(file.fileno(), 8 * count * len(columns), 8 * (first * width + count * columns.start))
                values[:, chain, first : first + count] = np.frombuffer(stored).reshape(len(columns), count)
    return values.reshape(len(columns), len(paths) * rows)


def _mark_gaps(draws: Draws, cores: Cores) -> None:
    def scan(piece: list[range]) -> np.typing.NDArray[np.bool_]:
        return np.asarray(np.isnan(draws.gather(piece, warmup=True)).any(axis=(1, 2)))

    pieces = draws.pieces(draws.layout.variables, max(1, _SLAB_CELLS // draws.layout.rows))
    gaps = np.concatenate([np.empty(0, dtype=bool), *cores.map(scan, pieces)])
    for variable, span in zip(draws.layout.variables, draws.spans.values(), strict=True):
        variable.has_gaps = bool(gaps[span.start : span.stop].any())


def read_variables(folder: Path, model: Model) -> list[Variable]:
    """Each line of sizes.txt has a variable or tuple slot, its degrees of freedom, and its sizes."""
    path = folder / "sizes.txt"
    described = {name: list(map(int, rest)) for name, *rest in map(str.split, path.read_text().splitlines())}

    def first_leaf(name: str, declared: Type) -> list[int]:
        return first_leaf(f"{name}.1", declared.type[0]) if isinstance(declared.type, list) else described[name]

    def shape(name: str, declared: Type, outer: int) -> Shape:
        inner = outer + declared.dimensions
        sizes = first_leaf(name, declared)[1:][outer:inner]
        if not isinstance(declared.type, list):
            return Shape(sizes=sizes, element=declared.type)
        slots = [shape(f"{name}.{number}", slot, inner) for number, slot in enumerate(declared.type, 1)]
        return Shape(sizes=sizes, element=slots)

    return [
        Variable(
            name=name,
            shape=shape(name, declared, 0),
            role="parameter" if name in model.signature.parameters else "derived",
            freedom=first_leaf(name, declared)[0],
        )
        for name, declared in model.signature.outputs.items()
    ]

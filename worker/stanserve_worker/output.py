"""Reads chains' output, trusting nothing about it: a chain may exit with 0 and still be incomplete.

The files are those of stan/native/writer.hpp.
"""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from cmdstanpy.utils.stancsv import parse_header

from stanserve_core.cores import Cores
from stanserve_core.methods.base import Output
from stanserve_core.problems import StanserveError
from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Floats, Layout, Shape, Variable
from stanserve_core.stan.models import Model, Type

_SLAB_CELLS = 2**20
# What summarising takes: one column must fit in memory many times over, and each has a name and a row.
_BYTES_A_DRAW = 150
_BYTES_A_COLUMN = 2500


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


def _checked_layout(outputs: Sequence[Output], model: Model, draws: int, warmup: int, memory: float) -> Layout:
    first = outputs[0]
    variables = [v for v in read_variables(first.folder, model) if first.variables is None or v.name in first.variables]
    elements = sum(variable.shape.extent for variable in variables)
    if len(outputs) * (draws + warmup) * _BYTES_A_DRAW + elements * _BYTES_A_COLUMN > memory:
        raise MemoryError

    header = _header(first, memory)
    names = list(parse_header(header)) if header else []
    statistics = [Variable(name=name, role="statistic") for name in names if name.endswith("__")]
    layout = Layout(chains=len(outputs), warmup=warmup, draws=draws, variables=statistics + variables)
    if len(names) != layout.width or names != [name for v in layout.variables for name in v.column_names()]:
        raise _damaged("its columns are not those that the program declares")
    for chain, output in enumerate(outputs, 1):
        if _header(output, memory) != header:
            raise _damaged("its chains have different columns")
        size = (output.folder / "output.bin").stat().st_size
        if size != 8 * len(names) * (warmup + draws):
            raise _damaged(f"chain {chain} has {size / 8 / max(1, len(names)):.10g} rows, not {warmup + draws}")
    return layout


def _header(output: Output, memory: float) -> str:
    with (output.folder / "output.csv").open(encoding="utf-8") as file:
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

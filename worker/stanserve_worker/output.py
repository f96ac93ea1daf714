"""Reads chains' output, trusting nothing about it: a chain may exit with 0 and still be incomplete."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cmdstanpy.utils.stancsv import parse_header

from stanserve_core.problems import StanserveError
from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Layout, Shape, Variable
from stanserve_core.results.transposer import Floats, Transposer
from stanserve_core.stan.models import Model, Type

_CHUNK = 2**23
# What summarising takes: one column must fit in memory many times over, and each has a name and a row.
_BYTES_A_DRAW = 150
_BYTES_A_COLUMN = 2500
_COMMENT = re.compile(rb"\n#[^\n]*")


def _damaged(what: str) -> StanserveError:
    return StanserveError("sampler_failed", f"Stan's output is incomplete, so none of it was kept: {what}.")


def read_draws(
    folders: Sequence[Path],
    model: Model,
    draws: int,
    warmup: int,
    table: Transposer,
    tick: Callable[[], None],
    replayed: Collection[str] | None = None,
    memory: float = math.inf,
) -> Draws:
    """A replay wrote only some variables, and their values in binary."""
    try:
        variables = read_variables(folders[0], model)
        variables = [variable for variable in variables if replayed is None or variable.name in replayed]
        elements = sum(variable.shape.extent for variable in variables)
        if len(folders) * (draws + warmup) * _BYTES_A_DRAW + elements * _BYTES_A_COLUMN > memory:
            raise MemoryError
        with (folders[0] / "output.csv").open("rb") as file:
            header = _header(file)
        names = parse_header(header.decode()) if header else ()
        statistics = [Variable(name=name, role="statistic") for name in names if name.endswith("__")]
        layout = Layout(chains=len(folders), warmup=warmup, draws=draws, variables=statistics + variables)
        if len(names) != layout.width or list(names) != [n for v in layout.variables for n in v.column_names()]:
            raise _damaged("its columns are not those that the program declares")
        gaps = np.zeros(len(names), dtype=bool)
        for chain, folder in enumerate(folders, 1):
            before = table.rows
            path = folder / ("output.csv" if replayed is None else "output.bin")
            for slab in _slabs(path, header, len(names)) if replayed is None else _binary(path, len(names), draws):
                tick()
                gaps |= np.isnan(slab).any(axis=0)
                table.append(slab)
            if table.rows - before != warmup + draws:
                raise _damaged(f"chain {chain} has {table.rows - before} rows, not {warmup + draws}")
            path.unlink()
    except (ValueError, LookupError, FileNotFoundError, StopIteration):
        raise _damaged("it could not be read") from None
    for variable, span in zip(layout.variables, layout.spans().values(), strict=True):
        variable.has_gaps = bool(gaps[span.start : span.stop].any())
    return Draws(layout, table.read)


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


def _header(file: BinaryIO) -> bytes:
    return next(line for line in file if not line.startswith(b"#")).rstrip()


def _binary(path: Path, width: int, rows: int) -> Iterator[Floats]:
    if width == 0:
        yield np.empty((rows, 0))
        return
    with path.open("rb") as file:
        while chunk := file.read(8 * width * max(1, _CHUNK // (4 * width))):
            yield np.frombuffer(chunk).reshape(-1, width)


def _slabs(path: Path, header: bytes, width: int) -> Iterator[Floats]:
    """Parses all cells as one column, since a CSV reader's cost a column is ruinous for a wide fit."""
    with path.open("rb") as file:
        if _header(file) != header:
            raise _damaged("its chains have different columns")
        while chunk := file.read(_CHUNK) + file.readline():
            if not chunk.endswith(b"\n"):
                raise _damaged("its last row is cut short")
            lines = _COMMENT.sub(b"", b"\n" + chunk).replace(b" ", b"").split()
            if lines:
                cells = pc.split_pattern(pa.array(lines, pa.binary()).view(pa.string()), ",")
                if (np.diff(cells.offsets) != width).any():
                    raise _damaged("a row has the wrong number of values")
                yield cells.values.cast(pa.float64()).to_numpy().reshape(-1, width)

"""Reads what chains wrote, trusting nothing about it: a chain may exit with 0 and still be incomplete."""

import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cmdstanpy.utils.stancsv import parse_header

from stanserve_common.models import Type
from stanserve_common.problems import StanserveError
from stanserve_common.shapes import Shape
from stanserve_core.results import capacity
from stanserve_core.settings import Settings
from stanserve_modelling.cores import Cores
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats, Layout, Variable
from stanserve_modelling.outputs.naming import Naming
from stanserve_modelling.programs.models import Model
from stanserve_worker.chains.failures import FEWER_VALUES
from stanserve_worker.chains.slabs import SlabFile

_CELLS_IN_MEMORY = 2**20


def damaged(what: str) -> StanserveError:
    return StanserveError("sampler_failed", f"Stan's output is incomplete, so none of it was kept: {what}.")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, FileNotFoundError):
        raise damaged("it could not be read") from None


class Reader:
    """Reads draws by the header and the sizes that a process left in a folder."""

    def __init__(
        self, model: Model, naming: Naming, folder: Path, settings: Settings, names: Collection[str] | None = None
    ) -> None:
        self._settings = settings
        self._folder = folder
        with _reading():
            self.declared = _declared_variables(self._text("sizes.txt"), model)
        self._written = [variable for variable in self.declared if names is None or variable.name in names]
        naming.apply(self._written)

    def _text(self, name: str) -> str:
        with (self._folder / name).open("rb") as file:
            size = min(file.seek(0, 2), self._settings.chain_memory // 8)
            file.seek(0)
            return file.read(size).decode().rstrip()

    def require_room(self, rows: int) -> None:
        """Raise if so many rows, counted over all chains, could not be written or summarised."""
        extent = sum(variable.shape.extent for variable in self._written)
        capacity.require_memory(rows, extent, self._settings.chain_memory, FEWER_VALUES)
        with _reading():
            capacity.require_disk(
                rows, self._text("output.csv").count(",") + 1, self._settings.max_output, FEWER_VALUES
            )

    @functools.cached_property
    def variables(self) -> list[Variable]:
        """The sampler's statistics and the written variables, checked against the header."""
        with _reading():
            header = self._text("output.csv")
            names = list(parse_header(header)) if header else []
        variables = [Variable(name=name, role="statistic") for name in names if name.endswith("__")] + self._written
        width = sum(variable.shape.width for variable in variables)
        if len(names) != width or names != [name for variable in variables for name in variable.column_names()]:
            raise damaged("its columns are not those that the program declares")
        return variables

    def slab_file(self, path: Path, rows: int, chain: int) -> SlabFile:
        try:
            return SlabFile(path, sum(variable.shape.width for variable in self.variables), rows)
        except FileNotFoundError:
            raise damaged("it could not be read") from None
        except ValueError as fault:
            raise damaged(f"chain {chain} {fault}") from None

    def draws(self, paths: Sequence[Path], draws: int, warmup: int, cores: Cores) -> Draws:
        """Return the draws in a file for each chain. The values stay in the files, unless there are few."""
        self.require_room(len(paths) * (warmup + draws))
        variables = [variable.model_copy() for variable in self.variables]
        layout = Layout(chains=len(paths), warmup=warmup, draws=draws, variables=variables)
        files = [self.slab_file(path, warmup + draws, chain) for chain, path in enumerate(paths, 1)]

        def read(columns: range) -> Floats:
            values = np.empty((len(columns), len(files), warmup + draws))
            for chain, file in enumerate(files):
                file.read_into(values[:, chain], columns)
            return values.reshape(len(columns), layout.rows)

        if layout.width * layout.rows <= _CELLS_IN_MEMORY:
            whole = read(range(layout.width))
            found = Draws(layout, lambda columns: whole[columns.start : columns.stop])
        else:
            found = Draws(layout, read)
        _mark_gaps(found, cores)
        return found


def _mark_gaps(draws: Draws, cores: Cores) -> None:
    def scan(piece: list[range]) -> np.typing.NDArray[np.bool_]:
        return np.asarray(np.isnan(draws.gather(piece, warmup=True)).any(axis=(1, 2)))

    pieces = draws.pieces(draws.layout.variables, max(1, _CELLS_IN_MEMORY // draws.layout.rows))
    gaps = np.concatenate([np.empty(0, dtype=bool), *cores.map(scan, pieces)])
    for variable, span in zip(draws.layout.variables, draws.spans.values(), strict=True):
        variable.has_gaps = bool(gaps[span.start : span.stop].any())


def _declared_variables(sizes: str, model: Model) -> list[Variable]:
    """Read sizes.txt, each line of which has a variable or tuple slot, its degrees of freedom, and its sizes."""
    described = {name: list(map(int, rest)) for name, *rest in map(str.split, sizes.splitlines())}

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
            degrees_of_freedom=first_leaf(name, declared)[0],
            is_hidden=name in model.hidden,
        )
        for name, declared in model.signature.outputs.items()
    ]

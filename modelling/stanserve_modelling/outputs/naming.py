"""The names of a job's axes and of the places along them, which label its variables' elements."""

from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import BaseModel

from stanserve_common.problems import StanserveError, clip
from stanserve_modelling.outputs.layout import Axis, Coordinate, Variable

# The line of a job's input that holds it. No Stan variable can have this name.
NAMING = ".naming"


class Naming(BaseModel):
    dims: dict[str, list[str]] = {}  # The axes of each variable.
    coords: dict[str, list[Coordinate]] = {}
    plain: list[str] = []  # The variables whose labels are the coordinates alone.

    @classmethod
    def of(cls, data: Mapping[str, bytes]) -> Self:
        return cls.model_validate_json(data[NAMING]) if NAMING in data else cls()

    def line(self) -> dict[str, bytes]:
        return {NAMING: self.model_dump_json().encode()}

    def apply(self, variables: Sequence[Variable]) -> None:
        """Give the variables their axes, or raise if their sizes, which only the executable knows, do not agree."""
        sizes = {dim: (len(values), f"coords has {len(values)} values for it") for dim, values in self.coords.items()}
        for variable in variables:
            if variable.name not in self.dims or not variable.shape.width:
                continue
            for dim, size in zip(self.dims[variable.name], variable.shape.sizes, strict=True):
                expected, source = sizes.setdefault(dim, (size, f"{variable.name} has {size}"))
                if size != expected:
                    detail = f"{variable.name} has size {size} along {clip(dim)}, but {source}."
                    raise StanserveError("invalid_data", detail, variable=variable.name)
            variable.axes = [Axis(name=dim, values=self.coords.get(dim)) for dim in self.dims[variable.name]]
            variable.has_plain_labels = variable.name in self.plain

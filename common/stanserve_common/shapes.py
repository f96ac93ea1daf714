"""The shape of a variable, and the order in which its elements become columns."""

import math
from collections.abc import Iterator, Sequence
from itertools import product, takewhile, zip_longest

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stanserve_common.models import Base

Cells = NDArray[np.intp]


class Shape(BaseModel):
    """A declared type with its sizes. Stan writes its elements with the first index changing fastest."""

    sizes: list[int] = []
    element: "Base | list[Shape]" = "real"

    @property
    def element_width(self) -> int:
        if isinstance(self.element, list):
            return sum(slot.width for slot in self.element)
        return 2 if self.element == "complex" else 1

    @property
    def width(self) -> int:
        return math.prod(self.sizes) * self.element_width

    @property
    def extent(self) -> int:
        """Like `width`, but counting empty containers too, which take room once they are spelled out."""
        inner = sum(slot.extent for slot in self.element) if isinstance(self.element, list) else self.element_width
        return math.prod(takewhile(bool, self.sizes)) * (inner if all(self.sizes) else 1)

    def column_names(self, name: str, indexes: Sequence[Sequence[object] | None] = ()) -> Iterator[str]:
        """Yield names such as `A[1,2]`, `z[1,real]` and `pairs[2].1`, as cmdstanpy's, or with other indexes."""
        if self.width == 0:
            return
        counts = [list(map(str, own or range(1, size + 1))) for size, own in zip_longest(self.sizes, indexes)][::-1]
        for backwards in product(*counts):
            index = backwards[::-1]
            if self.element == "complex":
                yield from (f"{name}[{','.join((*index, part))}]" for part in ("real", "imag"))
                continue
            element = f"{name}[{','.join(index)}]" if index else name
            if isinstance(self.element, list):
                for number, slot in enumerate(self.element, 1):
                    yield from slot.column_names(f"{element}.{number}")
            else:
                yield element

    def element_starts(self) -> Cells:
        """The first column of each element, as an array of the declared sizes."""
        return np.arange(math.prod(self.sizes)).reshape(self.sizes, order="F") * self.element_width

    def leaves(self, name: str, outer: Cells | int = 0) -> Iterator[tuple[str, Base, Cells]]:
        """Each array that is not a tuple, with its columns: enclosing sizes, its own, then 2 if complex."""
        starts = np.asarray(np.add.outer(outer, self.element_starts()))
        if isinstance(self.element, list):
            for number, slot in enumerate(self.element, 1):
                yield from slot.leaves(f"{name}.{number}", starts)
                starts = starts + slot.width
        else:
            yield name, self.element, np.add.outer(starts, [0, 1]) if self.element == "complex" else starts

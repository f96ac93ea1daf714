"""A long column, held by Arrow. It reads like a list, but makes a Python object only of a cell that is asked for."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_AT_ONCE = 2**16


class Packed(Sequence[Any]):
    """Its cells are all numbers, all truth values or all text, with None where one is missing."""

    def __init__(self, values: Any) -> None:
        self.arrow = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])

    def _listed(self, values: Any) -> list[Any]:
        return values.to_pylist()  # type: ignore[no-any-return]

    def _stored(self, cell: Any) -> Any:
        return cell

    def __len__(self) -> int:
        return len(self.arrow)

    def __getitem__(self, place: Any) -> Any:
        chosen = range(len(self))[place]
        if isinstance(chosen, int):
            return self._listed(self.arrow.slice(chosen, 1))[0]
        return list(self.take(np.arange(chosen.start, chosen.stop, chosen.step)))

    def _pieces(self) -> Iterator[Any]:
        for chunk in self.arrow.chunks:
            yield from (chunk.slice(start, _AT_ONCE) for start in range(0, len(chunk), _AT_ONCE))

    def __iter__(self) -> Iterator[Any]:
        for piece in self._pieces():
            yield from self._listed(piece)

    def __contains__(self, cell: object) -> bool:
        return bool(self._is(cell).any())

    def _is(self, cell: Any) -> NDArray[np.bool_]:
        found = self.arrow.is_null() if cell is None else pc.equal(self.arrow, self._stored(cell)).fill_null(False)
        return np.asarray(found)

    def places(self, cell: Any) -> list[int]:
        return np.flatnonzero(self._is(cell)).tolist()

    def count(self, value: Any) -> int:
        return int(self._is(value).sum())

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        if not (found := self._is(value)[start:stop]).any():
            raise ValueError("No cell has that value.")
        return start + int(found.argmax())

    @property
    def kind(self) -> type:
        kind = self.arrow.type
        return bool if kind == pa.bool_() else str if kind == pa.string() else float

    def take(self, places: Any) -> Self:
        return type(self)(self.arrow.take(np.asarray(places, dtype=np.int64)))

    def without(self, places: Sequence[int]) -> Self:
        is_kept = np.ones(len(self), dtype=bool)
        is_kept[places] = False
        return type(self)(self.arrow.filter(is_kept))

    def distinct(self) -> Iterator[Any]:
        """Yield every value, a piece at a time, so that a search can end early. Some come more than once."""
        for piece in self._pieces():
            yield from self._listed(piece.unique())

    def encoded(self) -> tuple[list[Any], NDArray[Any]]:
        """Return the distinct cells in the order in which they come, and each row's place among them."""
        found = pc.dictionary_encode(self.arrow, null_encoding="encode").combine_chunks()
        return self._listed(found.dictionary), found.indices.to_numpy()

    def mapped(self, read: Callable[[Any], Any], kind: type) -> "Packed":
        """Apply a rule once to each distinct cell. It gives text or truth values."""
        own = pa.bool_() if kind is bool else pa.string()
        found, places = self.encoded()
        return Packed(pa.array(list(map(read, found)), own).take(places))

    def may_hold(self, character: str) -> bool:
        """Say quickly whether any cell of text may have a character."""
        return any(_may_hold(chunk, character) for chunk in self.arrow.chunks)

    def count_matching(self, pattern: str) -> int:
        return int(pc.sum(pc.match_substring_regex(self.arrow, pattern), min_count=0).as_py())

    def numbers(self, decimal: str, missing: Collection[str], read: Callable[[str], float | None]) -> "Packed":
        """Read text as numbers. Arrow reads plain, finite ones, and `read` decides a piece that has anything else."""
        gaps = pa.array(list(missing), pa.string())

        def converted(chunk: Any) -> Any:
            if decimal == "." or not _may_hold(chunk, "."):
                plain = chunk if decimal == "." else pc.replace_substring(chunk, ",", ".")
                if (is_gap := pc.is_in(plain, gaps)).true_count:
                    plain = pc.if_else(is_gap, None, plain)
                with suppress(pa.ArrowInvalid):
                    if not pc.is_finite(numbers := plain.cast(pa.float64())).false_count:
                        return numbers
            found, places = type(self)(chunk).encoded()
            return np.array(list(map(read, found)), dtype=float)[places]

        whole, done = np.empty(len(self)), 0  # In one piece, which NumPy can then use without a copy.
        for chunk in self.arrow.chunks:
            whole[done : (done := done + len(chunk))] = converted(chunk)
        return Packed(pa.array(whole, mask=np.isnan(whole) if missing else None))


def _may_hold(texts: Any, character: str) -> bool:
    content = texts.buffers()[2]
    return content is not None and character.encode() in content.to_pybytes()

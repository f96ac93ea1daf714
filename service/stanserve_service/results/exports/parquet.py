"""Writes a Parquet file a column at a time.

pyarrow writes a row group at a time, and keeps about a kilobyte for each column of each group until the end,
which for a wide fit is gigabytes. This is the format's simplest case: one group of plain columns without nulls.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_MAGIC = b"PAR1"
_PAGE_VALUES = 2**17
# The numbers that parquet.thrift gives these.
_TYPES = {np.dtype(np.int32): 1, np.dtype(np.float64): 5}
_REQUIRED, _DATA_PAGE, _PLAIN, _RLE, _SNAPPY = 0, 0, 0, 3, 1

# A value in Thrift's compact protocol: the code of its type, and its bytes.
_Value = tuple[int, bytes]


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def _i32(number: int) -> _Value:
    return 5, _varint(2 * number)


def _i64(number: int) -> _Value:
    return 6, _varint(2 * number)


def _text(text: str) -> _Value:
    return 8, _varint(len(text.encode())) + text.encode()


def _list(values: Sequence[_Value]) -> _Value:
    code, count = values[0][0], len(values)
    head = bytes([count << 4 | code]) if count < 15 else bytes([0xF0 | code]) + _varint(count)
    return 9, head + b"".join(content for _, content in values)


def _struct(fields: dict[int, _Value]) -> _Value:
    content, last = bytearray(), 0
    for number, (code, value) in fields.items():
        content.append((number - last) << 4 | code)
        content += value
        last = number
    return 12, bytes(content) + b"\0"


def _page(values: NDArray[Any]) -> tuple[bytes, bytes]:
    packed = pa.compress(values.tobytes(), "snappy", asbytes=True)
    about = _struct({1: _i32(len(values)), 2: _i32(_PLAIN), 3: _i32(_RLE), 4: _i32(_RLE)})
    return _struct({1: _i32(_DATA_PAGE), 2: _i32(values.nbytes), 3: _i32(len(packed)), 5: about})[1], packed


def stream(columns: Iterable[tuple[str, NDArray[Any]]], rows: int) -> Iterator[bytes]:
    """Each column has `rows` values, of int32 or float64."""
    yield _MAGIC
    schema, chunks, position, total = [], [], len(_MAGIC), 0
    for name, values in columns:
        start, unpacked = position, values.nbytes
        for first in range(0, rows, _PAGE_VALUES):
            header, packed = _page(values[first : first + _PAGE_VALUES])
            yield header + packed
            position += len(header) + len(packed)
            unpacked += len(header)
        kind, total = _i32(_TYPES[values.dtype]), total + unpacked
        schema.append(_struct({1: kind, 3: _i32(_REQUIRED), 4: _text(name)}))
        about = {1: kind, 2: _list([_i32(_PLAIN)]), 3: _list([_text(name)]), 4: _i32(_SNAPPY), 5: _i64(rows)}
        sizes = {6: _i64(unpacked), 7: _i64(position - start), 9: _i64(start)}
        chunks.append(_struct({2: _i64(0), 3: _struct(about | sizes)}))
    root = _struct({4: _text("schema"), 5: _i32(len(schema))})
    group = _struct({1: _list(chunks), 2: _i64(total), 3: _i64(rows)})
    _, footer = _struct(
        {1: _i32(1), 2: _list([root, *schema]), 3: _i64(rows), 4: _list([group]), 6: _text("stanserve")}
    )
    yield footer + len(footer).to_bytes(4, "little") + _MAGIC

"""Reads the rest of a long text in blocks. Arrow splits those that are regular, and the csv module any other."""

import codecs
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from stanserve_common.tables.limits import require_size
from stanserve_common.tables.packed import Packed
from stanserve_common.tables.splitting import LINE, MARK, MARKED, Rows, Splitter
from stanserve_common.tables.table import LabelText, normal_text

BLOCK_BYTES = 2**21
_MOST_LINES_IN_A_CELL = 100
_MOST_CELLS_A_BYTE = 10
_SPACES = "".join(filter(str.isspace, map(chr, range(128))))
_NA = [cell.removesuffix(MARK) for cell in MARKED]


class Texts(Packed):
    """The cells of a file, among which a quoted NA has its mark."""

    def _listed(self, values: Any) -> list[Any]:
        return [LabelText(cell[:-1]) if cell in MARKED else cell for cell in values.to_pylist()]

    def _stored(self, cell: Any) -> Any:
        return _marked(cell)


def _marked(cell: str) -> str:
    return cell + MARK if type(cell) is LabelText else cell


def read_on(
    start: Sequence[Sequence[str]], splitter: Splitter, as_columns: Callable[[Rows, int], Sequence[Sequence[str]]]
) -> list[Sequence[str]]:
    """Return whole columns, given their start. `as_columns` takes rows, and how many came before them."""
    blocks, count = [_arrays(start)], len(start[0])
    while not splitter.is_done:
        end = _block_end(splitter.content, splitter.position)
        if block := _split(splitter.content[splitter.position : end], splitter.delimiter, len(start)):
            splitter.position = end
        else:
            block = _arrays(as_columns(splitter.rows(end), count))
        blocks.append(block)
        require_size(count := count + len(block[0]), len(start))
    return [Texts(pa.chunked_array(chunks, pa.string())) for chunks in zip(*blocks, strict=True)]


def _arrays(columns: Sequence[Sequence[str]]) -> list[Any]:
    return [pa.array(list(map(_marked, cells)), pa.string()) for cells in columns]


def _block_end(content: bytes, start: int) -> int:
    """Return the end of a line that is likely to end a row. If it does not, the block is not regular."""
    end, quotes = min(start + BLOCK_BYTES, len(content)), 0
    for _, line in zip(range(_MOST_LINES_IN_A_CELL), LINE.finditer(content, end), strict=False):
        quotes += content.count(b'"', start, line.end())
        start = end = line.end()
        if quotes % 2 == 0:
            break
    return end


def _is_regular(block: bytes, delimiter: str) -> bool:
    """Say whether quotes only enclose whole cells, and spaces do not pad: there Arrow and the csv module agree."""
    if block.startswith(codecs.BOM_UTF8):
        return False
    if delimiter == " " and (block.startswith(b" ") or any(each in block for each in (b"  ", b"\n ", b"\r "))):
        return False
    if b'"' not in block:
        return True
    cell = f'(?:"(?:[^"]|"")*"|[^"{delimiter}\r\n]*)'
    return bool(pc.match_substring_regex(pa.scalar(block), f"^{cell}(?:[{delimiter}\r\n]{cell})*$").as_py())


def _split(block: bytes, delimiter: str, width: int) -> list[Any] | None:
    # Arrow would make a whole row of each empty line.
    is_sparse = width > _MOST_CELLS_A_BYTE and width * (
        block.count(b"\n") + block.count(b"\r")
    ) > _MOST_CELLS_A_BYTE * len(block)
    if is_sparse or not _is_regular(block, delimiter):
        return None
    names = list(map(str, range(width)))

    def parsed(**conversion: Any) -> list[Any]:
        table = csv.read_csv(
            pa.BufferReader(block),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=b'"' in block, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), **conversion),
        )
        return [column.combine_chunks() for column in table.columns]

    try:
        columns = parsed()
    except pa.ArrowInvalid:  # Some row has another width.
        return None
    if any(f'"{cell}"'.encode() in block for cell in _NA):
        quoted = parsed(null_values=_NA, strings_can_be_null=True, quoted_strings_can_be_null=False)
        for cell in _NA:
            columns = [
                pc.if_else(pc.equal(own, cell).fill_null(False), cell + MARK, cells)
                for cells, own in zip(columns, quoted, strict=True)
            ]
    return list(map(_normal, columns))


def _normal(cells: Any) -> Any:
    content = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    if not content.isascii():  # Arrow's own NFC does not compose letters.
        return Packed(cells).mapped(normal_text, str).arrow.chunk(0)
    return pc.ascii_trim(cells, _SPACES) if any(space in content for space in _SPACES.encode()) else cells

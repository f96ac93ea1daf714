"""Reads the cells of an Excel workbook (.xlsx)."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing

from stanserve_common.problems import StanserveError, clip, invalid_data
from stanserve_common.tables.table import cell_text

MOST_UNPACKED_BYTES = 100 * 2**20
MOST_CELLS = 5_000_000
_MOST_ROWS = 2**20  # Excel's own limit.
_WAY_OUT = "Save the sheet that holds the data as CSV."


def is_workbook(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04")


def read_sheets(content: bytes) -> dict[str, list[list[str]]]:
    """Return the rows of each visible sheet, by its name. A formula gives the value that was saved with it."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # zipfile never unpacks more than the size that a member declares.
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
                detail = f"A workbook may unpack to at most {MOST_UNPACKED_BYTES // 2**20} MiB. {_WAY_OUT}"
                raise StanserveError("too_large", detail)
        # openpyxl warns of styles and extensions that it drops, which do not concern the values.
        with warnings.catch_warnings(action="ignore"):
            return dict(_sheets(content))
    except (StanserveError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        detail = f"The file is a zip archive, but not a readable .xlsx workbook ({clip(str(error), 100)}). {_WAY_OUT}"
        raise invalid_data(detail) from None


def _sheets(content: bytes) -> Iterator[tuple[str, list[list[str]]]]:
    import openpyxl  # It loads NumPy, which a client that reads no workbook does without.

    cells = 0
    # This mode streams the rows, so that one cell in a sheet's far corner does not fill memory.
    with closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as book:
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs record too small a range, which would drop rows.
            rows: list[list[str]] = []
            for values in sheet.iter_rows(values_only=True):
                cells += len(values) or 1
                if cells > MOST_CELLS or len(rows) == _MOST_ROWS:
                    detail = f"A workbook may span at most {MOST_CELLS:,} cells and {_MOST_ROWS:,} rows. {_WAY_OUT}"
                    raise StanserveError("too_large", detail)
                rows.append(["" if value is None else cell_text(value) for value in values])
            yield sheet.title, rows

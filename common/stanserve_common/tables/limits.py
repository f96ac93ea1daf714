"""How large a table may be."""

from stanserve_common.problems import StanserveError

MOST_ROWS, MOST_CELLS = 20_000_000, 200_000_000
MOST_UNPACKED_BYTES = 2 * 2**30


def require_size(rows: int, columns: int, unpacked_bytes: int = 0) -> None:
    if rows > MOST_ROWS or rows * columns > MOST_CELLS or unpacked_bytes > MOST_UNPACKED_BYTES:
        raise StanserveError(
            "too_large",
            f"A table may have at most {MOST_ROWS:,} rows and {MOST_CELLS:,} cells, and unpack to "
            f"{MOST_UNPACKED_BYTES // 2**30} GiB. Send only the rows and columns that are needed.",
        )

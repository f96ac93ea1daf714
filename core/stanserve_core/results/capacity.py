"""Whether a job's draws fit within the limits on its output and on the memory that summarises them."""

from stanserve_common.problems import StanserveError
from stanserve_core.settings import MIB

_BYTES_A_VALUE = 8
# What summarising takes: one column must fit in memory many times over, and each has a name and a row.
_BYTES_A_DRAW = 150
_BYTES_A_COLUMN = 2500


def require_disk(draws: int, columns: int, max_output: float, remedy: str) -> None:
    """Raise `output_limit` if so many draws, counted over all chains, cannot be written."""
    if (needed := draws * columns * _BYTES_A_VALUE) > max_output:
        raise StanserveError(
            "output_limit",
            f"{draws:,} draws of {columns:,} or more columns take {needed / MIB:,.1f} MiB, but a job may write only "
            f"{max_output / MIB:,g} MiB (STANSERVE_MAX_OUTPUT). {remedy}",
        )


def require_memory(draws: int, columns: int, memory: float, remedy: str) -> None:
    """Raise `out_of_memory` if so many draws, counted over all chains, cannot be summarised."""
    if (needed := draws * _BYTES_A_DRAW + columns * _BYTES_A_COLUMN) > memory:
        raise StanserveError(
            "out_of_memory",
            f"Summarising {draws:,} draws of {columns:,} or more columns takes {needed / MIB:,.0f} MiB of memory, "
            f"but the limit is {memory / MIB:,.0f} MiB (STANSERVE_CHAIN_MEMORY). {remedy}",
        )

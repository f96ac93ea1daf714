"""Asks a driver to search for a mode that the draws have missed (see sampler/commands/search.hpp)."""

import select
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from stanserve_core.toolchain.confinement import TICK_SECONDS
from stanserve_worker.chains.console import ChainLog
from stanserve_worker.processes.driver import Driver

# Solvers write their complaints about far points to the console, which is read and dropped.
_KEPT_BYTES = 1024


@dataclass(frozen=True)
class Search:
    files: Sequence[str]  # Each chain's draws.
    saved_warmup: int
    draws: int
    algorithm: str
    seed: int
    gradients: int  # It begins no climb beyond so many.
    output: str  # Where it writes a mode's peak, as one draw.


class Searched(BaseModel):
    event: Literal["searched"]
    share: float = Field(ge=0, le=1)  # Of the posterior, in a mode that was missed; 0 if it found none.


def search(driver: Driver, request: Search, seconds: float, tick: Callable[[], None]) -> Searched | None:
    """Return the answer, or None if there is none in time. Raise if the driver dies."""
    console, ticked = ChainLog(1, _KEPT_BYTES), time.monotonic()
    driver.begin({"search": request})
    while time.monotonic() < driver.active_at + seconds:
        poll = select.poll()
        driver.register(poll)
        poll.poll(1000 * TICK_SECONDS)
        if answers := driver.listen(console, Searched.model_validate_json):
            return answers[0]
        if time.monotonic() - ticked >= TICK_SECONDS:
            ticked = time.monotonic()
            tick()
    return None

"""Runs a job's chains side by side, within the slots that are free."""

import select
import time
from collections import deque
from collections.abc import Callable, Sequence

from stanserve_core.methods.base import Output
from stanserve_core.stan.confinement import TICK_SECONDS
from stanserve_worker.chain import Chain
from stanserve_worker.slots import Slots


def run_chains(chains: Sequence[Chain], slots: Slots, tick: Callable[[], None]) -> list[Output]:
    """The caller holds one slot throughout. The first failure, or an error from `tick`, stops all chains."""
    waiting = deque(chains)
    running: list[Chain] = []
    outputs: dict[int, Output] = {}
    ticked = time.monotonic()
    try:
        while waiting or running:
            while waiting and (not running or slots.take_extra()):
                running.append(waiting.popleft())
                running[-1].start()
            _wait(running)
            for chain in list(running):
                chain.listen()
                if chain.has_ended:
                    running.remove(chain)
                    chain.stop()
                    outputs[chain.number] = chain.output()
                    slots.keep(max(1, len(running)))
            if time.monotonic() - ticked >= TICK_SECONDS:
                ticked = time.monotonic()
                tick()
    finally:
        for chain in running:
            chain.stop()
        slots.keep(1)
    return [outputs[chain.number] for chain in chains]


def _wait(running: Sequence[Chain]) -> None:
    """Waking for each line of progress would cost more than a small fit does, so only floods wake us."""
    watch = select.poll()
    for chain in running:
        watch.register(chain.console, select.POLLIN if chain.talkative else select.POLLHUP)
    watch.poll(TICK_SECONDS * 1000)

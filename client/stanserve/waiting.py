"""Waits for a job or a batch, with progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from stanserve import suspension
from stanserve.errors import Error

# What each bar shows: its name, its state, and how much of how much is done.
Bars = list[tuple[str, str, int, int]]


def wait(refresh: Callable[[float], bool], bars: Callable[[], Bars], show_progress: bool | None) -> None:
    """`refresh` waits for at most some seconds, and says whether the work has ended."""
    if not shows_progress(show_progress):
        while not refresh(30):
            pass
        return
    if refresh(0.25):
        return

    from rich import console, progress

    columns = ("{task.description}", progress.BarColumn(), progress.MofNCompleteColumn(), "{task.fields[state]}")
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as display:
        tasks: dict[str, progress.TaskID] = {}
        while True:
            current = bars()
            for name in tasks.keys() - {bar[0] for bar in current}:
                display.remove_task(tasks.pop(name))
            for name, state, done, total in current:
                if name not in tasks:
                    tasks[name] = display.add_task(name, state=state)
                display.update(tasks[name], completed=done, total=total, state=state)
            if refresh(0.25):
                return


def shows_progress(wanted: bool | None) -> bool:
    """By default, it is shown on a terminal and in a notebook. An awaited call never shows it."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return (is_watched if wanted is None else wanted) and not suspension.current.get()


@contextmanager
def canceled_on_interrupt(cancel: Callable[[], None]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        with suppress(Error):
            cancel()
        raise

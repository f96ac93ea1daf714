"""The Stan data that a job ran with, copied from its stored input a block at a time."""

import itertools
from collections.abc import Iterator

from stanserve_common.problems import StanserveError
from stanserve_core.jobs import inputs, migration
from stanserve_core.jobs.records import Record
from stanserve_core.results.fits import Fit
from stanserve_core.sources import source_of
from stanserve_core.store.artifacts import ArtifactStore

_BLOCK = 2**20
Line = Iterator[bytes]  # Its pieces, without the end of the line.


def stream(store: ArtifactStore, record: Record) -> Iterator[bytes]:
    job = record.job
    if job.fit and not source_of(job).replays_program:
        raise StanserveError("conflict", f"This job ran no Stan program. It used the draws of job {job.fit}.")
    common = _lines(store, f"{record.home}/{inputs.INPUT}")
    task = inputs.Task.model_validate(migration.upgraded_task(b"".join(next(common))))
    files = [common]  # Each is laid over those after it.
    if record.span:
        files.insert(0, _lines(store, f"{record.home}/{inputs.ITEMS}", record.span))
    if task.needs_preparing:
        files.insert(0, _lines(store, f"{Fit(store, record).record.results}/{inputs.PREPARED}"))
    switches = task.model.switches(job.variables)
    wanted, separator = {name.encode() for name in task.model.signature.inputs.keys() - switches.keys()}, b""
    yield b"{"
    for line in itertools.chain(*files):
        start = b""
        while b'":' not in start and (piece := next(line, None)) is not None:
            start += piece
        if (name := start[2 : start.find(b'":')]) in wanted:
            wanted.remove(name)
            yield from _without_last_byte(itertools.chain([separator + start[1:]], line))
            separator = b",\n"
    for switch, value in switches.items():
        yield b'%s"%s":%d' % (separator, switch.encode(), value)
        separator = b",\n"
    yield b"}\n"


def _lines(store: ArtifactStore, key: str, span: tuple[int, int] | None = None) -> Iterator[Line]:
    """A line can be read only until the next is asked for."""

    def numbered() -> Iterator[tuple[int, bytes]]:
        number, (first, end) = 0, span or (0, store.size(key) or 1)  # Reading an absent file explains its absence.
        for start in range(first, end, _BLOCK):
            pieces = store.get(key, (start, min(start + _BLOCK, end))).split(b"\n")
            yield from ((place, piece) for place, piece in enumerate(pieces, number) if piece)
            number += len(pieces) - 1

    return ((piece for _, piece in line) for _, line in itertools.groupby(numbered(), lambda each: each[0]))


def _without_last_byte(pieces: Line) -> Iterator[bytes]:
    held = b""
    for piece in pieces:
        yield held
        held = piece
    yield held[:-1]

"""A job's input in the artifact store: all that a worker on any host needs to run it.

The file is JSON Lines. The first line is the task; each later line is one input, as `{"name":value}`.
A batch has one such file for what is common, and a file of items that holds each item's own lines.
What a worker prepares from those is stored in the same way, with the job's results.
Lines whose names start with a dot are no inputs, but documents of the job's source, such as its labels or its table.
"""

from typing import Any, Literal

from pydantic import BaseModel

from stanserve_common.summary import Place
from stanserve_core.jobs import migration
from stanserve_core.jobs.records import Record
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.programs.data import Data
from stanserve_modelling.programs.models import Model

INPUT = "input.jsonl"
ITEMS = "items.jsonl"
PREPARED = "prepared.jsonl"
SUMMARY = "summary.json"
LOGS = "logs.txt"


class Extension(BaseModel):
    """The fit that a job goes on from. The job's options describe the whole run, so it can do without the fit."""

    results: str | None  # The fit's prefix in the store, or None if it lacks draws that are needed.
    # What the fit's tries saw, with those of any fit that it extended in turn.
    had_divergences: bool
    unreached: list[Place] = []
    unplaced_r_hat: float | None = None  # Of a try whose chains were apart, in a fit that did not record where.


class Task(BaseModel):
    """Holds the whole model, so that a job outlives the model's deletion, or its change in an upgrade."""

    format_version: Literal[3] = 3
    model: Model
    options: dict[str, Any]
    left_out: list[str] = []  # Options that hold only their defaults, and that a later try may change.
    extends: Extension | None = None
    fit: Record | None = None  # The fit that the job names, which may be deleted before the job runs.
    needs_preparing: bool = False  # Whether a worker must have the job's source complete its data.
    has_own_program: bool = False  # Whether a job that names a fit also sent a program.
    rewritten: Model | None = None  # What runs in place of `model`, to hold summaries at the fit's values.

    @property
    def model_to_run(self) -> Model:
        return self.rewritten or self.model


def _pieces(data: Data) -> list[bytes]:
    """Joining these copies a large value only once."""
    return [piece for name, value in data.items() for piece in (b'{"%s":' % name.encode(), value, b"}\n")]


def encode_data(data: Data) -> bytes:
    return b"".join(_pieces(data))


def decode_data(content: bytes, start: int = 0) -> Data:
    """Read the lines from a position on. Splitting them first would copy a large value twice."""
    data = {}
    while start < len(content):
        middle, end = content.index(b'":', start), content.index(b"\n", start)
        data[content[start + 2 : middle].decode()], start = content[middle + 2 : end - 1], end + 1
    return data


def encode(task: Task, data: Data) -> bytes:
    first = task.model_dump_json(exclude={"model": {"example"}, "rewritten": {"example"}}).encode()
    return b"".join([first, b"\n", *_pieces(data)])


def _decode(content: bytes) -> tuple[Task, Data]:
    end = content.index(b"\n")
    return Task.model_validate(migration.upgraded_task(content[:end])), decode_data(content, end + 1)


def load(store: ArtifactStore, record: Record) -> tuple[Task, Data]:
    """Return the task and the data, which has what a worker prepared once the job has succeeded."""
    task, data = _decode(store.get(f"{record.home}/{INPUT}"))
    if record.span:
        data |= decode_data(store.get(f"{record.home}/{ITEMS}", record.span))
    if task.needs_preparing and record.job.status == "succeeded":
        data |= decode_data(store.get(f"{record.results}/{PREPARED}"))
    if task.needs_preparing:
        task.model = migration.model_to_prepare_for(task.model, data)
    return task, data


def load_task(store: ArtifactStore, record: Record) -> Task:
    return Task.model_validate(migration.upgraded_task(store.get(f"{record.home}/{INPUT}").partition(b"\n")[0]))


def stored_size(store: ArtifactStore, record: Record) -> int:
    own = record.span[1] - record.span[0] if record.span else 0
    return store.size(f"{record.home}/{INPUT}") + own + store.size(f"{record.results}/{PREPARED}")

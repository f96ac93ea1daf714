"""A job's input in the artifact store: all that a worker on any host needs to run it.

The file is JSON Lines. The first line is the task; each later line is one input, as `{"name":value}`.
A batch has one such file for what is common, and a file of items that holds each item's own lines.
"""

from typing import Any, Literal

from pydantic import BaseModel

from stanserve_core.artifacts import ArtifactStore
from stanserve_core.jobs.records import Record
from stanserve_core.stan.data import Data
from stanserve_core.stan.models import Model

INPUT = "input.jsonl"
ITEMS = "items.jsonl"
SUMMARY = "summary.json"
LOGS = "logs.txt"


class Task(BaseModel):
    """Holds the whole model, so that a job outlives the model's deletion, or its change in an upgrade."""

    format_version: Literal[1] = 1
    model: Model
    options: dict[str, Any]
    has_own_program: bool = False  # Whether a job that names a fit also sent a program.
    rewritten: Model | None = None  # What runs in place of `model`, to hold summaries at the fit's values.


def encode_data(data: Data) -> bytes:
    return b"".join(b'{"%s":%s}\n' % (name.encode(), value) for name, value in data.items())


def encode(task: Task, data: Data) -> bytes:
    return (
        task.model_dump_json(exclude={"model": {"example"}, "rewritten": {"example"}}).encode()
        + b"\n"
        + encode_data(data)
    )


def load(store: ArtifactStore, record: Record) -> tuple[Task, Data]:
    task, *lines = store.get(f"{record.home}/{INPUT}").splitlines()
    if record.span:
        lines += store.get(f"{record.home}/{ITEMS}", record.span).splitlines()
    data = {}
    for line in lines:
        end = line.index(b'":')
        data[line[2:end].decode()] = line[end + 2 : -1]
    return Task.model_validate_json(task), data

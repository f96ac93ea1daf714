"""A job's input in the artifact store: all that a worker on any host needs to run it.

The file is JSON Lines. The first line is the task; each later line is one input, as `{"name":value}`.
A batch has one such file for what is common, and a file of items that holds each item's own lines.
Lines whose names start with a dot are no inputs. They say which inputs the service derived and where chains start,
how elements are labelled, and what formula and table the inputs were made from.
"""

from typing import Any, Literal

import orjson
from pydantic import BaseModel

from stanserve_common.summary import Place
from stanserve_core.jobs import migration
from stanserve_core.jobs.records import Record
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.programs.data import Data
from stanserve_modelling.programs.models import Model

INPUT = "input.jsonl"
ITEMS = "items.jsonl"
SUMMARY = "summary.json"
LOGS = "logs.txt"
FORMULA = ".formula"
REFUSAL = ".refusal"  # Why one part of a table cannot be fitted.
_DERIVED = ".derived"
_DEFAULT_RADIUS = 2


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
    has_own_program: bool = False  # Whether a job that names a fit also sent a program.
    rewritten: Model | None = None  # What runs in place of `model`, to hold summaries at the fit's values.

    @property
    def model_to_run(self) -> Model:
        return self.rewritten or self.model


def encode_data(data: Data) -> bytes:
    return b"".join(b'{"%s":%s}\n' % (name.encode(), value) for name, value in data.items())


def derived_lines(derived: Data, starts: list[dict[str, Any]]) -> Data:
    """Return the derived inputs, with the line that tells them from the user's own."""
    if not derived:
        return {}
    return derived | {_DERIVED: orjson.dumps({"names": list(derived), "starts": starts})}


def encode(task: Task, data: Data) -> bytes:
    return (
        task.model_dump_json(exclude={"model": {"example"}, "rewritten": {"example"}}).encode()
        + b"\n"
        + encode_data(data)
    )


def load(store: ArtifactStore, record: Record) -> tuple[Task, Data]:
    """Return the task and the data as they are run, with the derived inputs and starts."""
    task, data, derived = _read(store, record)
    if derived["starts"] and "inits" in task.options:
        task.options["inits"] = _with_starts(task.options["inits"], derived["starts"], task.options.get("chains"))
    return task, data


def stored_size(store: ArtifactStore, record: Record) -> int:
    return store.size(f"{record.home}/{INPUT}") + (record.span[1] - record.span[0] if record.span else 0)


def load_as_sent(store: ArtifactStore, record: Record) -> tuple[Task, Data]:
    """Return the task and the data without what was derived, which would be wrong for any other data."""
    task, data, derived = _read(store, record)
    return task, {name: value for name, value in data.items() if name not in derived["names"]}


def load_derived(store: ArtifactStore, record: Record) -> Data:
    """Return the lines that `load_as_sent` leaves out."""
    _, data, derived = _read(store, record)
    return derived_lines({name: data[name] for name in derived["names"]}, derived["starts"])


def _with_starts(inits: Any, starts: list[dict[str, Any]], chains: int | None) -> Any:
    """Fill in the parameters that `inits` does not name. A radius of the user's own choosing stands."""
    if not isinstance(inits, dict | list):
        if inits != _DEFAULT_RADIUS:
            return inits
        inits = {}
    if isinstance(inits, dict) and chains is None:
        return starts[0] | inits
    each = inits if isinstance(inits, list) else [inits] * (chains or 1)
    return [starts[chain % len(starts)] | own for chain, own in enumerate(each)]


def _read(store: ArtifactStore, record: Record) -> tuple[Task, Data, dict[str, Any]]:
    task, *lines = store.get(f"{record.home}/{INPUT}").splitlines()
    if record.span:
        lines += store.get(f"{record.home}/{ITEMS}", record.span).splitlines()
    data = {}
    for line in lines:
        end = line.index(b'":')
        data[line[2:end].decode()] = line[end + 2 : -1]
    derived = orjson.loads(data.pop(_DERIVED)) if _DERIVED in data else {"names": [], "starts": []}
    return Task.model_validate(migration.upgraded_task(task)), data, derived

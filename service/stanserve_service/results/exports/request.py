"""The request that gives a job's draws again."""

from pathlib import Path

import orjson

from stanserve_core.jobs import inputs
from stanserve_core.jobs.records import Record
from stanserve_core.options.effects import EffectsOptions
from stanserve_core.programs.library import Library
from stanserve_core.programs.setup import Stan
from stanserve_core.sources import source_of
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_service.intake.submitting import Intake


def repeatable_request(store: ArtifactStore, library: Library, record: Record) -> bytes:
    task, data = inputs.load(store, record)
    request = record.job.model_dump(include={"method", "seed", "variables", "keep_draws", "timeout", "labels"})
    if record.job.method == EffectsOptions.method:
        del request["variables"]
    options = {name: value for name, value in task.options.items() if name not in task.left_out}
    fields = source_of(record.job).request_fields(record.job, task, data, library)
    return orjson.dumps(request | {"options": options} | fields)


def save_repeatable_request(stan: Stan, record: Record, path: Path) -> None:
    """Write a large one to a file, from a helper process."""
    intake = Intake(stan)
    path.write_bytes(repeatable_request(intake.store, intake.library, record))

"""The request that gives a job's draws again."""

from pathlib import Path

import orjson

from stanserve_common.problems import StanserveError
from stanserve_core.jobs import inputs
from stanserve_core.jobs.records import Record
from stanserve_core.programs.library import Library
from stanserve_core.programs.setup import Stan
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.outputs.naming import Naming
from stanserve_modelling.programs import data as stan_data
from stanserve_modelling.regression.preparing import Stored
from stanserve_service.intake.submitting import Intake


def repeatable_request(store: ArtifactStore, library: Library, record: Record) -> bytes:
    task, data = inputs.load_as_sent(store, record)
    job, model = record.job, task.model
    request = job.model_dump(include={"method", "seed", "variables", "keep_draws", "timeout", "labels"})
    options = {name: value for name, value in task.options.items() if name not in task.left_out}
    if inputs.FORMULA in data:
        stored = Stored.of(data)
        request |= {"fit": job.fit} if job.fit else stored.regression.model_dump()
        if stored.has_own_table:
            request |= {"table": stored.table} | ({"drop_missing": True} if stored.dropped else {})
        return orjson.dumps(request | {"options": options})
    if (naming := Naming.of(data)).dims:
        request |= naming.model_dump(include={"dims", "coords"})
    if job.fit:
        request |= {"fit": job.fit} | (model.source.model_dump() if task.has_own_program else {})
        data = {name: value for name, value in data.items() if name in model.inputs}
    elif job.formula:
        raise StanserveError("conflict", "This is a refit for cross-validation. Repeat the job that asked for it.")
    elif model.submitted:
        request |= model.source.model_dump()
    elif library.still_serves(model):
        request["model"] = model.name
    else:
        # The name now stands for another program, so send the one that ran, with every input that it had.
        task, data = inputs.load(store, record)
        data |= {name: orjson.dumps(value) for name, value in model.switches(job.variables).items()}
        request |= model.source.model_dump()
        if job.variables is None:
            request["variables"] = [name for name in model.signature.outputs if name not in model.on_demand]
    data = {name: value for name, value in data.items() if not name.startswith(".")}  # Those are no inputs.
    return orjson.dumps(request | {"options": options, "data": orjson.Fragment(stan_data.to_json(data))})


def save_repeatable_request(stan: Stan, record: Record, path: Path) -> None:
    """Write a large one to a file, from a helper process."""
    intake = Intake(stan)
    path.write_bytes(repeatable_request(intake.store, intake.library, record))

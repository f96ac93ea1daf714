"""What earlier releases stored, brought up to date as it is read. The store itself is never rewritten.

A field that was added with a default needs nothing here.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from stanserve_core.jobs.ledger import Ledger
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.jobs.records import Record
from stanserve_modelling.outputs.layout import Layout
from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.programs.models import Model
from stanserve_modelling.regression.fitting.program import NAME, model_of
from stanserve_modelling.regression.request import Regression


def read_model(stored: bytes) -> Model:
    return Model.model_validate(_upgraded_model(json.loads(stored)))


def _upgraded_model(model: dict[str, Any]) -> dict[str, Any]:
    if model["format_version"] == 1:
        totals = ["squared_error"] if model.get("name") == "linear_regression" else []
        return model | {"format_version": 2, "totals": totals}
    return model


def with_predicts(model: Model, catalog: Mapping[str, Model]) -> Model:
    """Give a model that was stored without `predicts` that of its namesake."""
    current = catalog.get(model.name or "")
    return model.model_copy(update={"predicts": current.predicts}) if current and not model.predicts else model


def upgraded_task(stored: bytes) -> dict[str, Any]:
    task: dict[str, Any] = json.loads(stored)
    if task["format_version"] < 3:
        return task | {"format_version": 3, "model": _upgraded_model(task["model"])}
    return task


def model_to_prepare_for(model: Model, data: Data) -> Model:
    """A formula that was queued with the one program for all formulas is prepared for the program of its shape."""
    if model.name != NAME or model.computed or ".regression" not in data or "b_estimate" in data:
        return model
    return model_of(Regression(**read(data, ".regression")).checked()[1])


def named_fit(held: Record | None, record: Record, ledger: Ledger) -> Record | None:
    """Return the fit that a job names, given the one that its task holds. A task of version 1 holds none."""
    if held is None and record.job.fit:
        return OwnedJobs(ledger, [record.owner]).job(record.job.fit)
    return held


def read_layout(stored: bytes) -> Layout:
    """The layout keeps its version, which is that of all the fit's files."""
    layout = json.loads(stored)
    if layout["format_version"] == 1:
        for variable in (*layout["variables"], *layout.get("empty_parameters", ())):
            variable["degrees_of_freedom"] = variable.pop("freedom", 0)
    return Layout.model_validate(layout)


def saved_tuning(layout: Layout, options: Mapping[str, Any], file: Callable[[str], bytes]) -> list[Any] | None:
    """Return the tuning of a fit of version 1, or None for a later one, whose checkpoints hold it."""
    if layout.format_version > 1:
        return None
    is_saved = options["adapt_engaged"] and options["algorithm"] == "nuts"  # By CmdStan, and only then.
    return list(json.loads(file("tuning.json"))) if is_saved else []


def can_resume(saved_by: str, build: str) -> bool:
    """Whether a build can go on from what another saved. Each is named as <sampler>/<program>.

    The first checkpoints name a runtime's folder in place of the sampler. They are of its version 1, and do not show
    their processor. Going on with another only changes how the draws are rounded.

    Version 2 adds a hierarchy, and version 3 its layers. An older chain goes on without them, as it would have done.
    """
    if saved_by.startswith("runtime-") and build.startswith(("sampler1-", "sampler2-", "sampler3-")):
        return saved_by.partition("/")[2] == build.partition("/")[2]
    version, _, rest = saved_by.partition("-")
    return build == saved_by or (version in ("sampler1", "sampler2") and build == f"sampler3-{rest}")

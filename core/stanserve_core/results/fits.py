"""A finished job's results, or the reason why they are not there."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stanserve_core.artifacts import ArtifactStore
from stanserve_core.jobs.inputs import SUMMARY
from stanserve_core.jobs.records import Job, Record
from stanserve_core.problems import StanserveError, clip, listed, suggestion
from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Variable
from stanserve_core.results.stored import open_stored
from stanserve_core.results.summary import StoredSummary
from stanserve_core.stan.models import Model

TUNING = "tuning.json"


@dataclass
class Fit:
    store: ArtifactStore
    record: Record
    # A worker waits out an outage of the store; the API reports it.
    attempt: Callable[[Callable[[], bytes]], bytes] = lambda read: read()

    def __post_init__(self) -> None:
        job = self.job
        if job.status == "succeeded":
            return
        if job.error:
            detail = f"Job {job.id} failed, so it has no results. {job.error.detail}"
        elif job.status == "canceled":
            detail = f"Job {job.id} was canceled, so it has no results."
        else:
            detail = f"Job {job.id} is still {job.status}. Read it with `Prefer: wait=60` to wait for its end."
        raise StanserveError("not_ready", detail)

    @property
    def job(self) -> Job:
        return self.record.job

    def file(self, name: str) -> bytes:
        return self.attempt(lambda: self.store.get(f"{self.record.results}/{name}"))

    @functools.cached_property
    def summary(self) -> StoredSummary:
        return StoredSummary(self.file(SUMMARY))

    @functools.cached_property
    def draws(self) -> Draws:
        if not self.job.keep_draws:
            raise StanserveError("not_found", f"Job {self.job.id} kept only its summary, and no draws.")
        return open_stored(self.file)

    def tuning(self) -> list[dict[str, Any]]:
        """Each chain's adapted step size and inverse metric, which CmdStan saves only for NUTS."""
        adapted = self.job.options.get("adapt_engaged") and self.job.options.get("algorithm") == "nuts"
        moved = any(variable.freedom for variable in self.draws.layout.variables)
        return list(json.loads(self.file(TUNING))) if adapted and moved else []

    def parameters(self, model: Model) -> list[Variable]:
        """The draws' variables that are the model's parameters, in its order."""
        layout = self.draws.layout
        kept = {variable.name: variable for variable in (*layout.variables, *layout.empty_parameters)}
        if missing := [name for name in model.signature.parameters if name not in kept]:
            raise StanserveError(
                "invalid_request",
                f"Job {self.job.id} did not keep the parameter {listed(missing)}, and every parameter is needed. "
                "Use a fit of this model whose `variables` include them all.",
            )
        return [kept[name] for name in model.signature.parameters]

    def choose(self, asked: Sequence[str]) -> list[Variable]:
        """The statistics, and the variables named in some comma-separated lists; all if there are none."""
        names = {name.strip() for entry in asked for name in entry.split(",")} - {""}
        known = self.draws.spans
        for name in sorted(names - known.keys()):
            whole = " Name a container whole, without an index." if "[" in name else ""
            detail = f"The job kept no variable {clip(name)}. {suggestion(name, known)}{whole}"
            raise StanserveError("invalid_request", detail)
        return [v for v in self.draws.layout.variables if not names or v.name in names or v.role == "statistic"]

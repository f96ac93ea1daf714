"""A finished job's results, or the reason why they are not there."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stanserve_common.jobs import Job
from stanserve_common.problems import Notice, StanserveError, listed
from stanserve_common.summary import StoredSummary
from stanserve_core.jobs import migration
from stanserve_core.jobs.inputs import SUMMARY
from stanserve_core.jobs.records import Record
from stanserve_core.results.chains import CHAINS, FinishedChains
from stanserve_core.results.parquet_parts import open_stored
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Variable
from stanserve_modelling.programs.models import Model


@dataclass
class Fit:
    store: ArtifactStore
    record: Record
    # A worker waits out an outage of the store; the API reports it.
    retry: Callable[[Callable[[], bytes]], bytes] = lambda read: read()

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

    @property
    def doubts(self) -> list[Notice]:
        """What anything that is worked out from its draws is warned of."""
        message = f"Job {self.job.id} did not converge, so nothing computed from its draws can be trusted."
        return [Notice(code="fit_not_converged", message=message)] * (self.job.converged is False)

    def file(self, name: str) -> bytes:
        return self._reader()(name)

    def _reader(self) -> Callable[[str], bytes]:
        """The function does not refer to the fit, since a circle would keep megabytes until the next collection."""
        store, prefix, retry = self.store, self.record.results, self.retry
        return lambda name: retry(lambda: store.get(f"{prefix}/{name}"))

    @functools.cached_property
    def summary(self) -> StoredSummary:
        return StoredSummary(self.file(SUMMARY))

    @functools.cached_property
    def draws(self) -> Draws:
        if not self.job.keep_draws:
            raise StanserveError("not_found", f"Job {self.job.id} kept only its summary, and no draws.")
        return open_stored(self._reader())

    def tuning(self) -> list[dict[str, Any]]:
        """Return each chain's step size and inverse metric, or nothing if the fit has none."""
        options, layout = self.job.options, self.draws.layout
        if options.get("algorithm") not in ("nuts", "hmc") or not any(v.degrees_of_freedom for v in layout.variables):
            return []
        if (saved := migration.saved_tuning(layout, options, self.file)) is not None:
            return saved
        chains = FinishedChains.model_validate_json(self.file(CHAINS)).chains
        try:
            return [chain.tuning(options["metric"]) for chain in chains]
        except ValueError:
            raise StanserveError("invalid_request", f"The tuning of job {self.job.id} cannot be read.") from None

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

"""Opens a finished job's results, or says why they are not there."""

from collections.abc import Sequence

from stanserve_core.artifacts import ArtifactStore
from stanserve_core.jobs.records import Record
from stanserve_core.problems import StanserveError, clip, suggestion
from stanserve_core.results.draws import Draws, open_stored


def succeeded(record: Record) -> Record:
    job = record.job
    if job.status == "succeeded":
        return record
    if job.error:
        detail = f"Job {job.id} failed, so it has no results. {job.error.detail}"
    elif job.status == "canceled":
        detail = f"Job {job.id} was canceled, so it has no results."
    else:
        detail = f"Job {job.id} is still {job.status}. Read it with `Prefer: wait=60` to wait for its end."
    raise StanserveError("not_ready", detail)


def open_draws(store: ArtifactStore, record: Record) -> Draws:
    if not succeeded(record).job.keep_draws:
        raise StanserveError("not_found", f"Job {record.job.id} kept only its summary, and no draws.")
    return open_stored(store, record.results)


def choose(draws: Draws, asked: Sequence[str]) -> list[str]:
    """The variables named in some comma-separated lists; all of them if there are none."""
    names = [name.strip() for entry in asked for name in entry.split(",") if name.strip()]
    for name in names:
        if name not in draws.spans:
            whole = " Name a container whole, without an index." if "[" in name else ""
            detail = f"The job kept no variable {clip(name)}. {suggestion(name, draws.spans)}{whole}"
            raise StanserveError("invalid_request", detail)
    return list(dict.fromkeys(names or draws.spans))

"""Puts the data sets that a request names in place of its tables."""

import functools
from typing import Any

from stanserve_common.datasets import Format
from stanserve_common.formulas import terms
from stanserve_common.formulas.files import TableFile
from stanserve_core.jobs.datasets import Datasets, file_of
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.requests import BatchRequest, Item, JobRequest
from stanserve_core.settings import GIB
from stanserve_core.store.artifacts import ArtifactStore

_WORK_A_BYTE = 16  # Of text that is still to be split, against a byte of stored input.


def require_quick(store: ArtifactStore, format: Format, size: int) -> None:
    """Have a helper process read a file that could stall the API's. Even a small one may unpack to long work."""
    store.require_small(_WORK_A_BYTE * size if format == "csv" else GIB)


def table_file(store: ArtifactStore, jobs: OwnedJobs, id: str) -> TableFile:
    """The file is loaded only when it is read."""
    dataset = Datasets(jobs).get(id)
    require_quick(store, dataset.format, dataset.size)
    return TableFile(functools.partial(store.get, file_of(dataset)), dataset.format, dataset.decimal, dataset.encoding)


def with_tables(request: JobRequest, store: ArtifactStore, jobs: OwnedJobs) -> JobRequest:
    """The order of a Parquet file's levels becomes `coords`, unless those give another."""
    parts: list[JobRequest | Item] = [request, *request.listed_items]
    if not (named := [part.dataset for part in parts if part.dataset is not None]):
        return request
    files = {id: table_file(store, jobs, id) for id in dict.fromkeys(named)}
    store.require_small(GIB * (len(named) > 1))  # Many small files add up.

    changes: dict[str, Any] = {} if request.dataset is None else {"table": files[request.dataset]}
    if request.listed_items:
        changes["items"] = [
            item if item.dataset is None else item.model_copy(update={"table": files[item.dataset]})
            for item in request.listed_items
        ]
    if request.formula:
        by = request.by if isinstance(request, BatchRequest) else ()
        if orders := files[named[0]].orders(terms.parse(request.formula), by):
            changes["coords"] = orders | request.coords
    return request.model_copy(update=changes)

"""The Python client."""

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from stanserve import datasets, suspension
from stanserve.batch import Batch
from stanserve.errors import warn
from stanserve.fit import Fit
from stanserve.formula_tables import whole_table
from stanserve.programs import ModelSource, model_fields
from stanserve.requests import Reading, Request, describe
from stanserve.serialising import as_duration
from stanserve.sources import Columns, DataSource, as_client_errors
from stanserve.transport import Transport
from stanserve_common import jobs as records
from stanserve_common.datasets import Dataset
from stanserve_common.models import ModelDocument
from stanserve_common.previews import FamilyDocument

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """`url` and `api_key` default to STANSERVE_URL and STANSERVE_API_KEY.

    Calls are retried through an outage or a restart of up to `patience` seconds, and never run a job twice.
    """

    def __init__(self, url: str | None = None, api_key: str | None = None, *, patience: float = 120) -> None:
        url = url or os.environ.get("STANSERVE_URL") or DEFAULT_URL
        self.transport = Transport(url, api_key or os.environ.get("STANSERVE_API_KEY"), patience)

    def close(self) -> None:
        self.transport.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def model(self, model: ModelSource) -> ModelDocument:
        """What a model declares. A program is checked, and its build is started."""
        return describe(self.transport, model_fields(model))

    def models(self) -> Iterator[ModelDocument]:
        return map(ModelDocument.model_validate, self.transport.listed("models"))

    def families(self) -> Iterator[FamilyDocument]:
        """The kinds of outcome that a formula can have, with their links and parameters."""
        return map(FamilyDocument.model_validate, self.transport.json("GET", "/v1/families")["families"])

    def priors(
        self,
        formula: str,
        data: DataSource,
        *,
        family: str | None = None,
        link: str | None = None,
        priors: Mapping[str, str] | None = None,
        coords: Mapping[str, Sequence[Any]] | None = None,
        drop_missing: bool = False,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> dict[str, str]:
        """Return the `priors` that a fit with these arguments would have, by label. Nothing is fitted or stored."""
        fields = {"family": family, "link": link, "priors": priors, "coords": coords, "drop_missing": drop_missing}
        request = Request(self.transport, formula, Reading(decimal=decimal, encoding=encoding), fields)
        found = datasets.post(self.transport, "/v1/tables", request.preview(data))
        for note in found["notes"]:
            warn(note)
        return dict(found["priors"])

    def sample(self, model: ModelSource, data: DataSource = None, **arguments: Any) -> Fit:
        """Run NUTS and wait. Takes what `submit` takes, and `show_progress`."""
        return self.run(model, data, method="sample", **arguments)

    def run(
        self, model: ModelSource | Fit, data: DataSource = None, *, show_progress: bool | None = None, **arguments: Any
    ) -> Fit:
        """Submit a job of any `method` and wait. Ctrl-C cancels it."""
        folder = arguments.pop("output_dir", None)
        fit = self.submit(model, data, show_progress=show_progress, **arguments).follow(show_progress)
        if folder is not None:
            fit.save_csvfiles(folder)
        return fit

    def submit(
        self,
        model: ModelSource | Fit,
        data: DataSource = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        columns: Columns | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        show_progress: bool | None = None,
        **arguments: Any,
    ) -> Fit:
        """Queue a job, without waiting.

        `model` is a name, an id, Stan source text, the path of a .stan file, or a formula such as "y ~ x + (1 | g)".
        `data` is a mapping, a DataFrame, or the path of a JSON, CSV or .xlsx file. A table's columns fill the inputs of
        the same name, or those that `columns` maps them to, and `inputs` gives the rest. Other arguments are the
        request's fields, such as `family` and `link`, and the method's options, under cmdstanpy's names.
        """

        def post() -> Fit:
            request = Request(self.transport, model, Reading(inputs or {}, columns or {}, decimal, encoding), arguments)
            return self._fit(
                datasets.post(self.transport, "/v1/jobs", request.job(data), show_progress), request.reader.column_lists
            )

        return suspension.started(post)

    def submit_batch(
        self,
        model: ModelSource,
        items: Sequence[DataSource] | DataSource,
        *,
        by: str | Sequence[str] | None = None,
        item_labels: Sequence[Mapping[str, str]] | None = None,
        inputs: Mapping[str, Any] | None = None,
        columns: Columns | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        **arguments: Any,
    ) -> Batch:
        """Queue a job for each of a list of data sets, or for each group `by` some columns of one table.

        `inputs` are common to all, and sent once. Other arguments are as for `submit`.
        """
        request = Request(self.transport, model, Reading(inputs or {}, columns or {}, decimal, encoding), arguments)
        record = records.Batch.model_validate(
            datasets.post(self.transport, "/v1/batches", request.batch(items, by, item_labels))
        )
        return Batch(self.transport, record, lambda job: self._fit(job, request.reader.column_lists))

    def upload(
        self,
        data: DataSource,
        *,
        labels: Mapping[str, str] | None = None,
        retention: float | str | timedelta | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        show_progress: bool | None = None,
    ) -> Dataset:
        """Store a DataFrame, or a CSV, Parquet or .xlsx file. With a formula, the result or its id serves as `data`."""
        query = {
            "decimal": decimal,
            "encoding": encoding,
            "retention": None if retention is None else as_duration(retention),
        }
        label = [f"{name}={value}" for name, value in (labels or {}).items()]
        with as_client_errors(data):
            file = Path(data).open("rb") if isinstance(data, str | os.PathLike) else whole_table(data)  # noqa: SIM115
        with file:
            dataset = datasets.send(self.transport, file, show_progress, label=label, **query)
        for note in dataset.notes:
            warn(note)
        return dataset

    def dataset(self, id: str) -> Dataset:
        return Dataset.model_validate(self.transport.json("GET", f"/v1/datasets/{quote(id, safe='')}"))

    def datasets(self, *, label: str | Sequence[str] | None = None) -> Iterator[Dataset]:
        """Newest first. A `label` is "name=value"."""
        return map(Dataset.model_validate, self.transport.listed("datasets", label=label))

    def delete_dataset(self, dataset: Dataset | str) -> None:
        """No job that used it is affected."""
        id = dataset.id if isinstance(dataset, Dataset) else dataset
        self.transport.json("DELETE", f"/v1/datasets/{quote(id, safe='')}")

    def _fit(self, job: Any, columns: Mapping[str, Sequence[str]] | None = None) -> Fit:
        return Fit(self.transport, self.run, records.Job.model_validate(job), columns)

    def fit(self, id: str) -> Fit:
        """Reattach to a job."""
        return self._fit(self.transport.json("GET", f"/v1/jobs/{quote(id, safe='')}"))

    def batch(self, id: str) -> Batch:
        """Reattach to a batch."""
        record = records.Batch.model_validate(self.transport.json("GET", f"/v1/batches/{quote(id, safe='')}"))
        return Batch(self.transport, record, self._fit)

    def jobs(self, **filters: str | bool | Sequence[str] | None) -> Iterator[Fit]:
        """Newest first. The filters are `status`, `model`, `batch`, `fit`, `converged` and `label` ("name=value")."""
        return map(self._fit, self.transport.listed("jobs", **filters))

    def delete(
        self,
        *,
        label: str | Sequence[str] | None = None,
        older_than: float | str | timedelta | None = None,
        status: str | None = None,
        dry_run: bool = False,
    ) -> records.Deletion:
        """Delete the ended jobs, batches and data sets that match every filter, or in a dry run only count them.

        Give `label` ("name=value"), or `older_than` (seconds, "30d" or a timedelta, since they ended), or both.
        """
        age = None if older_than is None else as_duration(older_than)
        found = self.transport.json("DELETE", "/v1/work", label=label, older_than=age, status=status, dry_run=dry_run)
        return records.Deletion.model_validate(found)

    def usage(self) -> dict[str, Any]:
        """Return the account's core-seconds, storage and limits."""
        return dict(self.transport.json("GET", "/v1/usage"))

    def compare(self, *fits: Fit) -> "pd.DataFrame":
        """Rank fits that have been evaluated, best first."""
        import pandas as pd

        found = self.transport.json("GET", "/v1/compare", jobs=",".join(fit.id for fit in fits))
        return pd.DataFrame(found["ranking"]).set_index("fit")

"""The Python client."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from stanserve.batch import Batch
from stanserve.errors import InvalidRequest
from stanserve.fit import Fit
from stanserve.new_rows import NewRows
from stanserve.programs import ModelSource, model_fields, program_fields
from stanserve.shared import jobs as records
from stanserve.shared.models import ModelDocument
from stanserve.sources import Columns, DataSource, Reader
from stanserve.transport import Transport
from stanserve.waiting import canceled_on_interrupt

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_URL = "http://127.0.0.1:8000"
# Keyword arguments that are fields of the request. Any other is an option of the method.
_FIELDS = ("method", "seed", "variables", "keep_draws", "timeout", "labels", "webhook")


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
        return self._describe(model_fields(model))

    def _describe(self, fields: Mapping[str, Any]) -> ModelDocument:
        """Return the model that a request with these fields would run."""
        if "program" in fields:
            source = {"program": fields["program"], "includes": fields.get("includes")}
            return ModelDocument.model_validate(self.transport.json("POST", "/v1/models", source))
        if "fit" in fields:  # The model of that name may have changed since, or been deleted.
            return ModelDocument.model_validate(self.transport.json("GET", f"/v1/jobs/{fields['fit']}/model"))
        return ModelDocument.model_validate(self.transport.json("GET", f"/v1/models/{quote(fields['model'], safe='')}"))

    def models(self) -> Iterator[ModelDocument]:
        return map(ModelDocument.model_validate, self.transport.listed("models"))

    def sample(self, model: ModelSource, data: DataSource = None, **arguments: Any) -> Fit:
        """Run NUTS and wait. Takes what `submit` takes, and `show_progress`."""
        return self.run(model, data, method="sample", **arguments)

    def run(
        self, model: ModelSource | Fit, data: DataSource = None, *, show_progress: bool | None = None, **arguments: Any
    ) -> Fit:
        """Submit a job of any `method` and wait. Ctrl-C cancels it."""
        fit = self.submit(model, data, **arguments)
        with canceled_on_interrupt(fit.cancel):
            return fit.wait(show_progress)

    def submit(
        self,
        model: ModelSource | Fit,
        data: DataSource = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        columns: Columns | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        **arguments: Any,
    ) -> Fit:
        """Queue a job, without waiting.

        `data` is a mapping, a DataFrame, or the path of a JSON, CSV or .xlsx file. A table's columns fill the
        inputs of the same name, or those that `columns` maps them to, and `inputs` gives the rest. Other
        arguments are `method`, `seed`, `variables`, `keep_draws`, `timeout`, `labels`, `webhook`, and the method's
        options.
        """
        reader, request = self._request(model, inputs, columns, decimal, encoding, arguments)
        request["data"] = reader.one(data)
        if reader.new_rows:
            request |= reader.new_rows.request_fields
        return self._fit(self.transport.json("POST", "/v1/jobs", request), reader.column_lists)

    def submit_batch(
        self,
        model: ModelSource,
        items: Sequence[DataSource] | DataSource,
        *,
        by: str | None = None,
        item_labels: Sequence[Mapping[str, str]] | None = None,
        inputs: Mapping[str, Any] | None = None,
        columns: Columns | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        **arguments: Any,
    ) -> Batch:
        """Queue a job for each of a list of data sets, or for each group `by` a column of one table.

        `inputs` are common to all, and sent once. Other arguments are as for `submit`.
        """
        reader, request = self._request(model, inputs, columns, decimal, encoding, arguments)
        if isinstance(items, list | tuple) and by is None:
            labelled = list(zip(map(reader.one, items), item_labels or [{}] * len(items), strict=True))
        elif by is not None:
            labelled = [(data, {by: label}) for label, data in reader.groups(items, by).items()]
        else:
            raise InvalidRequest(
                {"code": "invalid_request", "detail": "Give a list of data sets, or a table and `by`."}
            )
        request["data"] = common = reader.values(reader.inputs)
        request["items"] = [
            {"data": {name: value for name, value in data.items() if name not in common}, "labels": labels}
            for data, labels in labelled
        ]
        record = records.Batch.model_validate(self.transport.json("POST", "/v1/batches", request))
        return Batch(self.transport, record, lambda job: self._fit(job, reader.column_lists))

    def _request(
        self,
        model: ModelSource | Fit,
        inputs: Mapping[str, Any] | None,
        columns: Columns | None,
        decimal: str | None,
        encoding: str | None,
        arguments: dict[str, Any],
    ) -> tuple[Reader, dict[str, Any]]:
        fields = {name: arguments.pop(name) for name in _FIELDS if name in arguments}
        if isinstance(fields.get("variables"), str):
            fields["variables"] = [fields["variables"]]
        if isinstance(model, Fit):
            program = arguments.pop("program", None)
            request = {"fit": model.id} | ({} if program is None else program_fields(program))
            new_rows = NewRows(
                model.columns,
                lambda: self.transport.json("GET", f"/v1/jobs/{model.id}/request")["data"],
                fields.get("method"),
                fields.get("variables"),
            )
        else:
            request, new_rows = model_fields(model), None
        describe = functools.cache(lambda: self._describe(request))
        reader = Reader(describe, inputs or {}, columns or {}, decimal, encoding, new_rows)

        def option(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(option, value))
            if isinstance(value, Mapping):
                return reader.values(value, parameters=True)
            return value.wait().id if isinstance(value, Fit) else value

        return reader, request | fields | {"options": {name: option(value) for name, value in arguments.items()}}

    def _fit(self, job: Any, columns: Mapping[str, Sequence[str]] | None = None) -> Fit:
        return Fit(self.transport, self.run, records.Job.model_validate(job), columns)

    def fit(self, id: str) -> Fit:
        """Reattach to a job."""
        return self._fit(self.transport.json("GET", f"/v1/jobs/{quote(id, safe='')}"))

    def batch(self, id: str) -> Batch:
        """Reattach to a batch."""
        record = records.Batch.model_validate(self.transport.json("GET", f"/v1/batches/{quote(id, safe='')}"))
        return Batch(self.transport, record, self._fit)

    def jobs(self, **filters: str | Sequence[str] | None) -> Iterator[Fit]:
        """Newest first. The filters are `status`, `model`, `batch`, `fit` and `label` ("name=value")."""
        return map(self._fit, self.transport.listed("jobs", **filters))

    def compare(self, *fits: Fit) -> "pd.DataFrame":
        """Rank fits that have been evaluated, best first."""
        import pandas as pd

        found = self.transport.json("GET", "/v1/compare", jobs=",".join(fit.id for fit in fits))
        return pd.DataFrame(found["ranking"]).set_index("fit")

"""Builds the body of a request for a job or a batch from a caller's arguments."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from stanserve.batch_rows import with_every_column
from stanserve.cmdstanpy_arguments import as_options
from stanserve.errors import invalid_request
from stanserve.fit import Fit
from stanserve.formula_tables import TableReader, is_formula
from stanserve.new_rows import NewRows
from stanserve.programs import ModelSource, model_fields, program_fields
from stanserve.serialising import as_duration
from stanserve.sources import Columns, DataSource, Reader
from stanserve.transport import Transport
from stanserve_common.jobs import Batch
from stanserve_common.models import ModelDocument

# Keyword arguments that are fields of the request. Any other is an option of the method.
_FIELDS = (
    *("method", "seed", "variables", "keep_draws", "timeout", "retention", "labels", "webhook", "dims", "coords"),
    *("family", "link", "priors", "prior_only", "drop_missing"),
)


def describe(transport: Transport, fields: Mapping[str, Any]) -> ModelDocument:
    """Return the model that a request with these fields would run."""
    if "program" in fields:
        found = transport.json("POST", "/v1/models", {"program": fields["program"], "includes": fields.get("includes")})
    elif "fit" in fields:  # The model of that name may have changed since, or been deleted.
        found = transport.json("GET", f"/v1/jobs/{fields['fit']}/model")
    else:
        found = transport.json("GET", f"/v1/models/{quote(fields['model'], safe='')}")
    return ModelDocument.model_validate(found)


@dataclass(frozen=True)
class Reading:
    """The arguments that say how to read data."""

    inputs: Mapping[str, Any] = field(default_factory=dict)
    columns: Columns = field(default_factory=dict)
    decimal: str | None = None
    encoding: str | None = None


class Request:
    """All of a request but its data, which `job` or `batch` then adds."""

    def __init__(
        self, transport: Transport, model: ModelSource | Fit | Batch, how: Reading, arguments: dict[str, Any]
    ) -> None:
        fields = {name: value for name in _FIELDS if (value := arguments.pop(name, None)) is not None}
        if "retention" in fields:
            fields["retention"] = as_duration(fields["retention"])
        if isinstance(fields.get("variables"), str):
            fields["variables"] = [fields["variables"]]
        subject: dict[str, Any]
        new_rows = None
        if isinstance(model, Fit):
            program, formula = arguments.pop("program", None), model.job.formula
            subject = {"fit": model.id} | ({} if program is None else program_fields(program))
            fitted: Callable[[], Any] = lambda: transport.json("GET", f"/v1/jobs/{model.id}/request")["data"]  # noqa: E731
            new_rows = NewRows(model.columns, fitted, fields.get("method"), fields.get("variables"))
        elif isinstance(model, Batch):
            formula, subject = model.formula, {"fit": model.id}
        else:
            formula = str(model) if is_formula(model) else None
            subject = {"formula": formula} if formula else model_fields(model)
        if formula and (how.inputs or how.columns):
            raise invalid_request("A formula names its own columns, so it takes neither `columns` nor `inputs`.")
        needs_outcome = fields.get("method") not in ("generate", "effects")
        use = (fields.get("method"), arguments) if isinstance(model, Fit | Batch) else None
        self._tables = formula and TableReader(
            formula, needs_outcome, bool(fields.get("drop_missing")), how.decimal, how.encoding, use
        )
        model_document = functools.cache(lambda: describe(transport, subject))
        self.reader = Reader(model_document, how.inputs, how.columns, how.decimal, how.encoding, new_rows)
        self._body = (
            subject
            | fields
            | {"options": {name: v if name == "at" else self._option(v) for name, v in as_options(arguments).items()}}
        )

    def _option(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._option, value))
        if isinstance(value, Mapping):
            return self.reader.values(value, parameters=True)
        return value.wait().id if isinstance(value, Fit) else value

    def _with(self, added: dict[str, Any], coords: Mapping[str, Any]) -> dict[str, Any]:
        """Return the body with its data. Coordinates from a table's columns give way to the caller's own."""
        is_wanted = "fit" not in self._body and not self._body.get("dims")
        return self._body | added | {"coords": {**(coords if is_wanted else {}), **self._body.get("coords", {})}}

    def job(self, data: DataSource) -> dict[str, Any]:
        if self._tables:
            found = {} if data is None else self._tables.fields(data)
            return self._with(found, found.get("coords", {}))
        added = {"data": self.reader.one(data)}
        return self._with(
            added | (self.reader.new_rows.request_fields if self.reader.new_rows else {}), self.reader.coords
        )

    def over_fits(self, data: DataSource, by: Sequence[str]) -> dict[str, Any]:
        """Return the request for a batch that runs on another's fits. `by` has the columns that made their parts."""
        if data is None or not self._tables:
            return self._body
        if self._body["method"] == "generate":  # A row that lacks a value gets its reason from the service.
            return self._with(with_every_column(replace(self._tables, drops_missing=True), data, by), {})
        return self._with(self._tables.fields(data, by), {})

    def preview(self, data: DataSource) -> dict[str, Any]:
        """Return the request for a formula's terms and priors."""
        if "formula" not in self._body or data is None:
            raise invalid_request("Priors are previewed for a formula and a table. A fit's `priors` has any model's.")
        return {name: value for name, value in self.job(data).items() if name != "options"}

    def batch(
        self, items: Any, by: str | Sequence[str] | None, labels: Sequence[Mapping[str, str]] | None
    ) -> dict[str, Any]:
        columns = list(map(str, by if isinstance(by, list | tuple) else [] if by is None else [by]))
        if bool(columns) == isinstance(items, list | tuple):
            raise invalid_request("Give a list of data sets, or a table and `by`.")
        if labels is not None and (columns or len(labels) != len(items)):
            raise invalid_request("`item_labels` needs one entry for each data set of a list.")
        if columns and self._tables:
            found = self._tables.fields(items, columns)
            return self._with(found | {"by": columns}, found["coords"])
        if columns:
            groups = self.reader.groups(items, columns)
            labels, sets = [dict(zip(columns, key, strict=True)) for key in groups], list(groups.values())
        else:
            sets = list(map(self._tables.fields if self._tables else self.reader.one, items))
        labelled = list(zip(sets, labels or [{}] * len(sets), strict=True))
        if self._tables:
            listed = [{key: own[key] for key in own.keys() - {"coords"}} | {"labels": names} for own, names in labelled]
            return self._with({"items": listed}, sets[0]["coords"] if sets else {})
        common = self.reader.values(self.reader.inputs)
        listed = [
            {"data": {k: v for k, v in own.items() if k not in common}, "labels": names} for own, names in labelled
        ]
        is_one_table = columns or self.reader.tables_read == len(sets)
        return self._with({"data": common, "items": listed}, self.reader.coords if is_one_table else {})

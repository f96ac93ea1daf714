"""A batch on the service."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from stanserve import datasets, suspension, waiting
from stanserve.batch_rows import beside
from stanserve.cmdstanpy_results import Names
from stanserve.errors import ConvergenceWarning, StanWarning, invalid_request, warn
from stanserve.fit import Fit, Groups, format_of
from stanserve.predicting import without_outputs
from stanserve.requests import Reading, Request
from stanserve.sources import DataSource
from stanserve.transport import Transport
from stanserve_common import jobs as records
from stanserve_common.predictions import USUAL_LEVEL
from stanserve_common.problems import listed

if TYPE_CHECKING:
    import pandas as pd

_PAGE = 1000


def table_format(path: Path) -> str:
    return format_of(path, {".csv": "csv", ".parquet": "parquet", ".json": "json"})


class Batch:
    def __init__(self, transport: Transport, record: records.Batch, make_fit: Callable[[Any], Fit]) -> None:
        self.record = record
        self._transport = transport
        self._make_fit = make_fit

    def __repr__(self) -> str:
        return f"<Batch {self.id}: {self.record.total} items, {self.record.status}>"

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def is_final(self) -> bool:
        """Whether the batch can no longer change. Any other that has ended may be retried."""
        return self.record.status == "succeeded"

    def _post(self, link: str, **query: Any) -> None:
        self.record = records.Batch.model_validate(self._transport.json("POST", self.record.links[link], **query))

    def refresh(self, wait: float = 0) -> bool:
        """Whether the batch has ended, after waiting for at most some seconds."""
        self.record = records.Batch.model_validate(self._transport.poll(self.record.links["self"], wait))
        return self.record.status in records.ENDED

    def wait(self, show_progress: bool | None = None) -> "Batch":
        """Failed items do not raise: see `fits("failed")`."""
        waiting.wait(self.refresh, self._bars, show_progress)
        return self

    def _bars(self) -> waiting.Bars:
        counts, total = self.record.counts, self.record.total
        return [("items", f"{counts['failed']} failed", total - counts["queued"] - counts["running"], total)]

    def cancel(self) -> None:
        self._post("cancel")

    def retry(self, timeout: float | None = None) -> "Batch":
        """Queue the failed and canceled items again."""
        self._post("retry", timeout=timeout)
        return self

    def delete(self) -> None:
        self._transport.json("DELETE", self.record.links["self"])

    def fits(self, status: records.Status | None = None, *, converged: bool | None = None) -> list[Fit]:
        """In the order of the items."""
        found = self._transport.listed("jobs", batch=self.id, status=status, converged=converged, limit=_PAGE)
        return list(map(self._make_fit, found))[::-1]

    def _read(self, part: str, **query: Any) -> "pd.DataFrame":
        import pandas as pd

        link = f"{self.wait().record.links['self']}/{part}"
        return pd.read_parquet(io.BytesIO(self._transport.content(link, format="parquet", **query)))

    def summary(
        self, variables: Names = (), *, quantiles: Sequence[float] = (), above: float | None = None
    ) -> "pd.DataFrame":
        """One long table, with the arguments of a fit's.

        Warns if items are missing from it, did not converge, or rest on their priors.
        """
        table = self._read("summary", variables=variables, quantiles=list(quantiles), above=above)
        if "label" in table and "name" in table:
            table["label"] = table["label"].fillna(table["name"])
        if self.record.fit and self.record.by:
            _warn_of(table["error"].dropna(), "parts have no result")
        elif missing := self.record.total - self.record.counts["succeeded"]:
            warn(f"{missing} items failed or were canceled, and have no rows.")
        if doubtful := table["item"][table["converged"].eq(False)].nunique():
            warn(f"{doubtful} items did not converge.", ConvergenceWarning)
        for message in self._notes_on_priors():
            warn(message)
        return table

    def submit(
        self,
        data: DataSource = None,
        *,
        method: Literal["generate", "effects", "evaluate"],
        decimal: str | None = None,
        encoding: str | None = None,
        **arguments: Any,
    ) -> "Batch":
        """Once these fits of a formula have ended, queue a batch that runs each on its own rows of a table.

        Unless it is given others, it has this batch's labels and retention, so that they are deleted together.
        """
        record = self.wait().record

        def post() -> Batch:
            asked = {"method": method, "labels": record.labels, "retention": record.retention} | arguments
            request = Request(self._transport, record, Reading(decimal=decimal, encoding=encoding), asked)
            made = datasets.post(
                self._transport, "/v1/batches", request.over_fits(data, record.by or self._own_labels())
            )
            return Batch(self._transport, records.Batch.model_validate(made), self._make_fit)

        return suspension.started(post)

    def _own_labels(self) -> list[str]:
        labels = next(self._transport.listed("jobs", batch=self.id, limit=1))["labels"]
        return [name for name, label in labels.items() if self.record.labels.get(name) != label]

    def _run(self, data: DataSource, show_progress: bool | None = None, **arguments: Any) -> "Batch":
        started = self.wait(show_progress).submit(data, **arguments)
        with waiting.canceled_on_interrupt(started.cancel):
            return started.wait(show_progress)

    def predict(
        self, data: DataSource, *, groups: Groups = "known", level: float = USUAL_LEVEL, **arguments: Any
    ) -> "pd.DataFrame":
        """For fits of a formula: return a table with a prediction for each row, from the fit of that row's part.

        The columns that are added are those of `Fit.predict`, `new_groups`, `converged`, and `error`, which says why a
        row has no prediction. `attrs["batch"]` is the id of the batch that made them.
        """
        if data is None:
            raise invalid_request("A batch predicts for a table. Give the one that it was fitted to, or new rows.")
        done = self._run(data, method="generate", groups=groups, level=level, **without_outputs(arguments))
        table = beside(data, done.predictions())
        table.attrs["batch"] = done.id
        return table

    def predictions(self) -> "pd.DataFrame":
        """For a batch from `submit(data, method="generate")`: the rows that were sent, with their predictions."""
        table = self._read("predictions")
        _warn_of(table["error"].dropna(), "rows have no prediction")
        for notice in self.record.warnings:
            if notice.code in ("fit_not_converged", "prior_only"):
                warn(notice.message, StanWarning if notice.code == "prior_only" else ConvergenceWarning)
        return table

    def effects(
        self,
        of: str | Sequence[str] | None = None,
        data: DataSource = None,
        *,
        quantiles: Sequence[float] = (),
        above: float | None = None,
        **arguments: Any,
    ) -> "pd.DataFrame":
        """Return each part's effects, over its own rows or its rows of `data`. The arguments are as for a fit's."""
        return self._run(data, method="effects", of=of, **arguments).summary(quantiles=quantiles, above=above)

    def evaluate(self, data: DataSource = None, **arguments: Any) -> "pd.DataFrame":
        """Return a row for each part: its cross-validation or, given `data`, its loss on its rows of that."""
        return self._run(data, method="evaluate", **arguments).summary()

    def _notes_on_priors(self) -> Iterator[str]:
        if not (self.record.formula or self.record.model):  # The service does not know a program's priors.
            return
        jobs = self._transport.listed("jobs", batch=self.id, status="succeeded", limit=_PAGE)
        notices = [(job["item"], notice) for job in jobs for notice in job["warnings"]]
        for code, what in (("prior_only", "ignore the outcome"), ("prior_sensitive", "are sensitive to a prior")):
            if found := sorted((item, notice["message"]) for item, notice in notices if notice["code"] == code):
                items, messages = zip(*found, strict=True)
                share = f"{len(items)} of {self.record.total} items"
                yield f"The results {what} in {share}: {listed(map(str, items))}. Item {items[0]}: {messages[0]}"

    def save_summary(self, path: str | os.PathLike[str], **questions: Any) -> None:
        """The format follows the name: .csv, .parquet or .json. The other arguments are as for `summary`."""
        self._save("summary", Path(path), **questions)

    def save_predictions(self, path: str | os.PathLike[str]) -> None:
        """Save what `predictions` gives, without holding it in memory."""
        self._save("predictions", Path(path))

    def _save(self, part: str, path: Path, **query: Any) -> None:
        self._transport.save(f"{self.wait().record.links['self']}/{part}", path, format=table_format(path), **query)


def _warn_of(errors: "pd.Series[str]", what: str) -> None:
    if len(errors):
        warn(f"{len(errors):,} {what}: see `error`. The first: {errors.iloc[0]}")

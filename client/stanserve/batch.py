"""A batch on the service."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanserve import waiting
from stanserve.errors import ConvergenceWarning, StanWarning
from stanserve.fit import Fit, format_of
from stanserve.transport import Transport
from stanserve_common import jobs as records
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

    def fits(self, status: records.Status | None = None) -> list[Fit]:
        """In the order of the items."""
        return list(map(self._make_fit, self._transport.listed("jobs", batch=self.id, status=status)))[::-1]

    def summary(self) -> "pd.DataFrame":
        """One long table. Warns if items are missing from it, did not converge, or rest on their priors."""
        import pandas as pd

        table = pd.read_parquet(
            io.BytesIO(self._transport.content(self.wait().record.links["summary"], format="parquet"))
        )
        if missing := self.record.total - self.record.counts["succeeded"]:
            warnings.warn(f"{missing} items failed or were canceled, and have no rows.", StanWarning, stacklevel=2)
        if doubtful := table["item"][table["converged"].eq(False)].nunique():
            warnings.warn(f"{doubtful} items did not converge.", ConvergenceWarning, stacklevel=2)
        for message in self._notes_on_priors():
            warnings.warn(message, StanWarning, stacklevel=2)
        return table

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

    def save_summary(self, path: str | os.PathLike[str]) -> None:
        """The format follows the name: .csv, .parquet or .json."""
        self._transport.save(self.wait().record.links["summary"], Path(path), format=table_format(Path(path)))

"""A batch on the service."""

import io
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from stanserve import waiting
from stanserve.errors import ConvergenceWarning, StanWarning
from stanserve.fit import Fit, format_of
from stanserve.shared import jobs as records
from stanserve.transport import Transport

if TYPE_CHECKING:
    import pandas as pd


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

    def _update(self, method: str, link: str, wait: float = 0, timeout: float | None = None) -> None:
        reply = self._transport.json(method, self.record.links[link], wait=wait, timeout=timeout)
        self.record = records.Batch.model_validate(reply)

    def refresh(self, wait: float = 0) -> bool:
        """Whether the batch has ended, after waiting for at most some seconds."""
        self._update("GET", "self", wait)
        return self.record.status in records.ENDED

    def wait(self, show_progress: bool | None = None) -> Self:
        """Failed items do not raise: see `fits("failed")`."""
        waiting.wait(self.refresh, self._bars, show_progress)
        return self

    def _bars(self) -> waiting.Bars:
        counts = self.record.counts
        return [
            (
                "items",
                f"{counts['failed']} failed",
                self.record.total - counts["queued"] - counts["running"],
                self.record.total,
            )
        ]

    def cancel(self) -> None:
        self._update("POST", "cancel")

    def retry(self, timeout: float | None = None) -> Self:
        """Queue the failed items again."""
        self._update("POST", "retry", timeout=timeout)
        return self

    def delete(self) -> None:
        self._transport.json("DELETE", self.record.links["self"])

    def fits(self, status: records.Status | None = None) -> list[Fit]:
        """In the order of the items."""
        return list(map(self._make_fit, self._transport.listed("jobs", batch=self.id, status=status)))[::-1]

    def summary(self) -> "pd.DataFrame":
        """One long table. Warns if items are missing from it, did not converge, or are of the priors alone."""
        import pandas as pd

        table = pd.read_parquet(
            io.BytesIO(self._transport.content(self.wait().record.links["summary"], format="parquet"))
        )
        if missing := self.record.total - self.record.counts["succeeded"]:
            warnings.warn(f"{missing} items failed or were canceled, and have no rows.", StanWarning, stacklevel=2)
        if doubtful := table["item"][table["converged"].eq(False)].nunique():
            warnings.warn(f"{doubtful} items did not converge.", ConvergenceWarning, stacklevel=2)
        if self.record.formula:  # Either all of its items are of the priors alone, or none is.
            for job in self._transport.json("GET", "/v1/jobs", batch=self.id, status="succeeded", limit=1)["jobs"]:
                for notice in self._make_fit(job).job.warnings:
                    if notice.code == "prior_only":
                        warnings.warn(notice.message, StanWarning, stacklevel=2)
        return table

    def save_summary(self, path: str | os.PathLike[str]) -> None:
        """The format follows the name: .csv, .parquet or .json."""
        self._transport.save(self.wait().record.links["summary"], Path(path), format=table_format(Path(path)))

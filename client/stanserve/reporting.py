"""A fit's checks against its data, and its report."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stanserve.transport import Transport
from stanserve_common.checks import Checks
from stanserve_common.summary import Summary

FileName = str | os.PathLike[str]


class Report(Summary):
    """The summary document. Called with a path, it saves the fit's HTML report there."""

    # A slot is no part of the document, so it is neither compared, copied nor pickled.
    __slots__ = ("save",)

    def __call__(self, path: FileName) -> None:
        save: Callable[[FileName], None] = object.__getattribute__(self, "save")
        save(path)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Summary) and vars(self) == vars(other)


class Reporting(ABC):
    _transport: Transport

    @abstractmethod
    def _result(self, part: str) -> str:
        """Wait for the job, and return the path of one of its results."""

    def checks(self, outcome: str | None = None) -> Checks:
        """Compare the observations with data sets simulated from the fit. Print it, or read `passed` and `checks`."""
        return Checks.model_validate(self._transport.json("GET", self._result("checks"), outcome=outcome))

    def save_report(self, path: FileName) -> None:
        """Save one HTML file, which needs no service: the model, the verdict, estimates, effects and checks."""
        self._transport.save(self._result("report"), Path(path))

    def _report(self) -> Report:
        report = Report.model_validate_json(self._transport.content(self._result("summary")))
        object.__setattr__(report, "save", self.save_report)
        return report

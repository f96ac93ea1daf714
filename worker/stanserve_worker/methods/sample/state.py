"""Where a sampling job stands. With the chains' files, this is all that its checkpoint holds."""

from typing import Any, Literal

from pydantic import BaseModel

from stanserve_common.problems import Notice
from stanserve_common.summary import Try
from stanserve_modelling.diagnostics.divergences import Region
from stanserve_modelling.diagnostics.verdict import Verdict
from stanserve_modelling.diagnostics.visits import Visits
from stanserve_worker.chains.state import Chain

Unfinished = Literal["out_of_time", "out_of_effort", "failed"]


class Remedy(BaseModel):
    changes: dict[str, Any] = {}
    reason: str | None = None


class TryState(BaseModel):
    number: int = 1
    remedy: Remedy = Remedy()
    changes: dict[str, Any] = {}  # To the job's options: those of this remedy and of all before it.
    chains: list[Chain]
    checks_passed: int = 0  # In warmup.
    warmup: int | None  # None until it has settled.
    length: int  # The iterations after warmup that the chains are heading for.
    budget: int | None = None  # The gradients that this try may spend; None for the first.
    limits: list[int] | None = None  # Each chain's count of gradients at which it stops for now.
    # What the chains' own counts lack: those of abandoned starts, less those that an earlier try has counted.
    other_gradients: int = 0
    # Whether a try before this one diverged, and where the last one did, if that is known.
    follows_divergences: bool = False
    divergent_region: Region | None = None
    older_regions: list[Region] = []  # Where those before that did.

    @property
    def gradients(self) -> int:
        return self.other_gradients + sum(chain.gradients for chain in self.chains)

    @property
    def divergent_regions(self) -> list[Region]:
        return [*self.older_regions, *filter(None, [self.divergent_region])]

    def record(self, ending: Verdict | Unfinished) -> Try:
        """Return the try's entry in the summary."""
        common: dict[str, Any] = {
            "changes": self.remedy.changes,
            "reason": self.remedy.reason,
            "gradients": self.gradients,
        }
        if isinstance(ending, str):
            divergences = sum(chain.report.divergences for chain in self.chains if chain.report)
            return Try(outcome=ending, divergences=divergences, **common)
        return Try(
            outcome="not_converged" if ending.failures else "converged",
            warnings=[failure.code for failure in ending.failures],
            divergences=ending.diagnostics.divergences,
            max_r_hat=ending.diagnostics.max_r_hat,
            min_ess=ending.symptoms.ess,
            **common,
        )


class SamplingState(BaseModel):
    current: TryState
    previous: TryState | None = None  # The last complete try, kept in case the current one cannot be completed.
    history: list[Try] = []
    visits: list[Visits] = []  # Of each try before the current one.
    notices: list[Notice] = []
    logs: list[str] = []  # Each chain's, as of the last checkpoint.

    @property
    def chains(self) -> list[Chain]:
        return self.current.chains + (self.previous.chains if self.previous else [])

    def fall_back(self, why: Unfinished) -> None:
        """Give up the current try for the one before."""
        assert self.previous is not None
        self.history.append(self.current.record(why))
        self.current, self.previous, self.visits = self.previous, None, self.visits[:-1]

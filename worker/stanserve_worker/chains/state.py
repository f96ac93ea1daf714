"""What the worker knows of one chain between segments."""

import secrets

from pydantic import BaseModel, Field

from stanserve_worker.chains.events import Advanced

# Each new start of a chain has a random stream of its own, this far from the last.
_RESTART_STRIDE = 2**16


class Chain(BaseModel):
    number: int
    restarts: int = 0
    name: str = Field(default_factory=lambda: secrets.token_hex(4), pattern=r"^\w+$")  # Of its files.
    has_checkpoint: bool = False
    size: int = 0  # How much of its file of draws goes with its checkpoint. A killed segment may have added more.
    report: Advanced | None = None
    last_rejection: str = ""
    first_failure: str = ""

    @property
    def stream(self) -> int:
        return self.number + self.restarts * _RESTART_STRIDE

    @property
    def draws_file(self) -> str:
        return f"{self.name}.draws"

    @property
    def checkpoint_file(self) -> str:
        return f"{self.name}.checkpoint"

    @property
    def iteration(self) -> int:
        return self.report.iteration if self.report else 0

    @property
    def gradients(self) -> int:
        return self.report.gradients if self.report else 0

    def record(self, report: Advanced, size: int) -> None:
        """Take in the end of a segment."""
        self.has_checkpoint, self.report, self.size = True, report, size
        self.last_rejection = report.last_rejection or self.last_rejection
        self.first_failure = self.first_failure or report.first_failure

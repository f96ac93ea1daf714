"""What a method provides, and what a worker provides to it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

from stanserve_core.documents import Document
from stanserve_core.jobs.records import Job
from stanserve_core.problems import Notice, StanserveError
from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Variable
from stanserve_core.results.summary import Summary
from stanserve_core.settings import Settings
from stanserve_core.stan.models import Model


@dataclass(frozen=True)
class Command:
    """One run of a model's executable. The worker adds the data, the seed, the chain id and the output."""

    arguments: Sequence[str]
    files: Mapping[str, Mapping[str, Any] | bytes] = field(default_factory=dict)  # Mappings become Stan JSON.
    iterations: int = 1


@dataclass(frozen=True)
class Output:
    """What a command that succeeded left behind."""

    folder: Path
    messages: Sequence[str]  # Stan's last lines, without the program's own.
    last_rejection: str | None  # Why the model last rejected a proposal after warmup.
    failed_draws: int  # Draws after warmup whose generated quantities failed.
    first_failure: str | None


class Runner(Protocol):
    """A worker that is running one job."""

    job: Job
    model: Model

    def tick(self) -> None:
        """Call often during long work. Raises if the job is canceled or out of time."""

    def execute(self, commands: Sequence[Command]) -> list[Output]:
        """Run the commands as chains 1, 2, ..., as many at once as there are free slots."""

    def collect(self, outputs: Sequence[Output], draws: int, warmup: int = 0) -> Draws:
        """Read the outputs, each of which must have exactly this many rows."""

    def keep(self, draws: Draws) -> list[Variable]:
        """Store the sampler's statistics and the variables that the job chose, and return those."""


class Options(Document):
    method: ClassVar[str]

    def resolve(self, model: Model, settings: Settings) -> Self:
        """Check the options against the model and the limits, and fill in what depends on them."""
        return self

    @abstractmethod
    def run(self, runner: Runner) -> Summary: ...


def refuse(detail: str) -> StanserveError:
    return StanserveError("invalid_request", detail)


def reported(variables: Sequence[Variable]) -> list[Variable]:
    """The variables that get a row in a summary: the model's own, then lp__."""
    own = [variable for variable in variables if variable.role != "statistic"]
    return own + [variable for variable in variables if variable.name == "lp__"]


def generation_warnings(outputs: Sequence[Output]) -> list[Notice]:
    count = sum(output.failed_draws for output in outputs)
    if count == 0:
        return []
    reason = next(output.first_failure for output in outputs if output.first_failure)
    message = f"Generated quantities failed in {count} draws, which hold NaN for them. The first: {reason}"
    return [Notice(code="generated_quantities_failed", message=message)]

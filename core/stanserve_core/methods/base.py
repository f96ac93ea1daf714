"""What a method provides, and what a worker provides to it."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

from stanserve_core.cores import Cores
from stanserve_core.documents import Document
from stanserve_core.jobs.records import Job
from stanserve_core.problems import Notice, StanserveError
from stanserve_core.results.draws import Draws
from stanserve_core.results.fits import Fit
from stanserve_core.results.layout import Variable
from stanserve_core.results.summary import Summary
from stanserve_core.settings import Settings
from stanserve_core.stan.models import Model


@dataclass(frozen=True)
class Command:
    """One run of a model's executable. The worker adds the data, the seed, the chain id and the output."""

    arguments: Sequence[str]
    # For its folder. A mapping becomes Stan JSON, and a path is moved there.
    files: Mapping[str, Mapping[str, Any] | bytes | Path] = field(default_factory=dict)
    iterations: int = 1
    rows: int | None = None  # How many rows it writes, if not one for each iteration.
    outputs: Collection[str] | None = None  # The variables that it writes, if not all of them.
    tolerated: str | None = None  # A message of Stan's after which a failure still leaves a result.
    noted: str | None = None  # A pattern for messages of Stan's that are kept, however many follow.


@dataclass(frozen=True)
class Output:
    """What a command that succeeded left behind."""

    folder: Path
    messages: Sequence[str]  # Stan's noted lines and its last ones, without the program's own.
    last_rejection: str | None  # Why the model last rejected a proposal after warmup.
    failed_draws: int  # Draws after warmup whose generated quantities failed.
    first_failure: str | None
    variables: Collection[str] | None  # As in the command's `outputs`.


@dataclass(frozen=True)
class Context:
    """What a request's options are checked against."""

    model: Model
    settings: Settings
    variables: list[str] | None
    has_data: bool | None  # Whether the request itself gives any input; None if only some of a batch's items do.
    fit: Fit | None
    open_fit: Callable[[str], Fit]  # Any finished job of the same key.


class Runner(Protocol):
    """A worker that is running one job."""

    job: Job
    model: Model
    cores: Cores
    folder: Path  # For files that last as long as the attempt.

    def open_fit(self) -> Fit:
        """The fit that the job names."""

    def attach(self, name: str, content: bytes) -> None:
        """Store a file beside the draws."""

    def execute(self, commands: Sequence[Command]) -> list[Output]:
        """Run the commands as chains 1, 2, ..., as many at once as there are free slots."""

    def declared(self, output: Output, /) -> list[Variable]:
        """All the program's outputs, with the sizes that they had in a run."""

    def collect(self, outputs: Sequence[Output], draws: int, warmup: int = 0) -> Draws:
        """Read the outputs, each of which must have exactly this many rows."""

    def keep(self, draws: Draws) -> list[Variable]:
        """Store the sampler's statistics and the variables that the job chose, and return those."""


class Options(Document):
    method: ClassVar[str]
    uses_fit: ClassVar[bool] = False
    has_draws: ClassVar[bool] = True

    def variables(self, context: Context) -> list[str] | None:
        """The outputs that the job computes and keeps; None for all but those on demand."""
        return context.variables

    def resolve(self, context: Context) -> Self:
        """Check the options against the model and the limits, and fill in what depends on them."""
        return self

    def least_output(self) -> tuple[int, int, str]:
        """Return the draws that the options ask for, the fewest columns that they have, and how to ask for less."""
        return 0, 0, ""

    @abstractmethod
    def run(self, runner: Runner) -> Summary: ...


def refuse(detail: str) -> StanserveError:
    return StanserveError("invalid_request", detail)


def require_fit(context: Context) -> Fit:
    """The request's fit, checked to hold all that a replay needs."""
    assert context.fit is not None
    if context.fit.job.fit:
        raise refuse(f"Job {context.fit.job.id} is not a fit. Name its own fit, {context.fit.job.fit}.")
    context.fit.parameters(context.model)
    return context.fit


def require_parameters(context: Context, method: str) -> None:
    if not context.model.signature.parameters:
        raise refuse(f"Method {method} needs a program with parameters.")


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

"""The questions that every source of a job answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from stanserve_common.jobs import Job
from stanserve_common.problems import Notice
from stanserve_core.jobs.inputs import Extension, Task
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.options.base import Options
from stanserve_core.programs.library import Entry, Library
from stanserve_core.requests import JobRequest
from stanserve_core.results.fits import Fit
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Layout
from stanserve_modelling.programs.compiler import Stanc
from stanserve_modelling.programs.data import Completed, Data
from stanserve_modelling.programs.models import Model
from stanserve_modelling.programs.prediction.observations import Observations, observations
from stanserve_modelling.regression.folds import Scheme

# An item's labels, and the work of checking its own data. That is put off so that a batch can name every fault.
Pending = tuple[dict[str, str], Callable[[], Completed]]


class Computer(Protocol):
    def __call__(self, draws: Draws, names: Collection[str], scratch: Path, *, warmup: bool) -> Draws:
        """Return the named outputs for each of a fit's draws."""


@dataclass(frozen=True)
class Holdings:
    """What an account's request can refer to."""

    stanc: Stanc
    store: ArtifactStore
    library: Library
    jobs: OwnedJobs
    most_items: int

    def fit(self, id: str) -> Fit:
        return Fit(self.store, self.jobs.job(id))


@dataclass(frozen=True)
class Inputs:
    """What is stored of a request once it has been checked."""

    common: Data  # What all its jobs share.
    jobs: Sequence[Pending]
    warnings: list[Notice] = field(default_factory=list)
    needs_preparing: bool = False  # Whether a worker must have the source prepare each job.
    rewritten: Model | None = None  # What runs in place of the model, or of the fit's.
    # Only for a batch:
    by: list[str] | None = None  # The columns that make its parts, if the request does not say.
    particulars: Sequence[dict[str, Any]] = ()  # What each item's spec has of its own, if more than labels.
    files: dict[str, bytes] = field(default_factory=dict)  # To be stored beside its input.
    batch_warnings: list[Notice] = field(default_factory=list)  # Those that are not every item's.


@dataclass(frozen=True)
class Basis:
    """What a request builds on."""

    request: JobRequest
    options: Options
    source: "Source"
    entry: Entry
    inputs: Callable[[list[str] | None], Inputs]  # For the outputs that the job keeps.
    earlier: Fit | None = None  # The fit that it uses or extends.
    extension: Extension | None = None


@dataclass(frozen=True)
class Preparation:
    """A job in a worker's slot, with its input as the API stored it."""

    job: Job
    task: Task
    data: Data
    fitted: Callable[[], Data]  # Loads the data of the fit that the task names.
    tick: Callable[[], None]  # Call it often. It raises if the job is to stop.
    require_size: Callable[[int, int], None]  # Raises unless the slot has memory for a design's rows and cells.


class Source(ABC):
    """A kind of model. The API's methods take one pass over the request, and anything longer belongs in `prepare`."""

    # What `generate` gives by default, if not all generated quantities.
    predictions: ClassVar[list[str] | None] = None
    # Whether a job on a fit's draws runs the program. If not, `computer` gives all that it needs.
    replays_program: ClassVar[bool] = True

    # In the API: is this request well formed?

    @abstractmethod
    def find_model(self, request: JobRequest, holdings: Holdings) -> Entry:
        """Return the model that the request names or carries."""

    @abstractmethod
    def check_fit(self, request: JobRequest, model: Model, holdings: Holdings) -> Inputs:
        """Check a request for a new fit."""

    @abstractmethod
    def check_new_rows(self, request: JobRequest, options: Options, fit: Fit, holdings: Holdings) -> Basis:
        """Check a request that runs on the draws of a fit of this kind."""

    @abstractmethod
    def check_extension(self, request: JobRequest, model: Model, fit: Fit, fitted: Data) -> Inputs:
        """Raise unless all that a request says of its model and its data is as in the fit."""

    def refits(self, fit: Fit, scheme: Scheme) -> Inputs | None:
        """Return the jobs that fit the model again without each fold, if it can tell its rows apart."""
        return None

    # In a worker: what does it come to?

    def prepare(self, preparation: Preparation) -> Completed:
        """Return the lines that a job's input still lacks."""
        return Completed({}, {}, [])

    def computer(self, job: Job, data: Data) -> Computer | None:
        """Return what works out the outputs that do not come from the program."""
        return None

    # Afterwards: what was it?

    @abstractmethod
    def request_fields(self, job: Job, task: Task, data: Data, library: Library) -> dict[str, Any]:
        """Return the fields that name the model and the data in a request that repeats the job."""

    @abstractmethod
    def may_have_checks(self, layout: Layout) -> bool:
        """Say whether `checks` may find any, without reading the data."""

    @abstractmethod
    def checks(self, job: Job, model: Model, data: Data, layout: Layout, most_simulated: float) -> list[Check]:
        """Pair the job's observations with replicates of them."""

    def observations(self, job: Job, task: Task, data: Data, stanc: Stanc) -> Observations:
        """Return what an evaluation was of."""
        return observations(stanc, task.model, data, task.options["log_lik"])

"""The records of jobs and batches, as users see them and as they are stored."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from stanserve_core.problems import Notice, Problem

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
STATUSES: tuple[Status, ...] = get_args(Status)
ENDED = ("succeeded", "failed", "canceled")
Phase = Literal["preparing", "building", "sampling", "summarising"]
# A job that only builds a submitted model. Users see it as that model's status.
BUILD = "build"


class Spec(BaseModel):
    """A request with everything resolved, without its data. It never changes."""

    model: str | None = Field(description="The model's name; null for a submitted program.")
    model_id: str
    method: str
    seed: int
    options: dict[str, Any] = Field(description="With defaults filled in. Those over 4 KiB are in `request`.")
    priors: dict[str, str] = Field({}, description="For a fit of a shipped model: the prior on each parameter.")
    variables: list[str] | None = Field(None, description="The outputs kept; null for all.")
    keep_draws: bool = True
    timeout: float = Field(description="Seconds that an attempt may take, not counting a build.")
    labels: dict[str, str] = {}
    fit: str | None = Field(None, description="The job whose draws this one uses.")
    batch: str | None = None
    item: int | None = Field(None, description="Its place in its batch, from 0.")
    warnings: list[Notice] = []


class ChainProgress(BaseModel):
    chain: int
    phase: Literal["waiting", "warmup", "sampling", "done"] = "waiting"
    iteration: int = 0
    iterations: int


class Progress(BaseModel):
    fraction: float = Field(0, description="The share of all iterations that is done.")
    chains: list[ChainProgress] = []


class Outcome(BaseModel):
    """What a worker reports when an attempt ends."""

    error: Problem | None = None
    warnings: list[Notice] = []
    converged: bool | None = None


class _Headline(BaseModel):
    """A base of its own, so that these fields come first in a job's document."""

    id: str
    status: Status


class Job(Spec, _Headline):
    phase: Phase | None = Field(description="What a running job is doing.")
    progress: Progress
    attempt: int = Field(description="0 until it starts. It rises when lost work is run again.")
    stan_version: str
    converged: bool | None = Field(description="The summary's verdict, once there is one.")
    error: Problem | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    links: dict[str, str]


@dataclass(frozen=True, slots=True)
class Record:
    """A job with what only the service needs to know."""

    job: Job
    owner: str
    home: str  # The prefix in the artifact store that holds its input, or its batch's.
    span: tuple[int, int] | None  # Where an item's own data lies in its batch's file of items.
    token: str | None  # Names the latest attempt.

    @property
    def results(self) -> str:
        """Each attempt writes under a prefix of its own, so a stale one can overwrite nothing."""
        return f"{self.home}/{self.token}"


class Batch(BaseModel):
    id: str
    status: Status = Field(description="Ends when the last item does: `failed` if any item failed.")
    total: int
    counts: dict[Status, int]
    model: str | None
    model_id: str
    method: str
    seed: int
    options: dict[str, Any]
    labels: dict[str, str]
    warnings: list[Notice]
    created_at: datetime
    ended_at: datetime | None
    links: dict[str, str]


class Registration(BaseModel):
    """A key's claim on a submitted model."""

    home: str
    status: Literal["building", "ready", "failed"]
    error: Problem | None
    builder: str  # The job that is building it, or last tried to.


class WorkerInfo(BaseModel):
    id: str
    host: str
    slots: int
    slots_in_use: int = Field(description="Chains, compilers and summarising threads that it is running.")
    stan_version: str
    confined: bool = Field(description="Whether its kernel confines the programs that it runs.")
    chain_memory: int | None = Field(None, description="Its limit on a chain's memory, in bytes.")
    max_output: int | None = Field(None, description="Its limit on what a job writes, in bytes.")
    started_at: datetime

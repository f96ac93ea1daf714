"""What the service records about jobs, models and workers, beyond what users see."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from stanserve_common.jobs import Job
from stanserve_common.problems import Notice, Problem

# A job that only builds a submitted model. Users see it as that model's status.
BUILD = "build"


class Outcome(BaseModel):
    """What a worker reports when an attempt ends."""

    error: Problem | None = None
    warnings: list[Notice] = []
    priors: dict[str, str] = {}  # If they were worked out when the job was prepared.
    converged: bool | None = None
    options: dict[str, Any] = {}  # Those that were decided while the job ran.


@dataclass(frozen=True, slots=True)
class Record:
    """A job with what only the service needs to know."""

    job: Job
    owner: str
    home: str  # The prefix in the artifact store that holds its input, or its batch's.
    span: tuple[int, int] | None  # Where an item's own data lies in its batch's file of items.
    token: str | None  # Names the latest attempt.
    checkpoint: str | None = None  # The name of the manifest of its latest checkpoint.
    spent: float = 0  # The seconds of its timeout that went into that checkpoint.
    asked_at: float = 0  # When it was submitted, or last retried, in seconds since 1970.
    # For a job that has just been claimed: what its account's limits allow it, if there are any.
    slots: int | None = None
    storage_left: int | None = None

    @property
    def checkpoints(self) -> str:
        """The prefix that holds its checkpoint, which lua/3_states.lua also knows."""
        return f"{self.home}/checkpoint-{self.job.id}"

    @property
    def results(self) -> str:
        """Each attempt writes under a prefix of its own, so a stale one can overwrite nothing."""
        return f"{self.home}/{self.token}"


class Registration(BaseModel):
    """An account's claim on a submitted model."""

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
    problem: str | None = Field(None, description="Why it can take no jobs, if it cannot.")
    started_at: datetime

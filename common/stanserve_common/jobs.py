"""Jobs and batches, as users see them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, SerializationInfo

from stanserve_common.problems import Notice, Problem, absent_when_none

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
STATUSES: tuple[Status, ...] = get_args(Status)
ENDED = ("succeeded", "failed", "canceled")
Phase = Literal["preparing", "building", "sampling", "summarising"]


def _with_prefix(links: dict[str, str], info: SerializationInfo) -> dict[str, str]:
    prefix = (info.context or {}).get("root_path")
    return {name: prefix + path for name, path in links.items()} if prefix else links


Links = Annotated[dict[str, str], PlainSerializer(_with_prefix)]


class Spec(BaseModel):
    """A request with everything resolved, without its data. It never changes."""

    model: str | None = Field(description="The model's name; null for a submitted program.")
    model_id: str
    formula: str | None = absent_when_none("For a regression, and for jobs that use its draws.")
    family: str | None = absent_when_none("The formula's.")
    link: str | None = absent_when_none("The formula's, if the request named one.")
    method: str
    seed: int
    options: dict[str, Any] = Field(description="With defaults filled in. Those over 4 KiB are in `request`.")
    priors: dict[str, str] = Field({}, description="For a shipped model or a formula: the prior on each parameter.")
    variables: list[str] | None = Field(None, description="The outputs kept; null for all.")
    keep_draws: bool = True
    timeout: float = Field(description="Seconds that it may run, not counting the queue or a build.")
    retention: float | None = absent_when_none("Seconds that it is kept once ended, if the request said so.")
    labels: dict[str, str] = {}
    fit: str | None = Field(None, description="The job whose draws this one uses.")
    refits: str | None = absent_when_none("For K-fold cross-validation: the batch that it waits for.")
    by: list[str] | None = absent_when_none("In a batch of parts: the columns whose values make them.")
    batch: str | None = None
    item: int | None = Field(None, description="Its place in its batch, from 0.")
    warnings: list[Notice] = []


class ChainProgress(BaseModel):
    chain: int
    phase: Literal["waiting", "warmup", "sampling", "done"] = Field(
        "waiting", description="`waiting` until it first has a slot. Chains that outnumber the slots take turns."
    )
    iteration: int = 0
    iterations: int


class Progress(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    fraction: float = Field(0, description="The share of this try's planned iterations that is done.")
    chains: list[ChainProgress] = []
    try_number: int = Field(1, alias="try", description="It rises when a fit that failed its verdict is tried again.")
    reason: str | None = Field(None, description="Why this try was made, if it is not the first.")

    @classmethod
    def of(cls, chains: list[ChainProgress], try_number: int = 1, reason: str | None = None) -> Self:
        fraction = sum(chain.iteration for chain in chains) / sum(chain.iterations for chain in chains)
        return cls(fraction=fraction, chains=chains, try_number=try_number, reason=reason)


class Delivery(BaseModel):
    """How the call to a webhook stands."""

    url: str
    status: Literal["waiting", "pending", "delivered", "failed"] = Field(description="`waiting` until the work ends.")
    attempts: int = 0
    error: str | None = Field(None, description="Why the last attempt failed.")


class _Headline(BaseModel):
    """A base of its own, so that these fields come first in a job's document."""

    id: str
    status: Status


class Job(Spec, _Headline):
    account: str = Field(description="The account that submitted it, or a digest of a key that has none.")
    webhook: Delivery | None = None
    paused: bool = Field(False, description="Whether it is queued again to make room, and will go on from where it is.")
    phase: Phase | None = Field(description="What a running job is doing.")
    progress: Progress
    attempt: int = Field(description="0 until it starts. It rises when lost work is run again.")
    stan_version: str
    converged: bool | None = Field(description="The summary's verdict, once there is one.")
    error: Problem | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    links: Links


class Batch(BaseModel):
    id: str
    status: Status = Field(description="Ends when the last item does: `failed` if any item failed.")
    account: str
    webhook: Delivery | None = None
    total: int
    counts: dict[Status, int]
    not_converged: int | None = Field(None, description="How many that succeeded failed their verdict, if counted.")
    model: str | None
    model_id: str
    formula: str | None = absent_when_none("For a regression.")
    by: list[str] | None = absent_when_none("The columns whose values make its parts.")
    fit: str | None = absent_when_none("The job, or the batch of fits, whose draws it uses.")
    method: str
    seed: int
    options: dict[str, Any]
    retention: float | None = absent_when_none("Seconds that it is kept once ended, if the request said so.")
    labels: dict[str, str]
    warnings: list[Notice]
    created_at: datetime
    ended_at: datetime | None
    links: Links

    def has_labels(self, wanted: Iterable[str]) -> bool:
        """Say whether it has all of these, each given as name=value."""
        return {f"{name}={value}" for name, value in self.labels.items()}.issuperset(wanted)


class Deletion(BaseModel):
    """What was deleted by label or age, or in a dry run what would be."""

    dry_run: bool
    counts: dict[str, int] = Field(
        description="By kind: `job`, `batch` and `dataset`. A batch's items are not counted."
    )
    ids: list[str] = Field(description="The first 1,000.")
    kept: int = Field(description="How many matched but have not ended, owe a webhook, or serve another job.")

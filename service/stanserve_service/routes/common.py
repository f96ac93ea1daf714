"""Parameters that several routes share."""

import re
import unicodedata
from typing import Annotated, Any

from fastapi import Header
from pydantic import BaseModel, ConfigDict, Field

from stanserve_common.jobs import Batch, Job, Status
from stanserve_core.documents import Document

IdempotencyKey = Annotated[
    str | None,
    Header(max_length=255, description="Repeating a request with the same key returns what the first created."),
]
Responses = dict[int | str, dict[str, Any]]
NEXT = "Pass as `cursor` for the next page; null on the last."


class Parameters(Document):
    """A query string, where everything arrives as text."""

    model_config = ConfigDict(strict=False)


class Page(Parameters):
    limit: int = Field(100, ge=1, le=1000)
    cursor: int | None = Field(None, ge=0, le=2**53, description="The `next` of the page before.")


class JobList(BaseModel):
    jobs: list[Job]
    next: str | None = Field(description=NEXT)


class ByLabel(Parameters):
    label: list[Annotated[str, Field(pattern=r"^[^=:]+[=:]")]] = Field(
        [], max_length=32, description="`name=value`. Repeat it to require several."
    )

    @property
    def labels(self) -> list[str]:
        return [re.sub("[=:]", "=", label, count=1) for label in self.label]


class Search(Page):
    """The filters that jobs, batches and a batch's items share. With any but `status`, a page may be short."""

    status: Status | None = None
    converged: bool | None = Field(None, description="Work with this verdict. A batch has false if any item has.")
    search: str = Field(
        "", max_length=256, description="Words that must each be part of a label, formula, family, model or status."
    )

    def finds(self, work: Job | Batch) -> bool:
        return self.status in (None, work.status) and self.converged in (None, _verdict(work)) and self._has_words(work)

    def _has_words(self, work: Job | Batch) -> bool:
        if not self.search:
            return True
        texts = [*map("=".join, work.labels.items()), work.formula, work.model, work.status]
        text = _folded(" ".join(filter(None, [*texts, getattr(work, "family", None)])))
        return all(word in text or word in (work.id, work.model_id) for word in _folded(self.search).split())


def _verdict(work: Job | Batch) -> bool | None:
    if isinstance(work, Job):
        return work.converged
    return None if work.not_converged is None or not work.counts["succeeded"] else not work.not_converged


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class WorkPage(ByLabel, Search):
    account: str | None = Field(None, description="For an admin, whose lists otherwise hold every account's work.")
    model: str | None = Field(None, description="A name or an id.")
    fit: str | None = Field(None, description="Work that uses the draws of this job or batch.")
    derived: bool = Field(True, description="False leaves out the work that uses another's draws.")

    def finds(self, work: Job | Batch) -> bool:
        return (self.derived or not work.fit) and super().finds(work)


class RetryQuery(Parameters):
    timeout: float | None = Field(None, gt=0, description="A new limit, in seconds.")


def formats(*media_types: str) -> Responses:
    """Documents a reply's formats besides JSON."""
    return {200: {"content": {media_type: {"schema": {"type": "string"}} for media_type in media_types}}}

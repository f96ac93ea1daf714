"""Parameters that several routes share."""

import re
from typing import Annotated, Any

from fastapi import Header
from pydantic import ConfigDict, Field

from stanserve_common.jobs import Status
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


class ByLabel(Parameters):
    label: list[Annotated[str, Field(pattern=r"^[^=:]+[=:]")]] = Field(
        [], max_length=32, description="`name=value`. Repeat it to require several."
    )

    @property
    def labels(self) -> list[str]:
        return [re.sub("[=:]", "=", label, count=1) for label in self.label]


class WorkPage(ByLabel, Page):
    account: str | None = Field(None, description="For an admin, whose lists otherwise hold every account's work.")
    status: Status | None = None
    model: str | None = Field(None, description="A name or an id.")


class RetryQuery(Parameters):
    timeout: float | None = Field(None, gt=0, description="A new limit, in seconds.")


def formats(*media_types: str) -> Responses:
    """Documents a reply's formats besides JSON."""
    return {200: {"content": {media_type: {"schema": {"type": "string"}} for media_type in media_types}}}

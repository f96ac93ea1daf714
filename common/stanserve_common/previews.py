"""What users can see before anything is fitted: families, a table's columns, and a formula's terms."""

from typing import Literal

from pydantic import BaseModel, Field

ColumnKind = Literal["number", "count", "binary", "labels", "date", "empty", "unreadable"]


class FamilyDocument(BaseModel):
    name: str
    suits: str = Field(description="The outcomes that it is for.")
    outcome: str = Field(description="What each value of the outcome must be.")
    categories: Literal["ordered", "unordered"] | None = Field(description="If the outcome is one of several.")
    links: list[str] = Field(description="The first is the default.")
    parameters: list[str] = Field(description="Those beside the mean. Each may have a formula of its own.")
    additions: list[str] = Field(description="What may follow the outcome, after a bar.")


class ColumnPreview(BaseModel):
    name: str
    kind: ColumnKind
    missing: int = 0
    distinct: int = 0
    families: list[str] = Field([], description="Those that can take it as their outcome, the most specific first.")
    problem: str | None = Field(None, description="Why it is unreadable.")


class TermPreview(BaseModel):
    label: str
    also: list[str] = Field(description="Its term and class, which also set its prior. The most specific is first.")
    prior: str
    is_default: bool

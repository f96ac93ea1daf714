"""A table that is sent once and used by many jobs, as users see it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from stanserve_common.jobs import Links
from stanserve_common.previews import ColumnKind
from stanserve_common.problems import absent_when_none

Format = Literal["csv", "parquet", "excel"]
MEDIA_TYPES: dict[Format, str] = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "excel": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def format_of(start: bytes) -> Format:
    """Tell a file's format by its first bytes. Those of Parquet are followed by a page's header, which is no text."""
    return "parquet" if start.startswith(b"PAR1\x15") else "excel" if start.startswith(b"PK\x03\x04") else "csv"


class DatasetColumn(BaseModel):
    name: str
    kind: ColumnKind = Field(description="In a table of over 100,000 cells, judged by rows spread evenly through it.")
    problem: str | None = absent_when_none("Why it is unreadable.")


class DatasetSpec(BaseModel):
    """What is settled when the file is sent."""

    format: Format
    size: int = Field(description="The file's bytes, which count against the account's storage.")
    rows: int
    columns: list[DatasetColumn]
    notes: list[str] = Field(description="What was skipped.")
    decimal: Literal[".", ","] | None = absent_when_none("If the request said so.")
    encoding: str | None = absent_when_none("If the request said so.")
    retention: float | None = absent_when_none("Seconds that it is kept once sent, if the request said so.")
    labels: dict[str, str]


class Dataset(DatasetSpec):
    id: str
    account: str
    created_at: datetime
    links: Links

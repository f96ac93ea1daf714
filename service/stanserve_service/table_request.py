"""The document that asks for a table to be read. The route and the OpenAPI document both use it."""

from typing import Annotated, Literal

from pydantic import Field

from stanserve_core.documents import Document


class TableRequest(Document):
    model: str = Field(description="A model's name or id.")
    csv: str = Field(description="The file's text.")
    columns: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(
        {}, description="For an input, the columns that fill it, if not the one of its own name."
    )
    decimal: Literal[".", ","] | None = Field(None, description="Needed only where the numbers are ambiguous.")

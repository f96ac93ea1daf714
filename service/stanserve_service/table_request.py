"""The document that asks for a table to be read. The route and the OpenAPI document both use it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stanserve_core.documents import Document


class TableRequest(Document):
    model: str = Field(description="A model's name or id.")
    csv: str | None = Field(None, description="The file's text.")
    file: str | None = Field(None, description="In place of `csv`: the bytes of a text or .xlsx file, in base64.")
    encoding: str | None = Field(None, description="A text `file`'s encoding, such as cp1250; detected by default.")
    columns: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(
        {}, description="For an input, the columns that fill it, if not the one of its own name."
    )
    decimal: Literal[".", ","] | None = Field(None, description="Needed only where the numbers are ambiguous.")

    @model_validator(mode="after")
    def _one_table(self) -> Self:
        if (self.csv is None) == (self.file is None):
            raise ValueError("give either `csv` (text) or `file` (base64)")
        if self.encoding is not None and self.file is None:
            raise ValueError("`encoding` goes with a `file`")
        return self

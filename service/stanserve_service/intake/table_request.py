"""The document that asks for a table to be read. The route and the OpenAPI document both use it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stanserve_core.documents import Document


class TableRequest(Document):
    """With neither a model nor a formula, it asks only for the table's first rows."""

    model: str | None = Field(None, description="A model's name or id, whose inputs the table is to fill.")
    formula: str | None = Field(None, description="In place of `model`: a formula whose columns are to be read.")
    drop_missing: bool = Field(False, description="For a formula: give a missing cell as null, and do not refuse it.")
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
        if (self.columns and self.model is None) or None not in (self.model, self.formula):
            raise ValueError("give a `model`, with any `columns`, or else a `formula`")
        if self.encoding is not None and self.file is None:
            raise ValueError("`encoding` goes with a `file`")
        return self

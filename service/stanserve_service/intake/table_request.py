"""The document that asks for a table to be read. The route and the OpenAPI document both use it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from stanserve_common.problems import clip, suggestion
from stanserve_core.documents import Document
from stanserve_core.requests import Coordinate, DatasetId
from stanserve_modelling.regression.families import FAMILIES


class TableRequest(Document):
    """With neither a model nor a formula, it asks for the table's first rows and the kinds of its columns."""

    model: str | None = Field(None, description="A model's name or id, whose inputs the table is to fill.")
    formula: str | None = Field(None, description="In place of `model`: a formula whose columns are to be read.")
    family: str | None = Field(
        None,
        json_schema_extra={"enum": [*FAMILIES, None]},
        description="Asks for the formula's terms and priors. So do `link`, `priors`, `coords` and `table`.",
    )
    link: str | None = Field(None, max_length=64, description="As for a job.")
    priors: dict[str, str] = Field({}, description="As for a job.")
    coords: dict[str, Annotated[list[Coordinate], Field(min_length=1)]] = Field({}, description="As for a job.")
    drop_missing: bool = Field(False, description="For a formula: give a missing cell as null, and do not refuse it.")
    csv: str | None = Field(None, description="The file's text.")
    file: str | None = Field(None, description="In place of `csv`: the bytes of a text or .xlsx file, in base64.")
    table: dict[str, list[Any]] | None = Field(None, description="For a formula, in place of `csv`: its columns.")
    dataset: DatasetId = None
    encoding: str | None = Field(None, description="A text `file`'s encoding, such as cp1250; detected by default.")
    columns: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(
        {}, description="For an input, the columns that fill it, if not the one of its own name."
    )
    decimal: Literal[".", ","] | None = Field(None, description="Needed only where the numbers are ambiguous.")

    @property
    def wants_priors(self) -> bool:
        return bool(self.priors or self.coords) or (self.family, self.link, self.table) != (None, None, None)

    @model_validator(mode="after")
    def _one_table(self) -> Self:
        if [self.csv, self.file, self.table, self.dataset].count(None) != 3:
            raise ValueError(
                "give either `csv` (text), `file` (base64), `dataset` or, for a formula, `table` (its columns)"
            )
        if self.wants_priors and self.formula is None:
            raise ValueError("`family`, `link`, `priors`, `coords` and `table` go with a `formula`")
        if self.family is not None and self.family not in FAMILIES:
            raise ValueError(f"there is no family {clip(self.family)!r}. {suggestion(self.family, FAMILIES)}")
        if self.decimal is not None and self.table is not None:
            raise ValueError("`decimal` goes with `csv` or `file`")
        if (self.columns and self.model is None) or None not in (self.model, self.formula):
            raise ValueError("give a `model`, with any `columns`, or else a `formula`")
        if self.encoding is not None and self.file is None:
            raise ValueError("`encoding` goes with a `file`")
        return self

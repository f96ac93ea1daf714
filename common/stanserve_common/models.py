"""A model, as users see it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from stanserve_common.problems import Notice, Problem

Base = Literal["int", "real", "complex"]


class Type(BaseModel):
    """A declared type without its sizes and bounds, which may depend on the data."""

    type: "Base | list[Type]" = Field(description="The type of one element; a list for a tuple.")
    dimensions: int = Field(description="0 for a scalar, 1 for a vector, 2 for a matrix, plus any array's.")


class ModelDocument(BaseModel):
    id: str = Field(description="A digest of the program and its includes, and of any name and defaults.")
    name: str | None = Field(description="Null for a submitted program.")
    status: Literal["building", "ready", "failed"]
    error: Problem | None
    description: str | None
    program: str
    includes: dict[str, str]
    upgraded_program: str | None = Field(description="What runs, if `program` is in Stan's old syntax.")
    inputs: dict[str, Type]
    defaults: dict[str, Any] = Field(description="For the inputs that have a fixed value if they are left out.")
    derived: list[str] = Field([], description="The inputs that are worked out from the data if they are left out.")
    parameters: dict[str, Type] = Field(description="The outputs that `inits` can name.")
    outputs: dict[str, Type]
    outputs_on_demand: dict[str, Type] = Field(description="Computed only when `variables` names them.")
    dims: dict[str, list[str]] = Field({}, description="Outputs whose axes run over the columns of these inputs.")
    predicts: dict[str, str] = Field({}, description="By outcome: the output that simulates it without reading it.")
    example: dict[str, Any] | None = Field(description="Data to try the model with.")
    warnings: list[Notice]

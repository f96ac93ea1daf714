"""The options of method `effects`."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from stanserve_common.problems import clip, invalid_request
from stanserve_core.options.base import Context, Options

EFFECT = "effect"  # The one output.

_Name = Annotated[str, Field(min_length=1, max_length=256)]
_Names = Annotated[list[_Name], Field(max_length=500), BeforeValidator(lambda n: [n] if isinstance(n, str) else n)]
_Values = Annotated[list[bool | float | _Name], Field(min_length=1, max_length=1000)]


class EffectsOptions(Options):
    """For method `effects`, on a fit of a formula."""

    method = "effects"
    uses_fit = True

    of: _Names | None = Field(None, description="The columns to change; by default, all the predictors.")
    kind: Literal["difference", "ratio", "mean"] = "difference"
    by: _Names = Field([], description="The columns to split the rows by.")
    weights: _Name | None = Field(None, description="A column that says how much each row counts.")
    groups: Literal["known", "none"] = Field("known", description="`none` leaves out the terms with a bar.")
    at: dict[_Name, _Values] = Field({}, description="The values to set a column to, in place of its levels or slope.")

    def resolve(self, context: Context) -> Self:
        assert context.fit is not None
        if context.fit.job.fit:
            raise invalid_request(f"Job {context.fit.job.id} is not a fit. Name its own fit, {context.fit.job.fit}.")
        if not context.fit.job.formula:
            raise invalid_request("Method effects is for a fit of a formula. For any other, the summary has `derive`.")
        if context.variables is not None:
            raise invalid_request("Method effects takes no `variables`. Name its columns in options.of.")
        if self.of is not None and (idle := sorted(self.at.keys() - {*self.of})):
            raise invalid_request(f"options.at has {clip(idle[0])}, which is not in options.of.")
        return self

    def variables(self, context: Context) -> list[str]:
        return [EFFECT]

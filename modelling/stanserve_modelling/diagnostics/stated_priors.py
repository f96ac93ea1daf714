"""The priors that a user set for a formula or a shipped model, in a form that can be evaluated on its draws."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from stanserve_modelling.programs.models import Model

# The line of a job's input that holds them. No Stan variable can have this name.
STATED_PRIORS = ".stated_priors"

# The arguments are Stan's, but `dirichlet` has one for all its elements. `lkj` is on canonical partial correlations.
Distribution = Literal[
    "normal",
    "student_t",
    "cauchy",
    "double_exponential",
    "exponential",
    "gamma",
    "inv_gamma",
    "inv_gamma_of_square",
    "lognormal",
    "beta",
    "dirichlet",
    "lkj",
]


class StatedPrior(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")  # It is left to some programs to reject such arguments.

    output: str
    distribution: Distribution
    arguments: tuple[float, ...]
    # The output's columns that have it, as a slice.
    start: int = 0
    stop: int | None = None


class StatedPriors(BaseModel):
    priors: list[StatedPrior] = []

    @classmethod
    def of(cls, data: Mapping[str, bytes]) -> Self:
        return cls.model_validate_json(data[STATED_PRIORS]) if STATED_PRIORS in data else cls()

    def line(self) -> dict[str, bytes]:
        return {STATED_PRIORS: self.model_dump_json(exclude_defaults=True).encode()} if self.priors else {}

    def outputs(self, model: Model) -> set[str]:
        """Return the outputs whose draws it takes to tell what these priors do."""
        signature = model.signature
        return {*signature.parameters, *signature.transformed_parameters, *(prior.output for prior in self.priors)}

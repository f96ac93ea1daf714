"""The document that says whether a model suits its data."""

from typing import Literal

from pydantic import BaseModel, Field

from stanserve_common.problems import absent_when_none

OutcomeKind = Literal["binary", "count", "categories", "continuous", "censored"]


class Estimate(BaseModel):
    mean: float
    lower: float = Field(description="Of the 95% interval.")
    upper: float


class Finding(BaseModel):
    name: str = Field(description="What was compared, such as `zeros` or `spread`.")
    passed: bool
    p_value: float = Field(description="The share of the model's own data sets that are as extreme, on that side.")
    message: str
    columns: list[str] | None = absent_when_none("Those that the residuals follow.")


class Checks(BaseModel):
    """The observations against data sets simulated from the fit. This has no bearing on `converged`."""

    outcome: str
    kind: OutcomeKind
    passed: bool = Field(description="Whether no check found a misfit.")
    checks: list[Finding]
    r_squared: Estimate | None = absent_when_none("Bayesian R-squared, over the rows that were checked.")
    observations: int
    observations_checked: int = Field(description="Fewer than `observations` if they were sampled.")
    draws: int
    notes: list[str] = []

    def __str__(self) -> str:
        lines = [f"{'ok  ' if each.passed else 'MISS'}  {each.name}: {each.message}" for each in self.checks]
        if found := self.r_squared:
            lines.append(f"R-squared: {found.mean:.2f} (95% interval {found.lower:.2f} to {found.upper:.2f}).")
        return "\n".join([*lines, *self.notes])

"""The reply to a request for predictions at once."""

from pydantic import BaseModel, Field

from stanserve_common.problems import Notice, absent_when_none

MOST_ROWS = 1000
NO_INTERVALS = Notice(
    code="approximate", message="A point estimate gives no intervals. For those, fit with method sample or laplace."
)
USUAL_LEVEL = 0.95

_Expected = float | dict[str, float | None] | None


class Prediction(BaseModel):
    """All is null for a row that was dropped."""

    mean: _Expected = Field(None, description="The expected outcome or, by category, each one's chance.")
    mean_lower: _Expected = None
    mean_upper: _Expected = None
    lower: float | None = Field(None, description="For a new observation. Null for categories.")
    upper: float | None = None
    new_groups: list[str] = Field([], description="The grouping columns whose value the fit has not seen.")


class RowPrediction(Prediction):
    error: str | None = absent_when_none("Why the row has no prediction.")


class Predictions(BaseModel):
    rows: list[Prediction]
    level: float = Field(description="The probability in each central interval.")
    warnings: list[Notice]

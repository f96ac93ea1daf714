"""The document that asks for predictions at once."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from stanserve_common.predictions import MOST_ROWS
from stanserve_common.problems import StanserveError
from stanserve_core.documents import Document, Seed, validate
from stanserve_core.requests import Table
from stanserve_core.settings import MIB
from stanserve_service.intake.submitting import Intake, Sent

_MOST_BYTES = 4 * MIB
# Beside its rows, CSV text may have a header, titles and blank lines.
_MOST_LINES = 3 * MOST_ROWS


class PredictionOptions(Document):
    groups: Literal["known", "none"] = Field("known", description="`none` leaves out the terms with a bar.")
    level: float = Field(0.95, gt=0, lt=1, description="The probability in each central interval.")
    drop_missing: bool = Field(False, description="Give nulls for a row that lacks a value, and do not refuse it.")


class PredictionRequest(PredictionOptions):
    table: Table = Field(description=f"An object of columns, or CSV text, of up to {MOST_ROWS:,} rows.")
    seed: Seed | None = Field(None, description="By default, the fit's.")
    options: dict[str, Any] = Field({}, description="`groups`, `level` and `drop_missing` may be here, as in a job.")

    @model_validator(mode="after")
    def _with_options(self) -> Self:
        options = validate(PredictionOptions, self.options, "options")
        for name in options.model_fields_set:
            if name in self.model_fields_set:
                raise ValueError(f"give `{name}` once, and not also in `options`")
            setattr(self, name, getattr(options, name))
        return self


def require_small(size: int) -> None:
    if size > _MOST_BYTES:
        raise _too_large(f"{_MOST_BYTES // MIB} MiB")


def read_request(intake: Intake, sent: Sent) -> PredictionRequest:
    require_small(len(sent.body))
    request = validate(PredictionRequest, intake.open(sent, "predictions")[1])
    if isinstance(table := request.table, str):
        is_long = max(table.count("\n"), table.count("\r")) > _MOST_LINES
    else:
        is_long = any(len(cells) > MOST_ROWS for cells in table.values())
    if is_long:
        raise _too_large(f"{MOST_ROWS:,} rows")
    return request


def _too_large(limit: str) -> StanserveError:
    return StanserveError("too_large", f"Predictions at once take up to {limit}. For more, use method generate.")

"""What the options of all methods have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

from stanserve_common.problems import invalid_request
from stanserve_core.documents import Document
from stanserve_core.results.fits import Fit
from stanserve_core.settings import Settings
from stanserve_modelling.programs.models import Model


@dataclass(frozen=True)
class Context:
    """What a request's options are checked against."""

    model: Model
    settings: Settings
    variables: list[str] | None
    has_data: bool | None  # Whether the request itself gives any input; None if only some of a batch's items do.
    fit: Fit | None
    open_fit: Callable[[str], Fit]  # Opens any finished job of the same owner.
    replays_program: bool = True  # Whether a job on the fit's draws runs its program.


class Options(Document):
    method: ClassVar[str]
    uses_fit: ClassVar[bool] = False
    has_draws: ClassVar[bool] = True

    def variables(self, context: Context) -> list[str] | None:
        """Return the outputs that the job computes and keeps, or None for all but those on demand."""
        return context.variables

    def resolve(self, context: Context) -> Self:
        """Check the options against the model and the limits, and fill in what depends on them."""
        return self

    def left_out(self) -> list[str]:
        """Return the options that the service may still change while the job runs."""
        return []

    def least_output(self) -> tuple[int, int, str]:
        """Return the draws that the options ask for, the fewest columns that they have, and how to ask for less."""
        return 0, 0, ""


def require_parameters(context: Context, method: str) -> None:
    if not context.model.signature.parameters:
        raise invalid_request(f"Method {method} needs a program with parameters.")

"""A family's likelihood, as pieces of Stan code.

Names in braces are filled in for one row or for many: {y}, {trials}, {is_zero}, {eta} for the linear predictor, {mu}
for its inverse link, and the family's other parameters.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Term:
    """A part of the log likelihood. For many rows it gives their sum, unless it is elementwise."""

    code: str
    linked: str | None = None  # The same from {eta} under the default link, where that is quicker or more exact.
    rows: Literal["exact", "zeros", "nonzeros"] = "exact"
    is_elementwise: bool = False
    is_vectorised: bool = True  # Whether it can take many rows.


@dataclass(frozen=True)
class Density:
    terms: tuple[Term, ...]
    # All the terms under the default link, from the design {X}, the coefficients {b} and the {rest} of the predictor.
    # It may use {log_y}, the arrays {ones} and {noughts}, and {is_binary} for whether every row has one trial.
    glm: str | None = None
    # For one row: the log chances that the outcome is at most {at}, and that it is above.
    below: str | None = None
    above: str | None = None
    log_zero: str | None = None  # For a count: the elementwise log chance of 0.
    is_above_vectorised: bool = False  # Whether `above` gives the sum for many rows too.
    glm_takes_vectors: bool = True  # Whether `glm` allows the other parameters to differ by row.


def continuous(name: str, arguments: str, *, glm: str | None = None, above: str | None = None) -> Density:
    """Return the density of one of Stan's own distributions."""
    terms = (Term(f"{name}_lupdf({{y}} | {arguments})"),)
    below, usual = (f"{name}_{tail}({{at}} | {arguments})" for tail in ("lcdf", "lccdf"))
    return Density(terms, glm, below, above or usual, is_above_vectorised=True)


def discrete(
    name: str, arguments: str, *, linked: str | None = None, glm: str | None = None, log_zero: str | None = None
) -> Density:
    """Return the density of one of Stan's own distributions."""
    below, above = (f"{name}_{tail}(to_int({{at}}) | {arguments})" for tail in ("lcdf", "lccdf"))
    return Density((Term(f"{name}_lupmf({{y}} | {arguments})", linked),), glm, below, above, log_zero)

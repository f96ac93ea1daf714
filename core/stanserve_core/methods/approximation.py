"""What the methods that only approximate the posterior have in common."""

from typing import Self

import numpy as np
from pydantic import Field

from stanserve_core.documents import PositiveCount
from stanserve_core.methods import starts
from stanserve_core.methods.base import Context, Options, Runner, reported, require_parameters
from stanserve_core.problems import Notice, listed
from stanserve_core.results.columns import summarise
from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Variable
from stanserve_core.results.summary import Diagnostics, Row, Summary

_APPROXIMATE = Notice(
    code="approximate",
    message="These draws approximate the posterior, with an error that is not measured. Confirm with method sample.",
)
_DEGENERATE = Notice(
    code="degenerate_approximation",
    message="Some draws of the parameters are not finite, as when the posterior is flat in some direction. Add priors.",
)


class SearchOptions(Options):
    """For methods that climb from one starting point."""

    inits: starts.OneInit = Field(2.0, description="A radius on the unconstrained scale, or parameters' values.")

    def resolve(self, context: Context) -> Self:
        require_parameters(context, self.method)
        return self.model_copy(update={"inits": starts.check_inits(self.inits, context.model, 1)})


class ApproximationOptions(SearchOptions):
    draws: PositiveCount = 1000

    def least_output(self) -> tuple[int, int, str]:
        return self.draws, 3, "Lower options.draws."  # Two log densities and a parameter.


def unjudged(rows: list[Row]) -> list[Row]:
    """Without the statistics that only mean something for Markov chains."""
    blank = dict.fromkeys(("mcse_mean", "ess_bulk", "ess_tail", "r_hat"))
    return [row.model_copy(update=blank) for row in rows]


def gap_warnings(kept: list[Variable]) -> list[Notice]:
    gaps = [variable.name for variable in kept if variable.has_gaps and variable.role == "derived"]
    message = f"{listed(gaps)} came out as NaN at least once. If generated quantities failed, the logs say why."
    return [Notice(code="generated_quantities_failed", message=message)] if gaps else []


def approximate_summary(runner: Runner, draws: Draws, doubts: list[Notice]) -> Summary:
    """`converged` is false where the method itself has doubts, and otherwise null: never true."""
    kept = runner.keep(draws)
    rows = summarise(draws, reported(kept), runner.cores).rows(kept)
    parameters = [variable for variable in draws.layout.variables if variable.role == "parameter"]
    if not all(list(draws.by_block(lambda block: np.isfinite(block).all(), parameters, runner.cores))):
        doubts = [*doubts, _DEGENERATE]
    found = Diagnostics(approximate=True, converged=False if doubts else None, draws_per_chain=draws.layout.draws)
    return Summary(variables=unjudged(rows), diagnostics=found, warnings=[_APPROXIMATE, *doubts, *gap_warnings(kept)])

"""What the methods that climb from a starting point have in common."""

from typing import Any

import numpy as np

from stanserve_common.problems import Notice, listed
from stanserve_common.summary import Diagnostics, Summary, unjudged
from stanserve_core.options.searches import SearchOptions
from stanserve_modelling.diagnostics.columns import reported, summarise
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Variable
from stanserve_modelling.programs.models import Model
from stanserve_worker.chains.tuples import for_cmdstan
from stanserve_worker.workspace import Result, Workspace

_APPROXIMATE = Notice(
    code="approximate",
    message="These draws approximate the posterior, with an error that is not measured. Confirm with method sample.",
)
_DEGENERATE = Notice(
    code="degenerate_approximation",
    message="Some draws of the parameters are not finite, as when the posterior is flat in some direction. Add priors.",
)


def init_argument(options: SearchOptions, model: Model) -> tuple[str, dict[str, Any]]:
    """Return CmdStan's argument for the starting point, and the files that it names."""
    if not isinstance(options.inits, dict):
        return f"init={options.inits!r}", {}
    return "init=inits.json", {"inits.json": for_cmdstan(options.inits, model.signature.parameters)}


def gap_warnings(kept: list[Variable]) -> list[Notice]:
    gaps = [variable.name for variable in kept if variable.has_gaps and variable.role == "derived"]
    message = f"{listed(gaps)} came out as NaN at least once. If generated quantities failed, the logs say why."
    return [Notice(code="generated_quantities_failed", message=message)] if gaps else []


def approximate_result(workspace: Workspace, draws: Draws, doubts: list[Notice]) -> Result:
    """Summarise the draws. `converged` is false where the method itself has doubts, and otherwise null: never true."""
    kept = workspace.kept_variables(draws)
    rows = summarise(draws, reported(kept), workspace.cores).rows(kept)
    parameters = [variable for variable in draws.layout.variables if variable.role == "parameter"]
    if not all(list(draws.by_block(lambda block: np.isfinite(block).all(), parameters, workspace.cores))):
        doubts = [*doubts, _DEGENERATE]
    found = Diagnostics(approximate=True, converged=False if doubts else None, draws_per_chain=draws.layout.draws)
    warnings = [_APPROXIMATE, *doubts, *gap_warnings(kept)]
    return Result(Summary(variables=unjudged(rows), diagnostics=found, warnings=warnings), draws)

"""Draws from the normal approximation at the mode, on the unconstrained scale."""

from stanserve_common.problems import Notice, StanserveError, listed
from stanserve_core.options.searches import LaplaceOptions, OptimizeOptions
from stanserve_modelling.outputs.nesting import by_name
from stanserve_worker.chains.tuples import for_cmdstan
from stanserve_worker.methods.approximation import approximate_result
from stanserve_worker.methods.optimize import search
from stanserve_worker.processes.commands import Command, collect, execute
from stanserve_worker.workspace import Result, Workspace


def run(options: LaplaceOptions, workspace: Workspace) -> Result:
    found = search(OptimizeOptions(inits=options.inits, jacobian=options.jacobian, iter=options.iter), workspace)
    point, doubts = found.point, found.doubts
    if found.not_smooth and not doubts:
        message = (
            f"The mode is on a kink or a bound in {listed(found.not_smooth)}, so it has no curvature for a "
            "normal approximation to follow. Use method sample."
        )
        doubts = [Notice(code="degenerate_approximation", message=message)]
    parameters = [variable for variable in point.layout.variables if variable.role == "parameter"]
    mode = for_cmdstan(by_name(parameters, point.matrix(parameters, [0])[0, 0]), workspace.model.signature.parameters)
    arguments = ["method=laplace", "mode=mode.json", f"jacobian={options.jacobian:d}", f"draws={options.draws}"]
    try:
        outputs = execute(workspace, [Command(arguments, {"mode.json": mode}, iterations=options.draws)])
    except StanserveError as error:
        if doubts and error.problem.code in ("sampler_failed", "invalid_data"):
            raise StanserveError("sampler_failed", f"{doubts[0].message} {error}") from None
        raise
    return approximate_result(workspace, collect(workspace, outputs, options.draws), doubts)

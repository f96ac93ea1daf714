"""Automatic differentiation variational inference."""

from stanserve_common.problems import Notice
from stanserve_core.options.searches import VariationalOptions
from stanserve_modelling.outputs.draws import Draws
from stanserve_worker.methods.approximation import approximate_result, init_argument
from stanserve_worker.processes.commands import Command, collect, execute
from stanserve_worker.workspace import Result, Workspace

# Stan's words, and ours for them.
_DOUBTS = {
    "maximum number of iterations is reached": "The ELBO had not converged when the iterations ran out. "
    "Raise options.iter.",
    "may not have converged to a good optimum": "The ELBO was higher at an earlier iteration than at the last, so "
    "this may not be a good optimum. Lower options.tol_rel_obj, raise options.grad_samples, or use method sample.",
}


def run(options: VariationalOptions, workspace: Workspace) -> Result:
    init, files = init_argument(options, workspace.model)
    arguments = [init, "method=variational", f"output_samples={options.draws}"]
    passed = ("iter", "grad_samples", "elbo_samples", "tol_rel_obj", "algorithm")
    arguments += (f"{name}={getattr(options, name)}" for name in passed)
    outputs = execute(workspace, [Command(arguments, files, rows=options.draws + 1, noted="|".join(_DOUBTS))])
    said = "\n".join(outputs[0].log.said())
    doubts = [Notice(code="optimizer_not_converged", message=_DOUBTS[sign]) for sign in _DOUBTS if sign in said]

    # Stan's first row is the approximation's centre, not a draw; its first column, lp__, is always 0.
    written = collect(workspace, outputs, options.draws + 1)
    layout = written.layout.model_copy(update={"draws": options.draws, "variables": written.layout.variables[1:]})
    draws = Draws(layout, lambda columns: written.read(range(columns.start + 1, columns.stop + 1))[:, 1:])
    return approximate_result(workspace, draws, doubts)

"""The posterior's mode, or a penalised maximum likelihood estimate."""

from stanserve_common.summary import Diagnostics, Summary
from stanserve_core.options.searches import TOLERANCES, OptimizeOptions
from stanserve_modelling.diagnostics.columns import reported, summarise
from stanserve_modelling.outputs.nesting import by_name
from stanserve_worker.methods.approximation import gap_warnings, init_argument
from stanserve_worker.methods.modes import Mode, read_mode
from stanserve_worker.processes.commands import Command, execute
from stanserve_worker.workspace import Result, Workspace


def search(options: OptimizeOptions, workspace: Workspace) -> Mode:
    """Run the optimiser, and judge the point at which it stops."""
    init, files = init_argument(options, workspace.model)
    tolerances = {} if options.algorithm == "newton" else {name: getattr(options, name) for name in TOLERANCES}
    arguments = [init, "method=optimize", f"jacobian={options.jacobian:d}", f"iter={options.iter}"]
    arguments += [f"algorithm={options.algorithm}", *(f"{name}={value!r}" for name, value in tolerances.items())]
    command = Command(arguments, files, options.iter, rows=1, tolerated="Optimization terminated with error:")
    # Whoever loosens a tolerance is asking for the search to stop early.
    loosened = any(value > TOLERANCES[name] for name, value in tolerances.items())
    return read_mode(workspace, execute(workspace, [command])[0], may_move=not loosened)


def run(options: OptimizeOptions, workspace: Workspace) -> Result:
    mode = search(options, workspace)
    kept = workspace.kept_variables(mode.point)
    shown = reported(kept)
    summary = Summary(
        variables=summarise(mode.point, shown, workspace.cores).rows(shown),
        diagnostics=Diagnostics(converged=not mode.doubts),
        warnings=mode.doubts + gap_warnings(kept),
        estimates=by_name(shown, mode.point.matrix(shown, [0])[0, 0]),
    )
    return Result(summary, mode.point)

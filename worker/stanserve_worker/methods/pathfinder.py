"""Pathfinder: normal approximations along optimisation paths, resampled by importance."""

import re

from stanserve_common.problems import Notice
from stanserve_core.options.searches import PathfinderOptions
from stanserve_worker.methods.approximation import approximate_result, init_argument
from stanserve_worker.processes.commands import Command, collect, execute
from stanserve_worker.workspace import Result, Workspace

_FEW_PATHS = r"^Only (\d+) of the \d+ pathfinders succeeded"
_PARETO_K = r"^Pareto k value \((\S+)\)"


def run(options: PathfinderOptions, workspace: Workspace) -> Result:
    init, files = init_argument(options, workspace.model)
    arguments = [init, "method=pathfinder", f"num_draws={options.draws}", f"num_psis_draws={options.draws}"]
    arguments += (f"{name}={getattr(options, name)}" for name in ("num_paths", "max_lbfgs_iters", "num_elbo_draws"))
    command = Command(arguments, files, options.max_lbfgs_iters, rows=options.draws, noted=f"{_FEW_PATHS}|{_PARETO_K}")
    outputs = execute(workspace, [command])
    said, doubts = "\n".join(outputs[0].log.said()), []
    if paths := re.search(_FEW_PATHS, said, re.M):
        message = (
            f"Only {paths[1]} of the {options.num_paths} paths succeeded, so the draws may miss part of the "
            "posterior. The logs say why. Try other inits, or use method sample."
        )
        doubts.append(Notice(code="pathfinder_paths_failed", message=message))
    if k := re.search(_PARETO_K, said, re.M):
        message = f"Pareto k is {k[1]}, so the approximation is poor. Use it only to start method sample."
        doubts.append(Notice(code="high_pareto_k", message=message))
    return approximate_result(workspace, collect(workspace, outputs, options.draws), doubts)

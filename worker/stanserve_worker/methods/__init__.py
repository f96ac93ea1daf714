"""What each method runs. A method takes its options and a workspace, and returns a result."""

from collections.abc import Callable
from typing import Any

from stanserve_core.options import METHODS
from stanserve_worker.methods import (
    effects,
    evaluate,
    generate,
    laplace,
    log_prob,
    optimize,
    pathfinder,
    sample,
    variational,
)
from stanserve_worker.workspace import Result, Workspace

_RUNNERS: dict[str, Callable[[Any, Workspace], Result]] = {
    "sample": sample.run,
    "generate": generate.run,
    "evaluate": evaluate.run,
    "effects": effects.run,
    "optimize": optimize.run,
    "laplace": laplace.run,
    "pathfinder": pathfinder.run,
    "variational": variational.run,
    "log_prob": log_prob.run,
}


def run_method(workspace: Workspace) -> Result:
    method = workspace.job.method
    return _RUNNERS[method](METHODS[method].model_construct(**workspace.task.options), workspace)

"""Pathfinder: normal approximations along optimisation paths, resampled by importance."""

import re
from typing import Annotated

from pydantic import Field

from stanserve_core.documents import PositiveCount
from stanserve_core.methods import starts
from stanserve_core.methods.approximation import ApproximationOptions, approximate_summary
from stanserve_core.methods.base import Command, Runner
from stanserve_core.problems import Notice
from stanserve_core.results.summary import Summary

_FEW_PATHS = r"^Only (\d+) of the \d+ pathfinders succeeded"
_PARETO_K = r"^Pareto k value \((\S+)\)"


class PathfinderOptions(ApproximationOptions):
    """For method `pathfinder`."""

    method = "pathfinder"

    num_paths: Annotated[PositiveCount, Field(le=64)] = Field(4, description="One path is not resampled.")
    max_lbfgs_iters: PositiveCount = 1000
    num_elbo_draws: PositiveCount = 25

    def run(self, runner: Runner) -> Summary:
        init, files = starts.init_argument(self.inits, 0, runner.model)
        arguments = [init, "method=pathfinder", f"num_draws={self.draws}", f"num_psis_draws={self.draws}"]
        arguments += (f"{name}={getattr(self, name)}" for name in ("num_paths", "max_lbfgs_iters", "num_elbo_draws"))
        command = Command(arguments, files, self.max_lbfgs_iters, rows=self.draws, noted=f"{_FEW_PATHS}|{_PARETO_K}")
        outputs = runner.execute([command])
        said, doubts = "\n".join(outputs[0].messages), []
        if paths := re.search(_FEW_PATHS, said, re.M):
            message = (
                f"Only {paths[1]} of the {self.num_paths} paths succeeded, so the draws may miss part of the "
                "posterior. The logs say why. Try other inits, or use method sample."
            )
            doubts.append(Notice(code="pathfinder_paths_failed", message=message))
        if k := re.search(_PARETO_K, said, re.M):
            message = f"Pareto k is {k[1]}, so the approximation is poor. Use it only to start method sample."
            doubts.append(Notice(code="high_pareto_k", message=message))
        return approximate_summary(runner, runner.collect(outputs, self.draws), doubts)

"""Draws from the normal approximation at the mode, on the unconstrained scale."""

from pydantic import Field

from stanserve_core.documents import PositiveCount
from stanserve_core.methods.approximation import ApproximationOptions, approximate_summary
from stanserve_core.methods.base import Command, Runner
from stanserve_core.methods.optimize import OptimizeOptions, search_warnings
from stanserve_core.results.summary import Summary


class LaplaceOptions(ApproximationOptions):
    """For method `laplace`, which finds the mode first."""

    method = "laplace"

    jacobian: bool = True
    iter: PositiveCount = Field(2000, description="For the search for the mode.")

    def run(self, runner: Runner) -> Summary:
        found = OptimizeOptions(inits=self.inits, jacobian=self.jacobian, iter=self.iter).search(runner)
        mode = (found.folder / "output.csv").read_bytes()
        doubts = search_warnings(runner.collect([found], 1))
        arguments = ["method=laplace", "mode=mode.csv", f"jacobian={self.jacobian:d}", f"draws={self.draws}"]
        outputs = runner.execute([Command(arguments, {"mode.csv": mode}, iterations=self.draws)])
        return approximate_summary(runner, runner.collect(outputs, self.draws), doubts)

"""Draws from the normal approximation at the mode, on the unconstrained scale."""

from pydantic import Field

from stanserve_core.documents import PositiveCount
from stanserve_core.methods.approximation import ApproximationOptions, approximate_summary
from stanserve_core.methods.base import Command, Runner
from stanserve_core.methods.optimize import OptimizeOptions, search_warnings
from stanserve_core.results.nesting import by_name
from stanserve_core.results.summary import Summary
from stanserve_core.stan.tuples import for_cmdstan


class LaplaceOptions(ApproximationOptions):
    """For method `laplace`, which finds the mode first."""

    method = "laplace"

    jacobian: bool = True
    iter: PositiveCount = Field(2000, description="For the search for the mode.")

    def run(self, runner: Runner) -> Summary:
        found = OptimizeOptions(inits=self.inits, jacobian=self.jacobian, iter=self.iter).search(runner)
        point = runner.collect([found], 1)
        parameters = [variable for variable in point.layout.variables if variable.role == "parameter"]
        mode = for_cmdstan(by_name(parameters, point.matrix(parameters, [0])[0, 0]), runner.model.signature.parameters)
        arguments = ["method=laplace", "mode=mode.json", f"jacobian={self.jacobian:d}", f"draws={self.draws}"]
        outputs = runner.execute([Command(arguments, {"mode.json": mode}, iterations=self.draws)])
        return approximate_summary(runner, runner.collect(outputs, self.draws), search_warnings(point))

"""Draws from the normal approximation at the mode, on the unconstrained scale."""

from pydantic import Field

from stanserve_core.documents import PositiveCount
from stanserve_core.methods.approximation import ApproximationOptions, approximate_summary
from stanserve_core.methods.base import Command, Runner
from stanserve_core.methods.optimize import OptimizeOptions
from stanserve_core.problems import Notice, StanserveError, listed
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
        point, doubts = found.point, found.doubts
        if found.not_smooth and not doubts:
            message = (
                f"The mode is on a kink or a bound in {listed(found.not_smooth)}, so it has no curvature for a "
                "normal approximation to follow. Use method sample."
            )
            doubts = [Notice(code="degenerate_approximation", message=message)]
        parameters = [variable for variable in point.layout.variables if variable.role == "parameter"]
        mode = for_cmdstan(by_name(parameters, point.matrix(parameters, [0])[0, 0]), runner.model.signature.parameters)
        arguments = ["method=laplace", "mode=mode.json", f"jacobian={self.jacobian:d}", f"draws={self.draws}"]
        try:
            outputs = runner.execute([Command(arguments, {"mode.json": mode}, iterations=self.draws)])
        except StanserveError as error:
            if doubts and error.problem.code in ("sampler_failed", "invalid_data"):
                raise StanserveError("sampler_failed", f"{doubts[0].message} {error}") from None
            raise
        return approximate_summary(runner, runner.collect(outputs, self.draws), doubts)

"""The posterior's mode, or a penalised maximum likelihood estimate."""

from typing import Literal

from pydantic import Field

from stanserve_core.documents import Positive, PositiveCount
from stanserve_core.methods import starts
from stanserve_core.methods.approximation import SearchOptions, gap_warnings
from stanserve_core.methods.base import Command, Output, Runner, reported
from stanserve_core.problems import Notice
from stanserve_core.results.columns import summarise
from stanserve_core.results.draws import Draws
from stanserve_core.results.nesting import by_name
from stanserve_core.results.summary import Diagnostics, Summary

# Stan's codes in the column converged__.
_OUT_OF_ITERATIONS = 40


class OptimizeOptions(SearchOptions):
    """For method `optimize`."""

    method = "optimize"

    algorithm: Literal["lbfgs", "bfgs", "newton"] = "lbfgs"
    jacobian: bool = Field(False, description="True finds the mode on the unconstrained scale.")
    iter: PositiveCount = 2000
    tol_obj: Positive = 1e-12
    tol_rel_obj: Positive = 1e4
    tol_grad: Positive = 1e-8
    tol_rel_grad: Positive = 1e7
    tol_param: Positive = 1e-8

    def search(self, runner: Runner) -> Output:
        init, files = starts.init_argument(self.inits, 0, runner.model)
        arguments = [init, "method=optimize", f"jacobian={self.jacobian:d}", f"iter={self.iter}"]
        arguments.append(f"algorithm={self.algorithm}")
        if self.algorithm != "newton":
            arguments += (f"{name}={value!r}" for name, value in self if name.startswith("tol_"))
        command = Command(arguments, files, iterations=self.iter, tolerated="Optimization terminated with error:")
        return runner.execute([command])[0]

    def run(self, runner: Runner) -> Summary:
        point = runner.collect([self.search(runner)], 1)
        kept = runner.keep(point)
        shown, doubts = reported(kept), search_warnings(point)
        return Summary(
            variables=summarise(point, shown, runner.cores).rows(shown),
            diagnostics=Diagnostics(converged=not doubts),
            warnings=doubts + gap_warnings(kept),
            estimates=by_name(shown, point.matrix(shown, [0])[0, 0]),
        )


def search_warnings(point: Draws) -> list[Notice]:
    code = point.column("converged__").item()
    if code == _OUT_OF_ITERATIONS:
        reason = "ran out of iterations. Raise options.iter"
    elif code <= 0:
        reason = "could make no more progress, as at a kink or a boundary. Try other inits"
    else:
        return []
    return [Notice(code="optimizer_not_converged", message=f"The optimiser {reason}; this may not be the optimum.")]

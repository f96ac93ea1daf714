"""Automatic differentiation variational inference."""

from typing import Literal

from stanserve_core.documents import Positive, PositiveCount
from stanserve_core.methods import starts
from stanserve_core.methods.approximation import ApproximationOptions, approximate_summary
from stanserve_core.methods.base import Command, Runner
from stanserve_core.problems import Notice
from stanserve_core.results.draws import Draws
from stanserve_core.results.summary import Summary


class VariationalOptions(ApproximationOptions):
    """For method `variational`."""

    method = "variational"

    algorithm: Literal["meanfield", "fullrank"] = "meanfield"
    iter: PositiveCount = 10_000
    grad_samples: PositiveCount = 1
    elbo_samples: PositiveCount = 100
    tol_rel_obj: Positive = 0.01

    def run(self, runner: Runner) -> Summary:
        init, files = starts.init_argument(self.inits, 0, runner.model)
        arguments = [init, "method=variational", f"output_samples={self.draws}"]
        passed = ("iter", "grad_samples", "elbo_samples", "tol_rel_obj", "algorithm")
        arguments += (f"{name}={getattr(self, name)}" for name in passed)
        outputs = runner.execute([Command(arguments, files)])
        doubts = []
        if any("maximum number of iterations is reached" in line for line in outputs[0].messages):
            message = "The ELBO had not converged when the iterations ran out. Raise options.iter."
            doubts.append(Notice(code="optimizer_not_converged", message=message))

        # Stan's first row is the approximation's centre, not a draw; its first column, lp__, is always 0.
        written = runner.collect(outputs, self.draws + 1)
        layout = written.layout.model_copy(update={"draws": self.draws, "variables": written.layout.variables[1:]})
        draws = Draws(layout, lambda columns: written.read(range(columns.start + 1, columns.stop + 1))[:, 1:])
        return approximate_summary(runner, draws, doubts)

"""Automatic differentiation variational inference."""

from typing import Literal

from stanserve_core.documents import Positive, PositiveCount
from stanserve_core.methods import starts
from stanserve_core.methods.approximation import ApproximationOptions, approximate_summary
from stanserve_core.methods.base import Command, Runner
from stanserve_core.problems import Notice
from stanserve_core.results.draws import Draws
from stanserve_core.results.summary import Summary

# Stan's words, and ours for them.
_DOUBTS = {
    "maximum number of iterations is reached": "The ELBO had not converged when the iterations ran out. "
    "Raise options.iter.",
    "may not have converged to a good optimum": "The ELBO was higher at an earlier iteration than at the last, so "
    "this may not be a good optimum. Lower options.tol_rel_obj, raise options.grad_samples, or use method sample.",
}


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
        outputs = runner.execute([Command(arguments, files, rows=self.draws + 1, noted="|".join(_DOUBTS))])
        said = "\n".join(outputs[0].messages)
        doubts = [Notice(code="optimizer_not_converged", message=_DOUBTS[sign]) for sign in _DOUBTS if sign in said]

        # Stan's first row is the approximation's centre, not a draw; its first column, lp__, is always 0.
        written = runner.collect(outputs, self.draws + 1)
        layout = written.layout.model_copy(update={"draws": self.draws, "variables": written.layout.variables[1:]})
        draws = Draws(layout, lambda columns: written.read(range(columns.start + 1, columns.stop + 1))[:, 1:])
        return approximate_summary(runner, draws, doubts)

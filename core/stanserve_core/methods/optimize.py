"""The posterior's mode, or a penalised maximum likelihood estimate."""

from typing import Literal, Self

from pydantic import Field

from stanserve_core.documents import Positive, PositiveCount
from stanserve_core.methods import starts
from stanserve_core.methods.approximation import SearchOptions, gap_warnings
from stanserve_core.methods.base import Command, Context, Runner, refuse, reported
from stanserve_core.methods.modes import Mode, read_mode
from stanserve_core.problems import listed
from stanserve_core.results.columns import summarise
from stanserve_core.results.nesting import by_name
from stanserve_core.results.summary import Diagnostics, Summary

# Stan's defaults for L-BFGS and BFGS.
_TOLERANCES = {"tol_obj": 1e-12, "tol_rel_obj": 1e4, "tol_grad": 1e-8, "tol_rel_grad": 1e7, "tol_param": 1e-8}


class OptimizeOptions(SearchOptions):
    """For method `optimize`."""

    method = "optimize"

    algorithm: Literal["lbfgs", "bfgs", "newton"] = "lbfgs"
    jacobian: bool = Field(False, description="True finds the mode on the unconstrained scale.")
    iter: PositiveCount = 2000
    tol_obj: Positive | None = _TOLERANCES["tol_obj"]
    tol_rel_obj: Positive | None = _TOLERANCES["tol_rel_obj"]
    tol_grad: Positive | None = _TOLERANCES["tol_grad"]
    tol_rel_grad: Positive | None = _TOLERANCES["tol_rel_grad"]
    tol_param: Positive | None = _TOLERANCES["tol_param"]

    def resolve(self, context: Context) -> Self:
        resolved = super().resolve(context)
        if self.algorithm != "newton":
            return resolved
        if changed := [f"options.{name}" for name, usual in _TOLERANCES.items() if getattr(self, name) != usual]:
            raise refuse(f'Algorithm "newton" has no tolerances. Leave out {listed(changed)}, or use "lbfgs".')
        return resolved.model_copy(update=dict.fromkeys(_TOLERANCES))

    def search(self, runner: Runner) -> Mode:
        """Run the optimiser, and judge the point at which it stops."""
        init, files = starts.init_argument(self.inits, 0, runner.model)
        tolerances = {} if self.algorithm == "newton" else {name: getattr(self, name) for name in _TOLERANCES}
        arguments = [init, "method=optimize", f"jacobian={self.jacobian:d}", f"iter={self.iter}"]
        arguments += [f"algorithm={self.algorithm}", *(f"{name}={value!r}" for name, value in tolerances.items())]
        command = Command(arguments, files, self.iter, rows=1, tolerated="Optimization terminated with error:")
        # Whoever loosens a tolerance is asking for the search to stop early.
        loosened = any(value > _TOLERANCES[name] for name, value in tolerances.items())
        return read_mode(runner, runner.execute([command])[0], may_move=not loosened)

    def run(self, runner: Runner) -> Summary:
        mode = self.search(runner)
        kept = runner.keep(mode.point)
        shown = reported(kept)
        return Summary(
            variables=summarise(mode.point, shown, runner.cores).rows(shown),
            diagnostics=Diagnostics(converged=not mode.doubts),
            warnings=mode.doubts + gap_warnings(kept),
            estimates=by_name(shown, mode.point.matrix(shown, [0])[0, 0]),
        )

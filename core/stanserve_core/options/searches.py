"""The options of the methods that climb from a starting point: to a mode, or to an approximation of the posterior."""

from typing import Annotated, Literal, Self

from pydantic import Field

from stanserve_common.problems import invalid_request, listed
from stanserve_core.documents import Positive, PositiveCount
from stanserve_core.options import starts
from stanserve_core.options.base import Context, Options, require_parameters

# Stan's defaults for L-BFGS and BFGS.
TOLERANCES = {"tol_obj": 1e-12, "tol_rel_obj": 1e4, "tol_grad": 1e-8, "tol_rel_grad": 1e7, "tol_param": 1e-8}


class SearchOptions(Options):
    inits: starts.OneInit = Field(2.0, description="A radius on the unconstrained scale, or parameters' values.")

    def resolve(self, context: Context) -> Self:
        require_parameters(context, self.method)
        return self.model_copy(update={"inits": starts.check_inits(self.inits, context.model, 1)})


class OptimizeOptions(SearchOptions):
    """For method `optimize`."""

    method = "optimize"

    algorithm: Literal["lbfgs", "bfgs", "newton"] = "lbfgs"
    jacobian: bool = Field(False, description="True finds the mode on the unconstrained scale.")
    iter: PositiveCount = 2000
    tol_obj: Positive | None = TOLERANCES["tol_obj"]
    tol_rel_obj: Positive | None = TOLERANCES["tol_rel_obj"]
    tol_grad: Positive | None = TOLERANCES["tol_grad"]
    tol_rel_grad: Positive | None = TOLERANCES["tol_rel_grad"]
    tol_param: Positive | None = TOLERANCES["tol_param"]

    def resolve(self, context: Context) -> Self:
        resolved = super().resolve(context)
        if self.algorithm != "newton":
            return resolved
        if changed := [f"options.{name}" for name, usual in TOLERANCES.items() if getattr(self, name) != usual]:
            raise invalid_request(f'Algorithm "newton" has no tolerances. Leave out {listed(changed)}, or use "lbfgs".')
        return resolved.model_copy(update=dict.fromkeys(TOLERANCES))


class ApproximationOptions(SearchOptions):
    draws: PositiveCount = 1000

    def least_output(self) -> tuple[int, int, str]:
        return self.draws, 3, "Lower options.draws."  # Two log densities and a parameter.


class LaplaceOptions(ApproximationOptions):
    """For method `laplace`, which finds the mode first."""

    method = "laplace"

    jacobian: bool = True
    iter: PositiveCount = Field(2000, description="For the search for the mode.")


class PathfinderOptions(ApproximationOptions):
    """For method `pathfinder`."""

    method = "pathfinder"

    num_paths: Annotated[PositiveCount, Field(le=64)] = Field(4, description="One path is not resampled.")
    max_lbfgs_iters: PositiveCount = 1000
    num_elbo_draws: PositiveCount = 25


class VariationalOptions(ApproximationOptions):
    """For method `variational`."""

    method = "variational"

    algorithm: Literal["meanfield", "fullrank"] = "meanfield"
    iter: PositiveCount = 10_000
    grad_samples: PositiveCount = 1
    elbo_samples: PositiveCount = 100
    tol_rel_obj: Positive = 0.01

"""The options of method `log_prob`: the points at which to evaluate the density."""

from typing import Any, Self

from pydantic import Field

from stanserve_common.problems import StanserveError, invalid_request, listed
from stanserve_core.options.base import Context, Options, require_parameters
from stanserve_modelling.programs.data import check_parameters


class LogProbOptions(Options):
    """For method `log_prob`."""

    method = "log_prob"
    has_draws = False

    params: dict[str, Any] | list[dict[str, Any]] = Field(
        description="A value for every parameter, on its declared scale; or a list of such points."
    )
    jacobian: bool = True

    @property
    def points(self) -> list[dict[str, Any]]:
        return self.params if isinstance(self.params, list) else [self.params]

    def resolve(self, context: Context) -> Self:
        require_parameters(context, self.method)
        if not 1 <= len(self.points) <= context.settings.max_chains:
            raise invalid_request(f"options.params must have from 1 to {context.settings.max_chains} points.")
        points = [check_parameters(context.model, point, "options.params") for point in self.points]
        if context.model.priors:
            # Some of a shipped model's parameters have size 0 unless an input is left out.
            containers = [name for name, kind in context.model.signature.parameters.items() if kind.dimensions]
            points = [{name: [] for name in containers} | point for point in points]
        for point in points:
            if missing := [name for name in context.model.signature.parameters if name not in point]:
                raise StanserveError("invalid_data", f"options.params lacks {listed(missing)}.", variable=missing[0])
        return self.model_copy(update={"params": points})

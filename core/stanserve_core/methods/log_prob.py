"""The log density and its gradient at given values of the parameters."""

from typing import Any, Self

import numpy as np
from pydantic import Field

from stanserve_core.methods.base import Command, Context, Options, Output, Runner, refuse, require_parameters
from stanserve_core.problems import StanserveError, listed
from stanserve_core.results.summary import Density, Summary
from stanserve_core.stan.data import check_parameters
from stanserve_core.stan.tuples import for_cmdstan
from stanserve_core.stan.values import spell


class LogProbOptions(Options):
    """For method `log_prob`."""

    method = "log_prob"
    has_draws = False

    params: dict[str, Any] | list[dict[str, Any]] = Field(
        description="A value for every parameter, on its declared scale; or a list of such points."
    )
    jacobian: bool = True

    @property
    def _points(self) -> list[dict[str, Any]]:
        return self.params if isinstance(self.params, list) else [self.params]

    def resolve(self, context: Context) -> Self:
        require_parameters(context, self.method)
        if not 1 <= len(self._points) <= context.settings.max_chains:
            raise refuse(f"options.params must have from 1 to {context.settings.max_chains} points.")
        points = [check_parameters(context.model, point, "options.params") for point in self._points]
        if context.model.priors:
            # Some of a shipped model's parameters have size 0 unless an input is left out.
            containers = [name for name, kind in context.model.signature.parameters.items() if kind.dimensions]
            points = [{name: [] for name in containers} | point for point in points]
        for point in points:
            if missing := [name for name in context.model.signature.parameters if name not in point]:
                raise StanserveError("invalid_data", f"options.params lacks {listed(missing)}.", variable=missing[0])
        return self.model_copy(update={"params": points})

    def run(self, runner: Runner) -> Summary:
        arguments = ["method=log_prob", "constrained_params=point.json", f"jacobian={self.jacobian:d}"]
        declared = runner.model.signature.parameters
        files = ({"point.json": for_cmdstan(point, declared)} for point in self._points)
        commands = [Command(arguments, each, outputs=()) for each in files]
        return Summary(log_prob=[_density(output) for output in runner.execute(commands)])


def _density(output: Output) -> Density:
    header = (output.folder / "output.csv").read_text().rstrip().split(",")
    row = np.fromfile(output.folder / "output.bin").tolist()
    values = {name.removeprefix("g_"): spell(value) for name, value in zip(header, row, strict=True)}
    return Density(lp=values.pop("lp__"), gradient=values)

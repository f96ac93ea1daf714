"""Predictive measures from a pointwise log likelihood: cross-validation, WAIC, and loss on held-out data."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from stanserve_core.methods.base import Context, Options, Runner, refuse, require_fit
from stanserve_core.methods.replay import replay
from stanserve_core.problems import Notice, StanserveError, clip, listed
from stanserve_core.results import predictive
from stanserve_core.results.fits import Fit
from stanserve_core.results.layout import Floats
from stanserve_core.results.summary import Diagnostics, Summary

# Pareto smoothing fits a tail of a fifth of the draws, and needs five in it.
_FEWEST_DRAWS = 25


class EvaluateOptions(Options):
    """For method `evaluate`."""

    method = "evaluate"
    uses_fit = True
    has_draws = False

    log_lik: str = Field("log_lik", description="The output that holds each observation's log likelihood.")
    held_out: bool | None = Field(None, description="Whether `data` is new. By default, whether any is given.")

    def resolve(self, context: Context) -> Self:
        declared = context.model.signature.outputs.get(self.log_lik)
        if declared is None:
            raise refuse(
                f"The program has no {clip(self.log_lik)}. Name its pointwise log likelihood in options.log_lik, or "
                "add lines like these, with your own likelihood, and send that `program` beside `fit`:\n"
                "generated quantities {\n  vector[N] log_lik;\n"
                "  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | mu, sigma);\n}"
            )
        if declared.type != "real":
            raise refuse(f"{self.log_lik} must hold reals: one log likelihood for each observation.")
        layout = require_fit(context).draws.layout
        held_out = context.has_data if self.held_out is None else self.held_out
        if held_out is None:
            raise refuse(
                "Some items have `data`, which is taken as held out, and some have none, which asks for "
                "cross-validation. Send them as two batches."
            )
        if not held_out and layout.chains * layout.draws < _FEWEST_DRAWS:
            raise refuse(f"Cross-validation needs a fit with at least {_FEWEST_DRAWS} draws.")
        return self.model_copy(update={"held_out": held_out})

    def variables(self, context: Context) -> list[str]:
        return [self.log_lik]

    def run(self, runner: Runner) -> Summary:
        fit = runner.open_fit()
        draws, warnings = replay(runner, fit, [self.log_lik])
        (variable,) = draws.layout.variables
        if variable.has_gaps or variable.shape.width == 0:
            state = "is NaN in some draws" if variable.has_gaps else "is empty"
            detail = " ".join([f"{self.log_lik} {state}, so it cannot be evaluated.", *(w.message for w in warnings)])
            raise StanserveError("invalid_data", detail, variable=self.log_lik)

        efficiency = None if self.held_out else _relative_efficiency(fit)
        parts = list(
            draws.by_block(
                lambda block: predictive.pointwise(block.reshape(len(block), -1), efficiency), [variable], runner.cores
            )
        )
        points = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if not self.held_out:
            warnings += _pareto_warnings(points["pareto_k"], variable.column_names(), draws.layout.rows)
        found = Diagnostics(approximate=fit.job.method != "sample")
        return Summary(diagnostics=found, warnings=warnings, evaluation=predictive.totals(points))


def _relative_efficiency(fit: Fit) -> float:
    """As ArviZ: the mean over variables of the mean's effective sample size, as a share of the draws."""
    rows = (row for row in fit.summary.rows() if row.name != "lp__")
    sizes = [(row.sd / row.mcse_mean) ** 2 for row in rows if row.sd and row.mcse_mean]
    layout = fit.draws.layout
    return float(np.mean(sizes)) / layout.chains / layout.draws if sizes and layout.chains > 1 else 1.0


def _pareto_warnings(pareto_k: Floats, names: list[str], draws: int) -> list[Notice]:
    limit = min(1 - 1 / math.log10(draws), 0.7)
    high = [names[index] for index in np.argsort(-pareto_k) if pareto_k[index] > limit]
    if not high:
        return []
    message = (
        f"Pareto k is above {limit:.2f} for {len(high)} of {len(names)} observations ({listed(high, 20)}), so "
        "cross-validation is unreliable. Refit without each of them, or evaluate on held-out data."
    )
    return [Notice(code="high_pareto_k", message=message)]

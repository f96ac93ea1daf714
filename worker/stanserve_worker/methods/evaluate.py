"""Predictive measures from a pointwise log likelihood: cross-validation, WAIC, and loss on held-out data."""

import math

import numpy as np

from stanserve_common.problems import Notice, StanserveError, listed
from stanserve_common.summary import Diagnostics, Summary
from stanserve_core.options.prediction import EvaluateOptions
from stanserve_core.results.fits import Fit
from stanserve_modelling.diagnostics import predictive
from stanserve_modelling.outputs.layout import Floats
from stanserve_worker.methods.folds import held_out_densities
from stanserve_worker.methods.replay import replay
from stanserve_worker.workspace import Result, Workspace


def run(options: EvaluateOptions, workspace: Workspace) -> Result:
    fit = workspace.fit
    assert fit is not None
    draws, warnings = replay(workspace, fit, [options.log_lik])
    (variable,) = draws.layout.variables
    if variable.has_gaps or variable.shape.width == 0:
        state = "is NaN in some draws" if variable.has_gaps else "is empty"
        detail = " ".join([f"{options.log_lik} {state}, so it cannot be evaluated.", *(w.message for w in warnings)])
        raise StanserveError("invalid_data", detail, variable=options.log_lik)

    efficiency = None if options.held_out else _relative_efficiency(fit)
    parts = list(
        draws.by_block(
            lambda block: predictive.pointwise(block.reshape(len(block), -1), efficiency), [variable], workspace.cores
        )
    )
    points = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if options.folds:
        points["kfold"], doubts = held_out_densities(workspace, variable.shape.width)
        warnings += doubts
    elif not options.held_out:
        remedy = 'Evaluate with "options": {"folds": 10}' if fit.job.formula else "Refit without each of them"
        warnings += _pareto_warnings(points["pareto_k"], variable.column_labels(), draws.layout.rows, remedy)
    found = Diagnostics(approximate=fit.job.method != "sample")
    return Result(Summary(diagnostics=found, warnings=warnings, evaluation=predictive.totals(points)))


def _relative_efficiency(fit: Fit) -> float:
    """Return the mean over variables of the mean's effective sample size, as a share of the draws, as ArviZ does."""
    rows = (row for row in fit.summary.rows() if row.name != "lp__")
    sizes = [(row.sd / row.mcse_mean) ** 2 for row in rows if row.sd and row.mcse_mean]
    layout = fit.draws.layout
    return float(np.mean(sizes)) / layout.chains / layout.draws if sizes and layout.chains > 1 else 1.0


def _pareto_warnings(pareto_k: Floats, names: list[str], draws: int, remedy: str) -> list[Notice]:
    limit = min(1 - 1 / math.log10(draws), 0.7)
    high = [names[index] for index in np.argsort(-pareto_k) if pareto_k[index] > limit]
    if not high:
        return []
    message = (
        f"Pareto k is above {limit:.2f} for {len(high)} of {len(names)} observations ({listed(high, 20)}), so "
        f"this estimate of cross-validation is unreliable. {remedy}, or evaluate on held-out data."
    )
    return [Notice(code="high_pareto_k", message=message)]

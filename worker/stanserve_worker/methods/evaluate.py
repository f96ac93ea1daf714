"""Predictive measures from a pointwise log likelihood: cross-validation, WAIC, and loss on held-out data."""

import numpy as np

from stanserve_common.problems import StanserveError
from stanserve_common.summary import Diagnostics, Summary
from stanserve_core.jobs import inputs
from stanserve_core.options.prediction import EvaluateOptions
from stanserve_modelling.diagnostics import predictive
from stanserve_modelling.regression.posterior.checking import Fitted, explained_share
from stanserve_modelling.regression.stored import Stored
from stanserve_worker.methods.folds import add_folds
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

    efficiency = None if options.held_out else predictive.relative_efficiency(fit.summary.rows(), fit.draws.layout)
    parts = list(
        draws.by_block(
            lambda block: predictive.pointwise(block.reshape(len(block), -1), efficiency), [variable], workspace.cores
        )
    )
    points = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    evaluation = predictive.totals(points)
    if fit.job.formula and not options.held_out:
        stored = Stored.of(workspace.watch.retry_until_reachable(lambda: inputs.load(fit.store, fit.record))[1])
        evaluation.r_squared = explained_share(Fitted(stored, fit.draws))
        if options.folds:
            warnings += add_folds(evaluation, workspace, options.scheme(workspace.job.seed), stored)
    if not (options.folds or options.held_out):
        remedy = 'Evaluate with "options": {"folds": 10}' if fit.job.formula else "Refit without each of them"
        warnings += predictive.pareto_warnings(points["pareto_k"], variable.column_labels(), draws.layout.rows, remedy)
    found = Diagnostics(approximate=fit.job.method != "sample")
    return Result(Summary(diagnostics=found, warnings=warnings, evaluation=evaluation))

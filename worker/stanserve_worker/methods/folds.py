"""Gathers K-fold cross-validation from the batch of refits that the job has waited for."""

import numpy as np

from stanserve_common.problems import Notice, StanserveError, listed
from stanserve_common.summary import Evaluation, finite_or_none
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.results.fits import Fit
from stanserve_modelling.diagnostics import predictive
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.folds import Scheme
from stanserve_modelling.regression.stored import Stored
from stanserve_worker.workspace import Workspace


@np.errstate(all="ignore")
def add_folds(evaluation: Evaluation, workspace: Workspace, scheme: Scheme, stored: Stored) -> list[Notice]:
    """Add the refits' measures to an evaluation, and return any warning."""
    fold = scheme.deal(stored)
    densities, warnings = _held_out_densities(workspace, fold)
    evaluation.scheme, evaluation.pointwise_fold = scheme.kind, (fold + 1).tolist()
    evaluation.pointwise_group = (scheme.units(stored) + 1).tolist() if scheme.kind == "group" else None
    evaluation.pointwise_elpd_kfold, terms = list(map(finite_or_none, densities)), densities[fold >= 0]
    evaluation.elpd_kfold = finite_or_none(terms.sum())
    evaluation.elpd_kfold_se = finite_or_none(predictive.standard_error(terms, evaluation.pointwise_group))
    return warnings


def _held_out_densities(workspace: Workspace, fold: Integers) -> tuple[Floats, list[Notice]]:
    """Return each observation's log predictive density under the refit that left it out, or NaN if none did."""
    job, retry = workspace.job, workspace.watch.retry_until_reachable
    jobs = OwnedJobs(workspace.resources.ledger, [workspace.owner])
    refits = retry(lambda: [record for page in jobs.items(job.refits or "", 200) for record in page])
    densities = np.full(len(fold), np.nan)
    for number, record in enumerate(refits):
        if record.job.status != "succeeded":
            error = record.job.error
            detail = f"The refit without fold {number + 1} {f'failed. {error.detail}' if error else 'was canceled.'}"
            raise StanserveError(error.code if error else "conflict", detail)
        draws = Fit(workspace.resources.store, record, retry).draws
        blocks = draws.by_block(
            lambda block: predictive.pointwise(block.reshape(len(block), -1), None)["density"],
            [variable for variable in draws.layout.variables if variable.name == "log_lik"],
            workspace.cores,
        )
        densities[fold == number] = np.concatenate(list(blocks))
    doubtful = [str(number) for number, record in enumerate(refits, 1) if record.job.converged is False]
    message = f"The refit without fold {listed(doubtful)} did not converge, so elpd_kfold may be wrong."
    return densities, [Notice(code="refit_not_converged", message=message)] if doubtful else []

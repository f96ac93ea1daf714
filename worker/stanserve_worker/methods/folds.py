"""Gathers K-fold cross-validation from the batch of refits that the job has waited for."""

import numpy as np

from stanserve_common.problems import Notice, StanserveError, listed
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.results.fits import Fit
from stanserve_modelling.diagnostics import predictive
from stanserve_modelling.outputs.layout import Floats
from stanserve_worker.workspace import Workspace


def held_out_densities(workspace: Workspace, observations: int) -> tuple[Floats, list[Notice]]:
    """Return each observation's log predictive density under the refit that left it out, and any warning."""
    job, retry = workspace.job, workspace.watch.retry_until_reachable
    jobs = OwnedJobs(workspace.resources.ledger, [workspace.owner])
    refits = retry(lambda: [record for page in jobs.items(job.refits or "", 200) for record in page])
    fold, densities = predictive.fold_of_each_row(observations, len(refits), job.seed), np.empty(observations)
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

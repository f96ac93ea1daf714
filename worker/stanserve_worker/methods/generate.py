"""Generated quantities for a fit's draws, with new data: the posterior predictive distribution."""

from stanserve_common.problems import Notice
from stanserve_common.summary import Diagnostics, Summary, unjudged
from stanserve_core.options.prediction import GenerateOptions
from stanserve_core.results.fits import Fit
from stanserve_core.sources.forecast import Forecasting
from stanserve_modelling.diagnostics.columns import summarise
from stanserve_modelling.outputs.draws import Draws
from stanserve_worker.methods.replay import replay
from stanserve_worker.workspace import Result, Workspace


def run(options: GenerateOptions, workspace: Workspace) -> Result:
    fit = workspace.fit
    assert fit is not None
    if names := workspace.job.variables:
        result = summarised(workspace, fit, *replay(workspace, fit, names))
    else:
        result = Result(Summary(diagnostics=_diagnostics(fit, fit.draws), warnings=fit.doubts))
    if options.level and isinstance(computer := workspace.computer, Forecasting):
        found = computer.predictions(fit.draws, workspace.folder, options.level, workspace.cores.tick)
        result.summary.predictions = found
    return result


def summarised(workspace: Workspace, fit: Fit, draws: Draws, warnings: list[Notice]) -> Result:
    """Return the result of a job whose draws were worked out from a fit's."""
    kept = workspace.kept_variables(draws)
    rows = summarise(draws, kept, workspace.cores).rows(kept)
    found = _diagnostics(fit, draws)
    return Result(
        Summary(variables=unjudged(rows) if found.approximate else rows, diagnostics=found, warnings=warnings), draws
    )


def _diagnostics(fit: Fit, draws: Draws) -> Diagnostics:
    return Diagnostics(
        approximate=fit.job.method != "sample", chains=draws.layout.chains, draws_per_chain=draws.layout.draws
    )

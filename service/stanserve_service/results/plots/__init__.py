"""Pictures of a fit's draws."""

import math

from stanserve_common.plot_kinds import Kind
from stanserve_core.jobs.ledger import Ledger, connect
from stanserve_core.jobs.records import Record
from stanserve_core.results.fits import Fit
from stanserve_core.settings import Settings
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.diagnostics.prior_only import HEADLINE, is_prior_only
from stanserve_service.results.plots.choice import choose
from stanserve_service.results.predictive_check import find_checks


def drawn(settings: Settings, record: Record, kind: Kind, asked: list[str], format: str) -> bytes:
    """Return a plot's file. This runs in a helper process, which is the only one to load matplotlib."""
    from stanserve_service.results.plots import figures, predictive

    fit = Fit(ArtifactStore(settings, Ledger(connect(settings))), record)
    caution = HEADLINE if is_prior_only(fit.job) else None
    if kind == "ppc":
        checks = find_checks(fit.store, record, fit.draws.layout, math.inf)
        check = predictive.choose_check(checks, asked, fit.job.fit or fit.job.id)
        return figures.render(lambda figure: predictive.draw_check(figure, fit.draws, check), format, caution)
    chosen = choose(fit.draws, kind, asked)
    return figures.render(lambda figure: figures.draw_columns(figure, kind, chosen), format, caution)

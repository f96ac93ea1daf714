"""Pictures of a fit's draws."""

from stanserve.shared.plot_kinds import Kind
from stanserve_core.jobs.ledger import Ledger, connect
from stanserve_core.jobs.records import Record
from stanserve_core.results.fits import Fit
from stanserve_core.settings import Settings
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_service.plots.choice import choose


def drawn(settings: Settings, record: Record, kind: Kind, asked: list[str], format: str) -> bytes:
    """Runs in a helper process, which is the only one to load matplotlib."""
    chosen = choose(Fit(ArtifactStore(settings, Ledger(connect(settings))), record).draws, kind, asked)
    from stanserve_service.plots import figures

    return figures.render(kind, chosen, format)

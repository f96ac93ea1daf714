"""Pictures of a fit's draws."""

from stanserve_common.plot_kinds import Kind
from stanserve_core.jobs.records import Record
from stanserve_core.settings import Settings
from stanserve_service.results.predictive_check import Subject


def drawn(settings: Settings, record: Record, kind: Kind, asked: list[str], format: str) -> bytes:
    """Return a plot's file. This runs in a helper process, which is the only one to load matplotlib."""
    from stanserve_service.results.plots.kinds import picture

    return picture(Subject(settings, record), kind, asked, format)

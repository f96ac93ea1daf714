"""A fit's report: one HTML file with its pictures inside, which runs no script and asks for nothing."""

from stanserve_core.jobs.records import Record
from stanserve_core.settings import Settings
from stanserve_service.results.predictive_check import Subject

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def written(settings: Settings, record: Record) -> str:
    """This runs in a helper process, which is the only one to load matplotlib."""
    from stanserve_service.results.report.page import page

    return page(Subject(settings, record), POLICY)

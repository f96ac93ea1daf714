"""Reads a job's input to find its predictive checks."""

from stanserve_core.jobs import inputs
from stanserve_core.jobs.ledger import Ledger, connect
from stanserve_core.jobs.records import Record
from stanserve_core.settings import Settings
from stanserve_core.sources import source_of
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs.layout import Layout


def find_checks(store: ArtifactStore, record: Record, layout: Layout, most_simulated: float) -> list[Check]:
    task, data = inputs.load(store, record)
    return source_of(record.job).checks(record.job, task.model, data, layout, most_simulated)


def find_checks_apart(settings: Settings, record: Record, layout: Layout, most_simulated: float) -> list[Check]:
    """For a helper process, which has no store yet."""
    return find_checks(ArtifactStore(settings, Ledger(connect(settings))), record, layout, most_simulated)

"""What a worker process brings to every job."""

from collections.abc import Callable
from dataclasses import dataclass

from stanserve_core.jobs.ledger import Ledger
from stanserve_core.settings import Settings
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_core.toolchain.confinement import Confinement
from stanserve_worker.building.executables import Executables
from stanserve_worker.slots import Slots


@dataclass(frozen=True)
class WorkerResources:
    settings: Settings
    confinement: Confinement
    executables: Executables
    ledger: Ledger
    store: ArtifactStore
    slots: Slots
    show_progress: Callable[[], None]  # Tells the pool that the consumer is not hung.

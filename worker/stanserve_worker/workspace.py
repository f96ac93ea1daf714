"""What a method is given to run one job, and what it hands back."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stanserve_common.jobs import Job
from stanserve_common.summary import Summary
from stanserve_core.jobs.inputs import Task
from stanserve_core.results.fits import Fit
from stanserve_core.sources.base import Computer
from stanserve_modelling.cores import Cores
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Variable
from stanserve_modelling.outputs.naming import Naming
from stanserve_modelling.programs.models import Model
from stanserve_worker.building.executables import Executable
from stanserve_worker.chains import failures
from stanserve_worker.chains.checkpoints import CheckpointStore
from stanserve_worker.chains.output import Reader
from stanserve_worker.disk_guard import DiskGuard
from stanserve_worker.publisher import Publisher
from stanserve_worker.resources import WorkerResources
from stanserve_worker.watch import Watch

DATA_FILE = "data.json"
# An empty file costs an inode and a block, so that making files without end meets the output limit.
_LEAST_FILE_SIZE = 4096


@dataclass(frozen=True)
class Workspace:
    job: Job
    owner: str
    task: Task
    naming: Naming
    data_digest: bytes  # For a job that names a fit.
    computer: Computer | None
    fit: Fit | None  # The fit that the job names.
    executable: Executable
    folder: Path  # It holds the data file, and lasts as long as the attempt.
    resources: WorkerResources
    cores: Cores
    watch: Watch
    publisher: Publisher
    checkpoints: CheckpointStore
    has_one_mode: bool  # Whether its source can tell that the posterior has no other.
    _disk_guard: DiskGuard = field(default_factory=DiskGuard, init=False)

    @property
    def model(self) -> Model:
        return self.task.model_to_run

    def reader(self, folder: Path, names: Collection[str] | None = None) -> Reader:
        """Return a reader of what a process of the job's executable has written in a folder."""
        return Reader(self.model, self.naming, folder, self.resources.settings, names)

    def kept_variables(self, draws: Draws) -> list[Variable]:
        """Return the sampler's statistics and the variables that the job chose."""
        chosen = self.job.variables
        wanted = self.model.signature.outputs.keys() - self.model.on_demand if chosen is None else set(chosen)
        return [v for v in draws.layout.variables if v.role == "statistic" or v.name in wanted]

    def check_output(self, folders: Iterable[Path], exempt: int = 0) -> None:
        """Raise if the processes that write to these folders must stop. `exempt` bytes there do not count."""
        if sum(map(_bytes_in, folders)) - exempt > self.resources.settings.max_output:
            raise failures.output_limit(self.resources.settings)
        self._disk_guard.check(self.resources.store, self.resources.settings.min_free_disk, self.folder)


@dataclass(frozen=True)
class Result:
    summary: Summary
    draws: Draws | None = None
    files: dict[str, bytes] = field(default_factory=dict)  # To be stored beside the draws.
    options: dict[str, Any] = field(default_factory=dict)  # Those that were decided while the job ran.


def _bytes_in(folder: Path) -> int:
    total = 0
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                total += max(entry.stat().st_size, _LEAST_FILE_SIZE)
    return total

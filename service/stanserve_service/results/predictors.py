"""Keeps the fits that have lately been asked for predictions ready, within bounds on memory and disk."""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from tempfile import TemporaryFile

import anyio
import numpy as np

from stanserve_common.predictions import Predictions
from stanserve_common.problems import StanserveError, invalid_request, listed
from stanserve_core.jobs import inputs
from stanserve_core.jobs.records import Record
from stanserve_core.programs.setup import Stan
from stanserve_core.results.fits import Fit
from stanserve_core.settings import GIB, MIB
from stanserve_core.store import artifacts
from stanserve_modelling.diagnostics.prior_only import PRIOR_ONLY
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.posterior.linear import Posterior, needed_outputs
from stanserve_modelling.regression.posterior.predictions import Predictor, without_table
from stanserve_modelling.regression.stored import STORED, Stored
from stanserve_service.http.processes import Helpers
from stanserve_service.intake.prediction_request import PredictionRequest
from stanserve_service.intake.submitting import Intake
from stanserve_service.intake.uploads import SMALL_INPUT

MOST_MEMORY, MOST_DISK = 256 * MIB, 8 * GIB
# A larger output, such as the effects of many groups, is kept in a file, of which a request reads a few rows.
_LARGEST_IN_MEMORY = 16 * MIB
# What a byte of a fit's coding comes to as objects, and what a label adds to their indexes.
_BYTES_A_BYTE, _BYTES_A_LABEL = 10, 700
_LEAST_SIZE = MIB // 4
_SWEEP_SECONDS = 10


@dataclass
class _Entry:
    job: str
    lock: threading.Lock = field(default_factory=threading.Lock)
    predictor: Predictor | None = None
    memory: int = 0
    disk: int = 0


class Predictors:
    """The caller has read the fit's record for its account, so nothing is served on the strength of this cache."""

    def __init__(self, intake: Intake, helpers: Helpers, memory: int = MOST_MEMORY, disk: int = MOST_DISK) -> None:
        self._intake, self._helpers, self._memory, self._disk = intake, helpers, memory, disk
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # By results, with the last used at the end.
        self._lock = threading.Lock()

    def predict(self, record: Record, request: PredictionRequest) -> Predictions:
        """Call it in one of AnyIO's threads. The fit's account is charged that thread's time."""
        fit, began = Fit(self._intake.store, record), time.thread_time()
        if record.job.fit:
            raise invalid_request(f"Job {record.job.id} is not a fit. Name its own fit, {record.job.fit}.")
        if not record.job.formula:
            raise invalid_request("Predictions at once are for a fit of a formula. For any other, use method generate.")
        try:
            predictor = self._ready(fit)
            found = predictor.predict(
                request.table,
                has_groups=request.groups != "none",
                drop_missing=request.drop_missing,
                level=request.level,
                seed=record.job.seed if request.seed is None else request.seed,
            )
        finally:
            self._charge(record, time.thread_time() - began)
        found.warnings[:0] = fit.doubts + [PRIOR_ONLY] * predictor.stored.regression.prior_only
        return found

    async def sweep(self) -> None:
        """Free what is held for the fits that any process has deleted."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            if self._entries:
                with suppress(StanserveError):
                    await anyio.to_thread.run_sync(self.forget_deleted)

    def forget_deleted(self) -> None:
        with self._lock:
            held = {key: entry.job for key, entry in self._entries.items()}
        records = self._intake.ledger.read("job", list(held.values()))
        living = {fields["id"] for fields in records if "hidden" not in fields}
        with self._lock:
            for key in (key for key, job in held.items() if job not in living):
                self._entries.pop(key, None)

    @property
    def jobs(self) -> list[str]:
        """The fits that are held."""
        with self._lock:
            return [entry.job for entry in self._entries.values()]

    def _charge(self, record: Record, seconds: float) -> None:
        self._intake.ledger.call("charge_request", owner=record.owner, seconds=seconds)

    def _ready(self, fit: Fit) -> Predictor:
        key = fit.record.results
        with self._lock:
            entry = self._entries.setdefault(key, _Entry(fit.job.id))
            self._entries.move_to_end(key)
        with entry.lock:
            try:
                entry.predictor = entry.predictor or self._load(fit, lambda *sizes: self._make_room(entry, *sizes))
            except BaseException:
                with self._lock:
                    self._entries.pop(key, None)
                raise
            return entry.predictor

    def _make_room(self, entry: _Entry, memory: int, disk: int) -> None:
        if memory > self._memory or disk > self._disk:
            raise StanserveError("too_large", "This fit is too large to predict from at once. Use method generate.")
        with self._lock:
            entry.memory, entry.disk, held = memory, disk, self._entries
            for key in [key for key, other in held.items() if other is not entry]:
                is_memory_full = sum(each.memory for each in held.values()) > self._memory
                if is_memory_full or (held[key].disk and sum(each.disk for each in held.values()) > self._disk):
                    del held[key]

    def _load(self, fit: Fit, make_room: Callable[[int, int], None]) -> Predictor:
        draws, store = fit.draws, self._intake.store
        if inputs.stored_size(store, fit.record) <= SMALL_INPUT:
            line = _coding(store, fit.record)
        else:
            line, seconds = anyio.from_thread.run(self._helpers.run, _coding_apart, self._intake.stan, fit.record)
            self._charge(fit.record, seconds)
        make_room(memory := _LEAST_SIZE + _BYTES_A_BYTE * len(line), 0)
        stored = Stored.of({STORED: line})
        labels = sum(len(keys) * len(keys[0]) for keys in stored.coding.groups.values())
        memory += _BYTES_A_LABEL * (labels + sum(map(len, stored.coding.compared.values())))
        names = needed_outputs(stored.shape)
        if missing := [name for name in names if name not in draws.spans]:
            detail = f"Job {fit.job.id} did not keep {listed(missing)}. Use a fit whose `variables` include that."
            raise invalid_request(detail)
        column = 8 * draws.layout.chains * draws.layout.draws
        sizes = {name: column * len(draws.spans[name]) for name in names}
        large = {name for name in names if sizes[name] > _LARGEST_IN_MEMORY}
        disk = sum(sizes[name] for name in large)
        # New groups need the roots of the covariances, which are as large as their matrices.
        roots = 2 * sizes.get("group_cor", 0) + sizes.get("group_sd", 0)
        make_room(memory + sum(sizes.values()) - disk + roots, disk)
        if disk:
            store.require_room(needed=disk)
        outputs = {name: self._in_file(draws, name) if name in large else _in_memory(draws, name) for name in names}
        return Predictor(stored, Posterior(outputs.__getitem__))

    def _in_file(self, draws: Draws, name: str) -> Floats:
        """The file goes with its array. Writing to a map of it would end the process on a full disk."""
        try:
            with TemporaryFile(dir=self._intake.settings.scratch_dir) as file:
                for tile in draws.tiles([each for each in draws.layout.variables if each.name == name]):
                    file.write(tile.tobytes())
                file.flush()
                return np.asarray(np.memmap(file, float, "r")).reshape(len(draws.spans[name]), -1)
        except OSError as error:
            raise artifacts.disk_full() if artifacts.is_disk_full(error) else error from None


def _in_memory(draws: Draws, name: str) -> Floats:
    values = draws.gather([draws.spans[name]]) if draws.spans[name] else np.empty(0)
    return np.ascontiguousarray(values).reshape(-1, draws.layout.chains * draws.layout.draws)


def _coding(store: artifacts.ArtifactStore, record: Record) -> bytes:
    return without_table(Stored.of(inputs.load(store, record)[1])).line()[STORED]


def _coding_apart(stan: Stan, record: Record) -> tuple[bytes, float]:
    """For a helper process. It also returns the seconds that it took."""
    began = time.process_time()
    return _coding(Intake(stan).store, record), time.process_time() - began

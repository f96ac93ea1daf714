"""Keeps a running job's state and files in the store, so that a later attempt on any host can go on from them."""

import secrets
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import BaseModel, ValidationError

from stanserve_common.problems import StanserveError
from stanserve_core import logs
from stanserve_core.jobs.leases import Attempt
from stanserve_core.jobs.migration import can_resume
from stanserve_core.jobs.records import Record
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_worker.watch import Watch, retry_until_reachable

_INTERVAL_SECONDS = 5
_LARGEST_SHARE_OF_TIME = 0.03
_PIECE_BYTES = 2**24
_Retry = Callable[[Callable[[], bool]], bool]


@dataclass(frozen=True)
class LocalFile:
    """A file to keep. While its version stays the same, it only grows, so only its new end is stored."""

    path: Path
    size: int
    version: int = 0


@dataclass(frozen=True)
class Snapshot:
    state: str
    files: Sequence[LocalFile]
    work: int  # It rises whenever there is something new to keep.


class _StoredFile(BaseModel):
    version: int
    size: int = 0
    pieces: list[tuple[str, int]] = []  # Each object's name, and its CRC-32.


class _Manifest(BaseModel):
    format_version: Literal[2] = 2
    build: str
    state: str = ""
    work: int = 0
    files: dict[str, _StoredFile] = {}

    def objects(self) -> set[str]:
        return {name for file in self.files.values() for name, _ in file.pieces}


class UnusableCheckpoint(Exception):
    """The job has a checkpoint that this attempt cannot go on from. The message says why."""


class CheckpointStore:
    """Objects have names that no other attempt uses, and count only once the job's record names their manifest."""

    def __init__(self, store: ArtifactStore, attempt: Attempt, record: Record, watch: Watch, build: str) -> None:
        self._store = store
        self._attempt = attempt
        self._watch = watch
        self._prefix = record.checkpoints
        self._manifest_name = record.checkpoint
        self._saved = _Manifest(build=build)
        self._no_room: StanserveError | None = None  # Why the latest save failed, if it was for that.
        self._due = time.monotonic() + _INTERVAL_SECONDS
        self._saving: threading.Thread | None = None
        self._carried: list[LocalFile] = []

    def carry(self, path: Path) -> None:
        """Keep a file that never changes with every checkpoint."""
        self._carried.append(LocalFile(path, path.stat().st_size))

    def carried(self, name: str) -> bytes | None:
        """Return such a file of an earlier attempt's. If there is none to be had, `restore` says why."""
        with suppress(UnusableCheckpoint):
            if self._manifest_name and (stored := self._read_manifest(self._manifest_name).files.get(name)):
                return b"".join(self._pieces(stored))
        return None

    def restore(self, folder: Path) -> str | None:
        """Put an earlier attempt's files into a folder and return its state, or return None if it left nothing."""
        if self._manifest_name is None:
            return None
        manifest = self._read_manifest(self._manifest_name)
        for name, stored in manifest.files.items():
            with (folder / Path(name).name).open("wb") as file:
                file.writelines(self._pieces(stored))
        self._saved = manifest.model_copy(update={"build": self._saved.build})
        return manifest.state

    def _read_manifest(self, name: str) -> _Manifest:
        try:
            manifest = _Manifest.model_validate_json(self._get(name))
        except ValidationError:
            raise UnusableCheckpoint("its checkpoint could not be read") from None
        if not can_resume(manifest.build, self._saved.build):
            raise UnusableCheckpoint("its checkpoint is from another build of the service, or another processor")
        return manifest

    def _pieces(self, stored: _StoredFile) -> Iterator[bytes]:
        for piece, checksum in stored.pieces:
            self._watch.check()
            if zlib.crc32(content := self._get(piece)) != checksum:
                raise UnusableCheckpoint("its checkpoint is damaged")
            yield content

    def save_if_due(self, snapshot: Callable[[], Snapshot]) -> None:
        """Now and then, save in the background, so that the chains do not wait for the store."""
        if time.monotonic() >= self._due and not (self._saving and self._saving.is_alive()):
            self._saving = threading.Thread(target=self._prepare(snapshot(), lambda act: act()), daemon=True)
            self._saving.start()

    def save_last(self, snapshot: Snapshot) -> None:
        """Save before the attempt ends. At a shutdown, this waits a little for Redis, which may be restarting."""
        self.settle()
        self._prepare(snapshot, lambda act: retry_until_reachable(act, self._watch.grace_period()))()
        if self._no_room and self._watch.orders.should_pause:  # It would lose its work at every turn.
            raise self._no_room

    def settle(self) -> None:
        if self._saving:
            self._saving.join()

    def _get(self, name: str) -> bytes:
        try:
            return self._watch.retry_until_reachable(lambda: self._store.get(f"{self._prefix}/{name}"))
        except StanserveError as error:
            if error.problem.code != "not_found":
                raise
            raise UnusableCheckpoint("its checkpoint is missing from the store") from None

    def _prepare(self, snapshot: Snapshot, retry: _Retry) -> Callable[[], None]:
        """Open the files now, since the chains may replace them, and return the function that saves them."""
        snapshot = replace(snapshot, files=[*snapshot.files, *self._carried])
        opened, began, spent = ExitStack(), time.monotonic(), self._watch.spent
        sources = [opened.enter_context(file.path.open("rb")) for file in snapshot.files]

        def save() -> None:
            with opened:
                try:
                    if snapshot.work > self._saved.work:
                        self._save(snapshot, sources, spent, retry)
                    self._no_room = None
                except Exception as error:  # The job can do without, and the next save tries again.
                    reason = type(error).__name__
                    if isinstance(error, StanserveError):
                        reason = error.problem.code
                        self._no_room = error if reason == "storage_full" else None
                    logs.warning("checkpoint.failed", job=self._attempt.id, reason=reason)
            self._due = began + max(_INTERVAL_SECONDS, (time.monotonic() - began) / _LARGEST_SHARE_OF_TIME)

        return save

    def _stored_so_far(self, file: LocalFile) -> _StoredFile:
        earlier = self._saved.files.get(file.path.name)
        is_same = earlier is not None and earlier.version == file.version
        return earlier.model_copy(deep=True) if earlier and is_same else _StoredFile(version=file.version)

    def _save(self, snapshot: Snapshot, sources: Sequence[BinaryIO], spent: float, retry: _Retry) -> None:
        files = {file.path.name: self._stored_so_far(file) for file in snapshot.files}
        added = len(snapshot.state) + sum(file.size - files[file.path.name].size for file in snapshot.files)
        if not retry(lambda: self._attempt.announce_checkpoint(added)):
            return
        pending: dict[str, bytes] = {}
        for file, source in zip(snapshot.files, sources, strict=True):
            stored = files[file.path.name]
            source.seek(stored.size)
            while content := source.read(min(_PIECE_BYTES, file.size - stored.size)):
                pending[name := secrets.token_hex(6)] = content
                stored.pieces.append((name, zlib.crc32(content)))
                stored.size += len(content)
                if sum(map(len, pending.values())) >= _PIECE_BYTES:
                    self._store.put(self._prefix, pending)
                    pending = {}
        manifest = _Manifest(build=self._saved.build, state=snapshot.state, work=snapshot.work, files=files)
        name, text = f"{secrets.token_hex(6)}.json", manifest.model_dump_json().encode()
        self._store.put(self._prefix, pending | {name: text})

        # If the attempt is still current after this listing, nothing in it is a later attempt's.
        found, own = self._store.names(self._prefix), {name, *manifest.objects()}
        size = len(text) + sum(stored.size for stored in files.values())
        if retry(lambda: self._attempt.save(name, spent, size)):
            unwanted = found - own
            self._saved, self._manifest_name = manifest, name
        else:
            unwanted = own - self._saved.objects()
        with suppress(StanserveError):  # The next save removes them, or the end of the job.
            self._store.remove(self._prefix, unwanted)

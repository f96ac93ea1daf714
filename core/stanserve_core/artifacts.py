"""The artifact store: inputs, draws, summaries and logs, in a folder or in S3-compatible storage."""

import errno
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from stanserve_core import logs
from stanserve_core.problems import StanserveError, clip
from stanserve_core.settings import Settings


def disk_full() -> StanserveError:
    return StanserveError(
        "storage_full", "The service's disk is nearly full. Delete finished jobs, or ask for more space."
    )


def is_disk_full(error: Exception) -> bool:
    """By the message, since the storage library's errors carry no number."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _reached(*, reading: bool = False) -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        if reading and isinstance(error, FileNotFoundError):
            raise StanserveError("not_found", "What was stored for this request has been deleted.") from None
        if is_disk_full(error):
            raise disk_full() from None
        logs.warning("store.unreachable", reason=clip(str(error).partition("\n")[0], 300))
        raise StanserveError("unavailable", "The artifact store cannot be reached. Try again.") from None


class ArtifactStore:
    """Objects are written whole or not at all, and are durable once `put` returns."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder: Path | None = None
        self._store: LocalStore | S3Store
        if settings.store_url.startswith("s3://"):
            # Callers decide how long an outage is worth waiting for, so the library gives up early.
            self._store = S3Store.from_url(
                settings.store_url,
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
                client_options={
                    "connect_timeout": "3s",
                    "read_timeout": "10s",
                    "timeout": "300s",
                    # Given any options, the library no longer reads this one from the environment.
                    "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("1", "true"),
                },
            )
        else:
            self._folder = Path(settings.store_url.removeprefix("file://")).expanduser().resolve()
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._store = LocalStore(self._folder)
        settings.scratch_dir.mkdir(mode=0o700, parents=True, exist_ok=True)

    def put(self, prefix: str, objects: Mapping[str, bytes | Path]) -> None:
        with _reached():
            for name, content in objects.items():
                obstore.put(self._store, f"{prefix}/{name}", content, max_concurrency=2)
            if self._folder:
                for name in objects:
                    sync(self._folder / prefix / name)
                for folder in (Path(prefix), *Path(prefix).parents):
                    sync(self._folder / folder)

    def get(self, key: str, span: tuple[int, int] | None = None) -> bytes:
        with _reached(reading=True):
            if span is None:
                return obstore.get(self._store, key).bytes().to_bytes()
            if span[0] == span[1]:
                return b""
            return obstore.get_range(self._store, key, start=span[0], end=span[1]).to_bytes()

    def delete(self, prefix: str) -> None:
        """Remove everything under a prefix."""
        with _reached(), suppress(FileNotFoundError):
            if self._folder is None:
                for page in obstore.list(self._store, f"{prefix}/", chunk_size=1000):
                    obstore.delete(self._store, [entry["path"] for entry in page])
                return
            # The library lists neither folders nor the half-written files of a killed process.
            shutil.rmtree(self._folder / prefix)
            if prefix.count("/") > 1:
                with suppress(OSError):
                    (self._folder / prefix).parent.rmdir()

    def require_room(self, share: float = 1.0, needed: int = 0) -> None:
        """Refuse when a disk would have less free than `share` of the reserve."""
        for folder in filter(None, (self._folder, self._settings.scratch_dir)):
            with _reached():
                free = shutil.disk_usage(folder).free
            if free - needed < self._settings.min_free_disk * share:
                raise disk_full()

    def probe(self) -> None:
        """Raise unless the store takes a write now."""
        self.require_room()
        with _reached():
            obstore.put(self._store, "probe", b"")

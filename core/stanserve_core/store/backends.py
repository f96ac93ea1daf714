"""The two places where artifacts can live. Each writes an object whole or not at all, and durably."""

import errno
import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import obstore
from obstore.store import S3Store

_UPLOADS = 8
_SMALL_UPLOAD = 2**17
PROBE = "probe"


def open_place(url: str) -> "Folder | Bucket":
    return Bucket(url) if url.startswith("s3://") else Folder(url)


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    """Not the library's, which neither flushes nor removes the half-written files of a killed process."""

    def __init__(self, url: str) -> None:
        self.root = Path(url.removeprefix("file://")).expanduser().resolve()
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def put(self, prefix: str, objects: Mapping[str, bytes]) -> None:
        folder, mark = self.root / prefix, secrets.token_hex(4)
        holders = [Path(prefix), *Path(prefix).parents]
        if len(holders) > 3 and folder.parent.exists():
            del holders[2:]  # A job's own folder was made durable with its input.
        folder.mkdir(parents=True, exist_ok=True)
        drafts = {name: folder / f"{name}#{mark}" for name in objects}
        try:
            for name, draft in drafts.items():
                with draft.open("wb") as file:
                    file.write(objects[name])
                    file.flush()
                    # This starts the write. Starting all before waiting for any halves the wait.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for draft in drafts.values():  # A rename between two flushes would give the second the folder to write.
                sync(draft)
            for name, draft in drafts.items():
                draft.replace(folder / name)
        except OSError:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
            raise
        for holder in holders:
            sync(self.root / holder)

    def get(self, key: str, span: tuple[int, int] | None) -> bytes:
        with (self.root / key).open("rb") as file:
            file.seek(span[0] if span else 0)
            return file.read(span[1] - span[0] if span else -1)

    def size(self, key: str) -> int:
        return (self.root / key).stat().st_size

    def has(self, key: str) -> bool:
        return (self.root / key).exists()

    def keys(self, prefix: str) -> Iterator[str]:
        for folder, _, names in os.walk(self.root / prefix):
            yield from (str(Path(folder, name).relative_to(self.root)) for name in names)

    def delete(self, prefix: str) -> None:
        # Others may be writing or removing files meanwhile, so what counts is whether anything is left.
        shutil.rmtree(self.root / prefix, ignore_errors=True)
        if (self.root / prefix).exists():
            raise OSError(errno.ENOTEMPTY, f"Some files under {prefix} could not be removed")
        if prefix.count("/") > 1:
            with suppress(OSError):
                (self.root / prefix).parent.rmdir()

    def remove(self, prefix: str, names: Collection[str]) -> None:
        for name in names:
            (self.root / prefix / name).unlink(missing_ok=True)
        for folder in (self.root / prefix, (self.root / prefix).parent):
            with suppress(OSError):
                folder.rmdir()

    def probe(self) -> None:
        (self.root / PROBE).write_bytes(b"")


class Bucket:
    def __init__(self, url: str) -> None:
        self._store = self._connect(url, "10s")
        # The library's limit on reading also runs while a body is being sent, which a slow uplink would never beat.
        self._patient_store = self._connect(url, "300s")

    @staticmethod
    def _connect(url: str, read_timeout: str) -> S3Store:
        # Callers decide how long an outage is worth waiting for, so the library gives up early.
        return S3Store.from_url(
            url,
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
            client_options={
                "connect_timeout": "3s",
                "read_timeout": read_timeout,
                "timeout": "300s",
                # Given any options, the library no longer reads this one from the environment.
                "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("1", "true"),
            },
        )

    def put(self, prefix: str, objects: Mapping[str, bytes]) -> None:
        def upload(name: str) -> None:
            store = self._store if len(objects[name]) < _SMALL_UPLOAD else self._patient_store
            obstore.put(store, f"{prefix}/{name}".lstrip("/"), objects[name], max_concurrency=2)

        with ThreadPoolExecutor(_UPLOADS) as uploaders:
            list(uploaders.map(upload, objects))

    def get(self, key: str, span: tuple[int, int] | None) -> bytes:
        if span is None:
            return obstore.get(self._store, key).bytes().to_bytes()
        if span[0] == span[1]:
            return b""
        return obstore.get_range(self._store, key, start=span[0], end=span[1]).to_bytes()

    def size(self, key: str) -> int:
        return obstore.head(self._store, key)["size"]

    def has(self, key: str) -> bool:
        with suppress(FileNotFoundError):
            return self.size(key) >= 0
        return False

    def keys(self, prefix: str) -> Iterator[str]:
        for page in obstore.list(self._store, f"{prefix}/" if prefix else None, chunk_size=1000):
            yield from (entry["path"] for entry in page)

    def delete(self, prefix: str) -> None:
        for page in obstore.list(self._store, f"{prefix}/", chunk_size=1000):
            obstore.delete(self._store, [entry["path"] for entry in page])

    def remove(self, prefix: str, names: Collection[str]) -> None:
        obstore.delete(self._store, [f"{prefix}/{name}" for name in names])

    def probe(self) -> None:
        obstore.put(self._store, PROBE, b"")

"""Makes a backup: Redis at one moment, and then the files that its records name, which do not change."""

import hashlib
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import orjson
import redis
from obstore.exceptions import BaseError
from pydantic import SecretStr

from stanserve_common.problems import StanserveError, listed
from stanserve_core import scratch
from stanserve_core.jobs import datasets
from stanserve_core.jobs.inputs import INPUT, SUMMARY
from stanserve_core.jobs.ledger import Ledger, connect, reaching_redis
from stanserve_core.locks import Lock
from stanserve_core.settings import Settings
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_core.store.backends import PROBE, Bucket, Folder, open_place, sync
from stanserve_core.store.identity import IDENTITY
from stanserve_core.toolchain.install import Report, install
from stanserve_core.toolchain.paths import Toolchain
from stanserve_service.operations.backup import contents, snapshot
from stanserve_service.operations.serve import private_redis

_HOLD = "stanserve:backing_up"  # While this key exists, nothing that was deleted leaves the store.
_HOLD_SECONDS = snapshot.LEASE_SECONDS
UNNAMED = "unnamed-files.txt"


def back_up(settings: Settings, path: Path, say: Report) -> None:
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise StanserveError("conflict", f"{path} exists already. Name a new folder for the backup.")
    if settings.redis_url is None and not (settings.data_dir / "redis").exists():
        raise StanserveError("not_found", f"No service has used {settings.data_dir}. Pass its --data-dir.")
    with ExitStack() as stack, reaching_redis():
        if settings.redis_url is None:
            settings = settings.model_copy(update={"redis_url": SecretStr(private_redis.url(settings))})
            if is_stopped := Lock.take(settings.data_dir / "serve.lock"):
                stack.enter_context(is_stopped)
                install(toolchain := Toolchain.locate(settings), settings.conda_channel, say)
                stack.enter_context(private_redis.running(settings, toolchain))
        ledger = Ledger(stack.enter_context(connect(settings)))
        ArtifactStore(settings, ledger).probe()
        stack.enter_context(_holding(ledger.connection))
        # It is made under another name, so that an interrupted backup cannot be taken for a whole one.
        work = stack.enter_context(scratch.folder(path.parent / f".{path.name}.partial"))
        (draft := work / "backup").mkdir()
        named = _Named()
        with (draft / contents.RECORDS).open("wb") as file:
            for key in snapshot.keys_at_one_moment(ledger, work):
                named.add(key)
                file.writelines(orjson.dumps(command) + b"\n" for command in contents.commands(key))
        place = open_place(settings.store_url)
        copied, others = _copy(place, named, draft)
        unnamed = _still_unnamed(ledger, place, [other for other in others if not named.knows(other)])
        _seal(draft, unnamed)
        draft.rename(path)
        sync(path.parent)
    with suppress(OSError):
        work.parent.rmdir()
    say(f"Saved {named.jobs:,} jobs and {len(copied):,} files in {path}.")
    if unnamed:
        say(f"No record names {len(unnamed):,} files, which were left where they are. {path / UNNAMED} lists them.")
    if missing := sorted(named.required - copied):
        raise StanserveError("not_found", f"The store has lost files that records name: {listed(missing)}.")


@contextmanager
def _holding(live: redis.Redis) -> Iterator[None]:
    """Hold back deletions from the store, and keep any snapshot alive."""
    if not live.set(_HOLD, 1, ex=_HOLD_SECONDS, nx=True):
        raise StanserveError("conflict", f"Another backup is running, or was killed in the last {_HOLD_SECONDS} s.")
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_HOLD_SECONDS / 10):
            with suppress(redis.RedisError):
                live.set(_HOLD, 1, ex=_HOLD_SECONDS)
                live.expire(snapshot.EARLIER, _HOLD_SECONDS)

    (renewing := threading.Thread(target=renew)).start()
    try:
        yield
    finally:
        done.set()
        renewing.join()
        live.delete(_HOLD)


class _Named:
    """The parts of the store that a Redis's records name."""

    def __init__(self) -> None:
        self.jobs = 0
        self.folders: set[str] = set()  # Those whose files belong to a record.
        self.required: set[str] = set()
        self._pinned: set[str] = set()
        self._trash: set[str] = set()

    def add(self, key: contents.Key) -> None:
        fields = key.members
        if key.name == "stanserve:pins":
            self._pinned = set(fields)
        elif key.name == "stanserve:trash":
            self._trash = set(map(_home, fields))
        elif key.name.startswith("stanserve:dataset:") and (home := fields.get("home")):
            self.folders.add(home)
            self.required.add(f"{home}/{datasets.FILE}")
        elif key.name.startswith(("stanserve:job:", "stanserve:model:")) and (home := fields.get("home")):
            results = f"{home}/{fields.get('token')}"
            self.folders |= {home, results, f"{home}/checkpoint-{fields.get('id')}"}
            if key.name.startswith("stanserve:job:") and "hidden" not in fields:
                self.jobs += 1
                self.required.add(f"{home}/{INPUT}")
                if fields["status"] == "succeeded":
                    self.required.add(f"{results}/{SUMMARY}")

    def needs(self, key: str) -> bool:
        is_draft = "#" in key
        return key == IDENTITY or (
            not is_draft and (key.rpartition("/")[0] in self.folders or _home(key) in self._pinned)
        )

    def knows(self, key: str) -> bool:
        return key == PROBE or _home(key) in self.folders or _home(key) in self._trash


def _home(key: str) -> str:
    return "/".join(key.split("/")[:2])


def _still_unnamed(ledger: Ledger, place: Bucket | Folder, files: list[str]) -> list[str]:
    """Leave out the files of work that was accepted after the snapshot."""
    named = _Named()
    for key in snapshot.changing_keys(ledger) if files else ():
        named.add(key)
    return [file for file in files if not named.knows(file) and place.has(file)]


def _copy(place: Bucket | Folder, named: _Named, backup: Path) -> tuple[set[str], list[str]]:
    """Copy the files that are needed, and return their keys and those of the others."""
    copied, others = set(), []
    try:
        # A running job replaces its checkpoint now and then. If it is missed, the job starts again.
        for key in sorted(place.keys(""), key=lambda key: "/checkpoint-" not in key):
            if not named.needs(key):
                others.append(key)
                continue
            with suppress(FileNotFoundError):
                content = place.get(key, None)
                (target := backup / contents.FILES / key).parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
                copied.add(key)
    except BaseError as error:
        raise StanserveError("unavailable", f"The store could not be read: {str(error).splitlines()[0]}") from None
    return copied, others


def _seal(backup: Path, unnamed: list[str]) -> None:
    manifest = contents.Manifest()
    for path in filter(Path.is_file, sorted(backup.rglob("*"))):
        with path.open("rb") as file:
            manifest.sha256[str(path.relative_to(backup))] = hashlib.file_digest(file, "sha256").hexdigest()
    (backup / contents.MANIFEST).write_text(manifest.model_dump_json(indent=1))
    if unnamed:
        (backup / UNNAMED).write_text("".join(f"{key}\n" for key in sorted(unnamed)), errors="surrogateescape")
    subprocess.run(["sync", "--file-system", backup], check=True)

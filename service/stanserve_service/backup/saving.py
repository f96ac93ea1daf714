"""Makes a backup: Redis at one moment, and then the files that its records name, which do not change."""

import hashlib
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson
import redis
from obstore.exceptions import BaseError
from pydantic import SecretStr

from stanserve.shared.problems import StanserveError, listed
from stanserve_core import scratch
from stanserve_core.jobs.inputs import INPUT, SUMMARY
from stanserve_core.jobs.ledger import Ledger, connect, reaching_redis, redis_url
from stanserve_core.locks import Lock
from stanserve_core.settings import Settings
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_core.store.backends import PROBE, Bucket, Folder, open_place, sync
from stanserve_core.store.identity import IDENTITY
from stanserve_core.toolchain.install import Report, install
from stanserve_core.toolchain.paths import Toolchain
from stanserve_service.backup import contents
from stanserve_service.serve import private_redis

_HOLD = "stanserve:backing_up"  # While this key exists, nothing that was deleted leaves the store.
_HOLD_SECONDS = 60
UNNAMED = "unnamed-files.txt"


def back_up(settings: Settings, path: Path, say: Report) -> None:
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise StanserveError("conflict", f"{path} exists already. Name a new folder for the backup.")
    if settings.redis_url is None and not (settings.data_dir / "redis").exists():
        raise StanserveError("not_found", f"No service has used {settings.data_dir}. Pass its --data-dir.")
    toolchain = Toolchain.locate(settings)
    install(toolchain, settings.conda_channel, say)
    with ExitStack() as stack, reaching_redis():
        if settings.redis_url is None:
            settings = settings.model_copy(update={"redis_url": SecretStr(private_redis.url(settings))})
            if is_stopped := Lock.take(settings.data_dir / "serve.lock"):
                stack.enter_context(is_stopped)
                stack.enter_context(
                    private_redis.running(private_redis.command(settings, toolchain), redis_url(settings))
                )
        live = stack.enter_context(connect(settings))
        ArtifactStore(settings, Ledger(live)).probe()
        stack.enter_context(_holding_deletions(live))
        # It is made under another name, so that an interrupted backup cannot be taken for a whole one.
        work = stack.enter_context(scratch.folder(path.parent / f".{path.name}.partial"))
        with _snapshot(settings, toolchain, work) as then:
            (draft := work / "backup").mkdir()
            with (draft / contents.RECORDS).open("wb") as file:
                file.writelines(orjson.dumps(command) + b"\n" for command in contents.commands(then))
            named = _Named(then)
        place = open_place(settings.store_url)
        copied, others = _copy(place, named, draft)
        still_named = _Named(live)
        unnamed = [key for key in others if not named.knows(key) and not still_named.knows(key) and place.has(key)]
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
def _holding_deletions(live: redis.Redis) -> Iterator[None]:
    if not live.set(_HOLD, 1, ex=_HOLD_SECONDS, nx=True):
        raise StanserveError("conflict", f"Another backup is running, or was killed in the last {_HOLD_SECONDS} s.")
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_HOLD_SECONDS / 10):
            with suppress(redis.RedisError):
                live.set(_HOLD, 1, ex=_HOLD_SECONDS)

    (renewing := threading.Thread(target=renew)).start()
    try:
        yield
    finally:
        done.set()
        renewing.join()
        live.delete(_HOLD)


@contextmanager
def _snapshot(settings: Settings, toolchain: Toolchain, folder: Path) -> Iterator[redis.Redis]:
    """Give a private copy of Redis, fetched as a replica would fetch it, which holds up nobody."""
    found: dict[str, Any] = dict(redis.connection.parse_url(redis_url(settings)))  # type: ignore[no-untyped-call]
    flags = {"-s": "path", "-h": "host", "-p": "port", "--user": "username", "--cacert": "ssl_ca_certs"}
    command = [str(toolchain.redis_server.with_name("redis-cli")), "--rdb", str(folder / "dump.rdb")]
    command += [word for flag, name in flags.items() if name in found for word in (flag, str(found[name]))]
    command += ["--tls"] if redis_url(settings).startswith("rediss:") else []
    password = {"REDISCLI_AUTH": found["password"]} if "password" in found else {}
    if (done := subprocess.run(command, env=password, capture_output=True, text=True)).returncode != 0:
        detail = f"Redis gave no snapshot, for which its user needs the SYNC command: {done.stderr.strip()[-300:]}"
        raise StanserveError("unavailable", detail)
    url = f"{private_redis.socket_url(folder)}?db={found.get('db', 0)}"
    with private_redis.running(private_redis.local_command(folder, toolchain), url) as connection:
        yield connection


class _Named:
    """The parts of the store that a Redis's records name."""

    def __init__(self, connection: Any) -> None:
        self.jobs = 0
        self.folders: set[str] = set()  # Those whose files belong to a record.
        self.required: set[str] = set()
        self._pinned = {home.decode() for home in connection.hkeys("stanserve:pins")}
        for kind in ("job", "model"):
            keys = list(set(connection.scan_iter(f"stanserve:{kind}:*", 1000)))
            for first in range(0, len(keys), 1000):
                with connection.pipeline(transaction=False) as pipeline:
                    for key in keys[first : first + 1000]:
                        pipeline.hmget(key, "home", "id", "token", "status", "hidden")
                    for fields in pipeline.execute():
                        self._add(kind, *((value or b"").decode() for value in fields))
        self._trash = {_home(prefix.decode()) for prefix in connection.zrange("stanserve:trash", 0, -1)}

    def _add(self, kind: str, home: str, id: str, token: str, status: str, hidden: str) -> None:
        self.folders |= {home, f"{home}/{token}", f"{home}/checkpoint-{id}"}
        if kind == "job" and home and not hidden:
            self.jobs += 1
            self.required |= {f"{home}/{INPUT}", *([f"{home}/{token}/{SUMMARY}"] if status == "succeeded" else [])}

    def needs(self, key: str) -> bool:
        is_draft = "#" in key
        return key == IDENTITY or (
            not is_draft and (key.rpartition("/")[0] in self.folders or _home(key) in self._pinned)
        )

    def knows(self, key: str) -> bool:
        return key == PROBE or _home(key) in self.folders or _home(key) in self._trash


def _home(key: str) -> str:
    return "/".join(key.split("/")[:2])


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

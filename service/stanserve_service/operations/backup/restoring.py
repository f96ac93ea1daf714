"""Fills an empty service from a backup. Files go first, so that no record ever names a missing one."""

import hashlib
from contextlib import ExitStack
from itertools import islice
from pathlib import Path, PurePosixPath

import orjson
import redis
from obstore.exceptions import BaseError
from pydantic import ValidationError

from stanserve_common.problems import StanserveError
from stanserve_core.jobs.ledger import connect, reaching_redis
from stanserve_core.settings import Settings
from stanserve_core.store.backends import PROBE, Bucket, Folder, open_place
from stanserve_core.store.identity import IDENTITY
from stanserve_core.toolchain.install import Report, install
from stanserve_core.toolchain.paths import Toolchain
from stanserve_service.operations.backup import contents
from stanserve_service.operations.serve import private_redis

_UNFINISHED = "stanserve-restoring"  # It lets a restore that was interrupted be run again.


def restore_from(settings: Settings, path: Path, say: Report) -> None:
    keys = _checked_keys(path)
    with ExitStack() as stack, reaching_redis():
        stack.enter_context(private_redis.lock_data_folder(settings))
        if settings.redis_url is None:
            install(toolchain := Toolchain.locate(settings), settings.conda_channel, say)
            connection = stack.enter_context(private_redis.running(settings, toolchain))
        else:
            connection = stack.enter_context(connect(settings))
        place = open_place(settings.store_url)
        try:
            _require_empty(connection, place, path, keys)
            connection.set(_UNFINISHED, 1)
            for key in keys:
                prefix, _, name = key.rpartition("/")
                place.put(prefix, {name: (path / contents.FILES / key).read_bytes()})
        except BaseError as error:
            raise StanserveError("unavailable", f"The store refused a file: {str(error).splitlines()[0]}") from None
        _write_records(connection, path / contents.RECORDS)
        connection.delete(_UNFINISHED)
    say(f"Restored the records and {len(keys):,} files. Start the service.")


def _checked_keys(path: Path) -> list[str]:
    """Check every file of a backup against its manifest, and return the keys of the stored ones."""
    try:
        manifest = contents.Manifest.model_validate_json((path / contents.MANIFEST).read_bytes())
    except (OSError, ValidationError):
        raise StanserveError("invalid_request", f"{path} is no backup, or is from a later release.") from None
    for name, expected in manifest.sha256.items():
        with (path / name).open("rb") as file:
            if ".." in PurePosixPath(name).parts or hashlib.file_digest(file, "sha256").hexdigest() != expected:
                raise StanserveError("invalid_request", f"{path / name} is damaged. Nothing was restored.")
    return [
        name.removeprefix(f"{contents.FILES}/") for name in manifest.sha256 if name.startswith(f"{contents.FILES}/")
    ]


def _require_empty(connection: redis.Redis, place: Bucket | Folder, path: Path, keys: list[str]) -> None:
    if connection.exists("stanserve:numbers") and not connection.exists(_UNFINISHED):
        raise StanserveError("conflict", "This service has jobs of its own. Restore into a new data folder or Redis.")
    # The store that the backup was made from may still be there, after only Redis was lost.
    is_same = place.has(IDENTITY) and place.get(IDENTITY, None) == (path / contents.FILES / IDENTITY).read_bytes()
    allowed = {*keys, PROBE}
    if not is_same and any(key.partition("#")[0] not in allowed for key in place.keys("")):
        raise StanserveError("conflict", "The store holds another service's files. Restore into an empty one.")


def _write_records(connection: redis.Redis, records: Path) -> None:
    for key in contents.our_keys(connection):
        connection.unlink(key)
    with records.open("rb") as file:
        while lines := list(islice(file, 1000)):
            with connection.pipeline(transaction=False) as pipeline:
                for line in lines:
                    pipeline.execute_command(*orjson.loads(line))  # type: ignore[no-untyped-call]
                pipeline.execute()

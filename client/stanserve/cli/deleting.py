"""The command that deletes work."""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from stanserve.cli.common import Json, Url, connected, pairs, say
from stanserve.cli.fitting import Label
from stanserve.cli.inspecting import find
from stanserve.errors import NotFound, invalid_request

if TYPE_CHECKING:
    from stanserve.client import Client


def _remover(client: "Client", id: str) -> Callable[[], None]:
    with suppress(NotFound):
        return functools.partial(client.delete_dataset, client.dataset(id))
    return find(client, id).delete


def delete(
    id: Annotated[
        str | None, typer.Argument(help="The id of a job, batch or data set, in place of the filters.")
    ] = None,
    label: Label = None,
    older_than: Annotated[str | None, typer.Option(help="Since it ended, such as 12h or 30d.")] = None,
    status: Annotated[str | None, typer.Option(help="succeeded, failed or canceled.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Delete one job, batch or data set, or all of yours that have ended and match every filter."""
    pairs(label, "--label")
    verb = "Would delete" if dry_run else "Deleted"
    with connected(url, as_json) as client:
        if id is not None:
            if label or older_than is not None or status is not None:
                raise invalid_request("Give either an id or filters.")
            remove = _remover(client, id)
            if not dry_run:
                remove()
            print(json.dumps({"dry_run": dry_run, "ids": [id]}) if as_json else f"{verb} {id}")
            return
        done = client.delete(label=label, older_than=older_than, status=status, dry_run=dry_run)
    counts = ", ".join(f"{kind}: {count}" for kind, count in done.counts.items())
    print(done.model_dump_json() if as_json else f"{verb} {sum(done.counts.values())} ({counts})")
    if done.kept:
        say(f"Kept {done.kept} that have not ended, or are still needed.")

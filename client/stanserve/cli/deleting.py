"""The command that deletes work."""

import json
from typing import Annotated

import typer

from stanserve.cli.common import Json, Url, connected, pairs, say
from stanserve.cli.fitting import Label
from stanserve.cli.inspecting import find
from stanserve.errors import invalid_request


def delete(
    id: Annotated[str | None, typer.Argument(help="A job's or a batch's id, in place of the filters.")] = None,
    label: Label = None,
    older_than: Annotated[str | None, typer.Option(help="Since it ended, such as 12h or 30d.")] = None,
    status: Annotated[str | None, typer.Option(help="succeeded, failed or canceled.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Delete one job or batch, or all of yours that have ended and match every filter."""
    pairs(label, "--label")
    verb = "Would delete" if dry_run else "Deleted"
    with connected(url, as_json) as client:
        if id is not None:
            if label or older_than is not None or status is not None:
                raise invalid_request("Give either an id or filters.")
            found = find(client, id)
            if not dry_run:
                found.delete()
            print(json.dumps({"dry_run": dry_run, "ids": [id]}) if as_json else f"{verb} {id}")
            return
        done = client.delete(label=label, older_than=older_than, status=status, dry_run=dry_run)
    counts = ", ".join(f"{kind}: {count}" for kind, count in done.counts.items())
    print(done.model_dump_json() if as_json else f"{verb} {sum(done.counts.values())} ({counts})")
    if done.kept:
        say(f"Kept {done.kept} that have not ended, or are still needed.")

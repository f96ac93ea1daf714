"""What the commands do with a batch: print its table, and say what is missing from it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stanserve.cli.common import Exit, say
from stanserve.errors import invalid_request

if TYPE_CHECKING:
    from stanserve.batch import Batch
    from stanserve.client import Client
    from stanserve_common.jobs import Job

Output = Annotated[Path | None, typer.Option(help="Save a batch's table, as .csv, .parquet or .json.")]
Level = Annotated[
    float | None, typer.Option(help="For a batch: the probability in each interval.", show_default="0.95")
]


def refuse_flags(subject: str, **flags: Any) -> None:
    for name in (name for name, value in flags.items() if value is not None):
        raise invalid_request(f"--{name} does not go with {subject}.")


def check_output(output: Path | None) -> None:
    """Before the work, so that a slip in a name does not cost a batch."""
    from stanserve.batch import table_format

    if output:
        table_format(output)
        output.parent.stat()


def write_table(client: "Client", batch: "Batch", part: str, output: Path | None, as_json: bool, **query: Any) -> None:
    from stanserve.batch import table_format

    link = batch.wait().record.links[part]
    if output:
        client.transport.save(link, output, format=table_format(output), **query)
    else:
        sys.stdout.buffer.write(client.transport.content(link, format="json" if as_json else "csv", **query))


def follow(batch: "Batch") -> None:
    from stanserve.waiting import canceled_on_interrupt

    with canceled_on_interrupt(batch.cancel):
        say(f"Batch {batch.id}: {batch.record.total} items")
        batch.wait()


def _say_warnings(jobs: list["Job"]) -> None:
    """A batch's table has no place for its items' warnings, so give the first of each kind."""
    by_code: dict[str, dict[int | None, str]] = {}
    for job in jobs:
        for notice in job.warnings:
            by_code.setdefault(notice.code, {}).setdefault(job.item, notice.message)
    for code, messages in by_code.items():
        item, message = next(iter(messages.items()))
        say(f"Warning: {code} in {len(messages)} of {len(jobs)} items. Item {item}: {message}")


def report(*batches: "Batch") -> None:
    """Say what went wrong, and exit with the code for the worst of it."""
    has_failed, is_doubtful = False, False
    for batch in batches:
        jobs = [each.job for each in batch.fits()]
        _say_warnings(jobs)
        for job in jobs:
            if job.status != "succeeded" or job.converged is False:
                reason = job.error.detail if job.error else "not converged" if job.status == "succeeded" else job.status
                say(f"Item {job.item} {job.labels}: {reason}")
        for notice in (notice for notice in batch.record.warnings if notice.code == "no_fit"):
            say(f"Warning: {notice.message}")
        codes = {notice.code for own in (batch.record.warnings, *(job.warnings for job in jobs)) for notice in own}
        has_failed |= batch.record.status != "succeeded" or bool(codes & {"no_fit", "rows_not_predicted"})
        is_doubtful |= "fit_not_converged" in codes or any(job.converged is False for job in jobs)
    if has_failed or is_doubtful:
        raise typer.Exit(Exit.FAILED if has_failed else Exit.NOT_CONVERGED)

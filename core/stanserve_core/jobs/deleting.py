"""Deletes an account's ended work by label or age, a few records at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from stanserve_common.jobs import Deletion, Status
from stanserve_core.jobs.datasets import Datasets
from stanserve_core.jobs.owned import OwnedJobs

_AT_ONCE = 25
_MOST_IDS_SHOWN = 1000


@dataclass(frozen=True)
class Choice:
    """What a record must match, in every part."""

    labels: Sequence[str]  # Each as name=value.
    older_than: float  # Seconds since it ended.
    status: Status | None


def _single_jobs(jobs: OwnedJobs, choice: Choice, cursor: int | None) -> tuple[list[str], str | None]:
    indexes = [f"label:{label}" for label in choice.labels] + [f"status:{choice.status}"] * bool(choice.status)
    return jobs.search(indexes or ["jobs"], _AT_ONCE, cursor, unbatched=True)


def _batches(jobs: OwnedJobs, choice: Choice, cursor: int | None) -> tuple[list[str], str | None]:
    found, following = jobs.batches(
        _AT_ONCE, cursor, lambda batch: batch.has_labels(choice.labels) and choice.status in (None, batch.status)
    )
    return [batch.id for batch in found], following


def _datasets(jobs: OwnedJobs, choice: Choice, cursor: int | None) -> tuple[list[str], str | None]:
    """A data set has no status, so it matches none."""
    return ([], None) if choice.status else Datasets(jobs).ids(choice.labels, _AT_ONCE, cursor)


# For each kind of record in the script's DELETE: a page of ids that have the labels and status, and the next cursor.
_FINDERS: dict[str, Callable[[OwnedJobs, Choice, int | None], tuple[list[str], str | None]]] = {
    "job": _single_jobs,
    "batch": _batches,
    "dataset": _datasets,
}


def _pages(jobs: OwnedJobs, kind: str, choice: Choice) -> Iterator[list[str]]:
    cursor = None
    while True:
        ids, following = _FINDERS[kind](jobs, choice, cursor)
        yield ids
        if following is None:
            return
        cursor = int(following)


def delete_ended(jobs: OwnedJobs, choice: Choice, *, dry_run: bool) -> Deletion:
    """Delete the records, whose files the janitor then removes. After an outage, calling it again does the rest."""
    done = Deletion(dry_run=dry_run, counts=dict.fromkeys(_FINDERS, 0), ids=[], kept=0)
    terms = {"owners": jobs.owners, "older_than": 1000 * choice.older_than, "dry_run": dry_run}
    for kind in _FINDERS:
        for ids in _pages(jobs, kind, choice):
            reply = jobs.ledger.call("delete_ended", kind=kind, ids=ids, **terms)
            deleted = list(reply["deleted"])
            done.counts[kind] += len(deleted)
            done.ids += deleted[: _MOST_IDS_SHOWN - len(done.ids)]
            done.kept += reply["kept"]
            for id in deleted if kind == "batch" and not dry_run else ():
                jobs.ledger.work_on_batch(id)
    return done

"""An account's data sets: a record in Redis, and the file in the store as it was sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import orjson

from stanserve_common.datasets import Dataset, DatasetSpec
from stanserve_core.jobs.ledger import FORMAT_VERSION, Fields, account_name
from stanserve_core.jobs.owned import Idempotency, OwnedJobs, new_id, not_found
from stanserve_core.store.artifacts import ArtifactStore, account_full

FILE = "table"
_KIND, _SHOWN_KIND = "dataset", "data set"


def _home(id: str) -> str:
    return f"datasets/{id}"


def file_of(dataset: Dataset) -> str:
    """Return its key in the store."""
    return f"{_home(dataset.id)}/{FILE}"


def _document(fields: Fields) -> Dataset:
    return Dataset(
        **orjson.loads(fields["spec"]),
        id=fields["id"],
        account=account_name(fields["owner"]),
        created_at=datetime.fromtimestamp(int(fields["created"]) / 1000, UTC),
        links={"self": f"/v1/datasets/{fields['id']}"},
    )


@dataclass(frozen=True)
class Datasets:
    jobs: OwnedJobs

    def require_storage(self, size: int) -> None:
        if (left := self.jobs.reserve().storage_left) is not None and size > left:
            raise account_full()

    def create(self, store: ArtifactStore, spec: DatasetSpec, file: bytes, idempotency: Idempotency | None) -> Dataset:
        jobs, id = self.jobs, new_id()
        store.require_room(needed=spec.size)
        jobs.reserve(home := _home(id))
        store.put(home, {FILE: file})
        indexes = ["datasets", *(f"dataset_label:{name}={value}" for name, value in spec.labels.items())]
        made = {"id": id, "spec": spec.model_dump_json(), "indexes": orjson.dumps(indexes).decode(), "home": home}
        made |= {} if spec.retention is None else {"retention": str(round(1000 * spec.retention))}
        reply = jobs.ledger.call(
            "create_dataset",
            owner=jobs.owners[0],
            owners=jobs.owners,
            version=FORMAT_VERSION,
            made=made,
            stored=spec.size,
            key=idempotency and idempotency.key,
            fingerprint=idempotency and idempotency.fingerprint,
        )
        if "no_storage" in reply:
            raise account_full()
        return _document(reply["made"]) if "made" in reply else self.get(jobs.find_earlier_request(idempotency) or id)

    def get(self, id: str) -> Dataset:
        return _document(self.jobs.own(_SHOWN_KIND, id, self.jobs.ledger.read(_KIND, [id])))

    def ids(self, labels: Sequence[str], limit: int, cursor: int | None) -> tuple[list[str], str | None]:
        """Return a page of those that have all the labels, newest first, and the cursor of the next."""
        return self.jobs.search([f"dataset_label:{label}" for label in labels] or ["datasets"], limit, cursor)

    def page(self, labels: Sequence[str], limit: int, cursor: int | None) -> tuple[list[Dataset], str | None]:
        ids, following = self.ids(labels, limit, cursor)
        return list(map(_document, self.jobs.ledger.read(_KIND, ids))), following

    def delete(self, id: str) -> str:
        """Delete the record, and return the prefix to empty."""
        if self.jobs.ledger.call("delete_dataset", id=id, owners=self.jobs.owners) is None:
            raise not_found(_SHOWN_KIND, id)
        return _home(id)

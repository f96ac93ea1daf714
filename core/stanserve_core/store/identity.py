"""Makes sure that a store is the one that Redis's records belong to, and not a bare mount point or another's."""

import secrets
from typing import Any, Protocol

from stanserve_common.problems import StanserveError
from stanserve_core.store.backends import Bucket, Folder

IDENTITY = "identity"


class Ledger(Protocol):
    """The jobs' records, which stand on the store and so cannot be imported here."""

    def call(self, operation: str, **arguments: Any) -> Any: ...


class StoreUnavailable(StanserveError):
    def __init__(
        self, _code: str = "unavailable", detail: str = "The artifact store cannot be reached. Try again."
    ) -> None:
        super().__init__("unavailable", detail)


class Identity:
    def __init__(self, place: Bucket | Folder, ledger: Ledger) -> None:
        self._place = place
        self._ledger = ledger
        self._known: str | None = None

    def check(self, *, thoroughly: bool = False) -> None:
        """Raise unless the store bears the right identity. A bucket cannot be unmounted, so it is seldom asked."""
        if self._known and isinstance(self._place, Bucket) and not thoroughly:
            return
        borne = self._borne()
        if borne is None or borne != self._known:
            self._known = self._agree(borne)

    def _borne(self) -> str | None:
        try:
            return self._place.get(IDENTITY, None).decode(errors="replace").strip()
        except FileNotFoundError:
            return None

    def _agree(self, borne: str | None) -> str:
        """Ask Redis which store it expects. One without an identity gets it, if it holds what the records name."""
        expected = self._ledger.call("store_identity", id=borne or secrets.token_hex(12), is_borne=borne is not None)
        if borne is None and "is_borne" not in expected:
            homes = expected["homes"]
            if not homes or any(next(self._place.keys(home), None) for home in homes):
                self._place.put("", {IDENTITY: expected["id"].encode()})
                return self._agree(self._borne() or "")
        if borne != expected["id"] and (borne := self._borne()) != expected["id"]:
            fault = "is not mounted, or is empty" if borne is None else "belongs to another deployment"
            raise StoreUnavailable(detail=f"The artifact store {fault}. The operator should check STANSERVE_STORE_URL.")
        return str(expected["id"])

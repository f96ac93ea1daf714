"""Which account each key belongs to, from STANSERVE_API_KEYS and from an accounts file that may change."""

import base64
import hashlib
import itertools
import re
import threading
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ByteSize, PositiveInt, RootModel, TypeAdapter, model_validator

from stanserve_common.problems import StanserveError
from stanserve_core import logs
from stanserve_core.documents import Document, validate
from stanserve_core.jobs.ledger import Ledger, account_name
from stanserve_core.settings import Settings
from stanserve_core.store.backends import Folder

_LAST_GOOD = "accounts.json"
_SHORTEST_SECRET = 24  # In bytes, as Standard Webhooks asks.


def digest_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def _as_digest(key: str) -> str:
    if not key.strip():
        raise ValueError("a key cannot be empty")
    if not key.lower().startswith("sha256:"):
        return f"sha256:{digest_of(key.strip().encode())}"
    if not re.fullmatch(r"sha256:[\da-f]{64}", key.lower()):
        raise ValueError("sha256: must be followed by the 64 hexadecimal digits of a key's digest")
    return key.lower()


def secret_bytes(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix("whsec_") + "==")


def _as_secret(secret: str) -> str:
    if not re.fullmatch(r"whsec_[A-Za-z\d+/]+={0,2}", secret) or len(secret.rstrip("=")) % 4 == 3:
        raise ValueError("it must be whsec_ followed by base64, such as `openssl rand -base64 24` prints")
    if len(secret_bytes(secret)) < _SHORTEST_SECRET:
        raise ValueError(f"it must encode at least {_SHORTEST_SECRET} bytes, as `openssl rand -base64 24` does")
    return secret


class Terms(Document):
    """One table of the accounts file."""

    keys: list[Annotated[str, AfterValidator(_as_digest)]]
    max_slots: PositiveInt | None = None
    max_storage: Annotated[int, BeforeValidator(TypeAdapter(ByteSize).validate_python)] | None = None
    webhook_secret: Annotated[str, AfterValidator(_as_secret)] | None = None
    admin: bool = False


class _AccountsFile(RootModel[dict[str, Terms]]):
    @model_validator(mode="after")
    def _check(self) -> "_AccountsFile":
        if not self.root:  # As it is for a moment while an editor saves it.
            raise ValueError("it names no account")
        holders: dict[str, str] = {}
        for name, terms in self.root.items():
            if not re.fullmatch(r"\w[\w .-]{0,63}", name):
                raise ValueError("an account's name has up to 64 letters, digits, spaces, dots and dashes")
            for key in terms.keys:
                if holders.setdefault(key, name) != name:
                    raise ValueError(f"{holders[key]} and {name} share a key")
        return self


def read_accounts(settings: Settings) -> dict[str, Terms]:
    """Return the tables of the accounts file, or raise with what is wrong with it."""
    if settings.accounts is None:
        return {}
    try:
        return validate(_AccountsFile, tomllib.loads(settings.accounts.read_text("utf-8-sig"))).root
    except (OSError, ValueError, StanserveError) as error:
        reason = str(error).removeprefix("The request: ")
        raise StanserveError("invalid_request", f"STANSERVE_ACCOUNTS is unusable: {reason}") from None


@dataclass(frozen=True)
class Account:
    # The names under which its records are filed. New ones get the first; the others came with adopted keys.
    owners: tuple[str, ...]
    terms: Terms = field(default_factory=lambda: Terms(keys=[]))

    @property
    def name(self) -> str:
        return account_name(self.owners[0])


KEYLESS = Account(("local",))


def _owners_of_key(digest: str) -> tuple[str, str]:
    """A key outside any account files work under the first, or under the second once an account has adopted that."""
    return digest[:16], digest[16:32]


class Accounts:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._loading = threading.Lock()
        self._seen = self._file_state()
        self._adopted: dict[str, str] = {}
        self._is_published = False
        self.is_file_ok = True
        try:
            self._load()
        except StanserveError as error:
            # An API that is restarted while the file is broken goes on as the one before it did.
            try:
                self._terms = _AccountsFile.model_validate_json((settings.data_dir / _LAST_GOOD).read_bytes()).root
            except (OSError, ValueError):
                raise error from None
            logs.warning("accounts.refused", reason=str(error))
        self._index()

    def with_key(self, key: bytes) -> Account | None:
        """Look a key up by its digest, whose timing tells nothing about any key."""
        return self._by_digest.get(digest_of(key))

    def all(self) -> dict[str, Account]:
        """Return by name every account that has a key or has ever had work."""
        owners = [owner for owner in self._ledger.call("owners") if owner not in self._adopted]
        known = (*map(self.of_owner, owners), *self._by_digest.values(), *map(self._named, self._terms))
        return {account.name: account for account in known}

    def _named(self, name: str) -> Account:
        """A name that was given up in a renaming gets a new owner, by the rule of lua/2_turns.lua."""
        owners = (f"@{name}#{number}" if number > 1 else f"@{name}" for number in itertools.count(1))
        return self.of_owner(next(owner for owner in owners if owner not in self._adopted))

    def of_owner(self, owner: str) -> Account:
        owner = self._adopted.get(owner, owner)
        owners = (owner, *(each for each, adopter in self._adopted.items() if adopter == owner))
        terms = self._terms.get(account_name(owner)) if owner.startswith("@") else None
        return Account(owners, terms) if terms else Account(owners)

    @property
    def is_stale(self) -> bool:
        return not self._is_published or self._file_state() != self._seen

    def refresh(self) -> None:
        """Take in a changed file, and tell Redis of it. A broken file leaves everything as it was."""
        with self._loading:
            if (state := self._file_state()) != self._seen:
                try:
                    self._load()
                    self._is_published = False
                except StanserveError as error:
                    logs.warning("accounts.refused", reason=str(error))
                self._index()
                self._seen = state
            if not self._is_published:
                with suppress(StanserveError):  # While Redis is away, the keys are in force all the same.
                    self._publish()

    def follow(self) -> None:
        """Refresh, and learn of adoptions by other APIs, whose copies of the file may change at other times."""
        self.refresh()
        known = self._adopted
        if (adopted := dict(self._ledger.call("adopted"))) != known:
            with self._loading:
                if self._adopted is known:
                    self._adopted = adopted
                    self._index()

    def _file_state(self) -> tuple[int, ...]:
        with suppress(OSError):
            if self._settings.accounts:
                found = self._settings.accounts.stat()
                return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return ()

    def _load(self) -> None:
        try:
            self._terms = read_accounts(self._settings)
        except StanserveError:
            self.is_file_ok = False
            raise
        self.is_file_ok = True
        if self._terms:
            logs.info("accounts.loaded", count=len(self._terms))
            with suppress(OSError):
                copy = _AccountsFile(self._terms).model_dump_json().encode()
                Folder(str(self._settings.data_dir)).put("", {_LAST_GOOD: copy})

    def _publish(self) -> None:
        accounts = {}
        for name, terms in self._terms.items():
            limits = {"max_slots": terms.max_slots, "max_storage": terms.max_storage}
            accounts[name] = {
                "limits": {limit: str(int(most)) for limit, most in limits.items() if most is not None},
                "keys": [owner for key in terms.keys for owner in _owners_of_key(key.removeprefix("sha256:"))],
            }
        self._adopted = dict(self._ledger.call("set_accounts", accounts=accounts))
        self._index()
        self._is_published = True

    def _index(self) -> None:
        by_digest = {}
        for key in self._settings.api_keys:
            first, second = _owners_of_key(digest := digest_of(key.get_secret_value().encode()))
            by_digest[digest] = Account((second if first in self._adopted else first,))
        for name, terms in self._terms.items():
            by_digest |= dict.fromkeys((key.removeprefix("sha256:") for key in terms.keys), self._named(name))
        self._by_digest = by_digest

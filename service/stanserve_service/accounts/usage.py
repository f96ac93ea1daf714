"""What accounts have used, and what they may use."""

from pydantic import BaseModel, Field

from stanserve_common.problems import absent_when_none
from stanserve_core.jobs.ledger import Ledger
from stanserve_service.accounts.directory import Account

_FIGURES = ("core_seconds", "storage", "queued", "running")


class AccountUsage(BaseModel):
    account: str
    admin: bool
    core_seconds: float = Field(
        description="Its jobs' time in slots, added over the slots, and its predictions' at once."
    )
    storage: int = Field(
        description="The bytes of its data sets, and of its jobs' inputs, results, logs and checkpoints."
    )
    queued: int
    running: int
    max_slots: int | None
    max_storage: int | None


class Usage(AccountUsage):
    webhook_secret: str | None = absent_when_none("What its webhooks are signed with, if the service calls any.")
    accounts: list[AccountUsage] | None = absent_when_none("For an admin: every account.")


def usage_of(ledger: Ledger, accounts: list[Account]) -> list[AccountUsage]:
    found = ledger.call("usage", owners=[owner for account in accounts for owner in account.owners])
    return [
        AccountUsage(
            account=account.name,
            **account.terms.model_dump(include={"admin", "max_slots", "max_storage"}),
            **{name: sum(found[owner][name] for owner in account.owners) for name in _FIGURES},
        )
        for account in accounts
    ]

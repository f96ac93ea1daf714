"""Sends each row of a table to the part of a batch that was fitted to rows like it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stanserve_common.formulas.columns import Columns
from stanserve_common.problems import StanserveError, clip
from stanserve_modelling.regression.coding.frame import make_frame
from stanserve_modelling.regression.coding.levels import Spellings

Key = tuple[str, ...]  # A label for each of the columns that make the parts. A missing one is "".


@dataclass(frozen=True)
class Route:
    key: Key  # As the batch spells it.
    rows: list[int]  # Their places in the table, in order.
    refusal: str | None  # Why they have no fit.


def described(by: Sequence[str], key: Key) -> str:
    return ", ".join(f"{clip(name)}={clip(label)}" for name, label in zip(by, key, strict=True))


def routes(table: Columns, by: Sequence[str], parts: Mapping[Key, str | None]) -> list[Route]:
    """Return a route for each key of the table. `parts` says of each that has no fit why not."""
    typed = [own.tolist() for own in make_frame(table, by, by, drop_missing=True).whole.columns.values()]
    spelt, doubts = zip(*map(_respelt, by, typed, zip(*parts, strict=True)), strict=True)
    found: dict[Key, list[int]] = {}
    for place, key in enumerate(
        zip(*(map(own.get, cells) for own, cells in zip(spelt, typed, strict=True)), strict=True)
    ):
        found.setdefault(key, []).append(place)

    def refusal(key: Key) -> str | None:
        for name, label, own in zip(by, key, doubts, strict=True):
            if not label:
                return f"{clip(name)} is missing, so the row belongs to no part."
            if label in own:
                return str(own[label])
        return parts[key] if key in parts else f"The batch has no fit for {described(by, key)}."

    return [Route(key, rows, refusal(key)) for key, rows in found.items()]


def _respelt(column: str, cells: list[str], known: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return each label as the batch spells it, and what is wrong with any that may or may not be the batch's."""
    spellings, present = Spellings(known), set(cells)
    spelt, doubts = {label: label for label in present}, {}
    for label in filter(None, present):
        try:
            (same,) = spellings.respelt(column, [label])
            # Beside the batch's own spelling, another may mean something else.
            spelt[label] = spellings.respelt(column, [label, same])[0] if same in present else same
        except StanserveError as error:
            doubts[label] = str(error)
    return spelt, doubts

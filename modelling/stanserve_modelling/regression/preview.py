"""What can be said before anything is fitted: the families that suit a column, and a formula's terms and priors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stanserve_common.previews import ColumnKind, ColumnPreview, FamilyDocument, TermPreview
from stanserve_common.tables.dates import ISO_DATE, mostly
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.families import FAMILIES
from stanserve_modelling.regression.families.laws import WithZeros
from stanserve_modelling.regression.families.record import BINARY, Family
from stanserve_modelling.regression.fitting.priors import Priors
from stanserve_modelling.regression.fitting.slots import Slot
from stanserve_modelling.regression.outcome import MOST_CATEGORIES

# Whole numbers may stand for categories if there are no more than on a scale from 0 to 10.
_MOST_RATINGS = 11
# The fewer of these a domain holds, the more it says of an outcome.
_PROBES = np.array([-2, -1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2])


def families() -> list[FamilyDocument]:
    return [
        FamilyDocument(
            name=family.name,
            suits=family.suits,
            outcome=family.domain.rule,
            categories=family.domain.categories,
            links=[link.name for link in family.links],
            parameters=[parameter.name for parameter in family.parameters],
            additions=list(family.additions),
        )
        for family in FAMILIES.values()
    ]


def column(name: str, cells: Sequence[Any]) -> ColumnPreview:
    """A cell is a number, a truth value, a label, or None where it is missing."""
    present = [cell for cell in cells if cell is not None]
    distinct, kind = set(present), _kind(present)
    suiting: list[Family] = []
    if kind in ("binary", "labels") and 2 <= len(distinct) <= MOST_CATEGORIES:
        suiting = [f for f in FAMILIES.values() if (f.domain is BINARY if kind == "binary" else f.domain.categories)]
    elif kind in ("count", "number") and len(distinct) > 1:
        suiting = _suiting_numbers(np.array(list(distinct)))
    names = [family.name for family in suiting]
    return ColumnPreview(
        name=name, kind=kind, missing=len(cells) - len(present), distinct=len(distinct), families=names
    )


def _kind(present: list[Any]) -> ColumnKind:
    if not (distinct := set(present)):
        return "empty"
    if isinstance(present[0], str):
        return "date" if mostly(ISO_DATE, present) else "binary" if len(distinct) == 2 else "labels"
    if distinct <= {0, 1}:
        return "binary"
    return "count" if all(value >= 0 and float(value).is_integer() for value in distinct) else "number"


def _suiting_numbers(values: Floats) -> list[Family]:
    """The narrowest domain comes first, and within it the families that need no more than the column."""

    def suits(family: Family) -> bool:
        is_idle = isinstance(family.law, WithZeros) and 0 not in values
        has_too_many = family.domain.categories and len(values) > _MOST_RATINGS
        return bool(np.isfinite(values).all() and family.domain.holds(values).all() and not (is_idle or has_too_many))

    def breadth(family: Family) -> tuple[bool, int, bool]:
        return not family.domain.is_discrete, int(family.domain.holds(_PROBES).sum()), family.has_trials

    return sorted(filter(suits, FAMILIES.values()), key=breadth)


def terms(priors: Priors) -> list[TermPreview]:
    """Return the parameters in the order of a job's `priors`."""
    slots = {label: slot for slot in priors.slots for label in slot.labels}
    return [
        TermPreview(
            label=label,
            also=_other_names(slots[label], label),
            prior=text,
            is_default=not priors.by_slot[slots[label]].is_stated,
        )
        for label, text in priors.texts().items()
    ]


def _other_names(slot: Slot, label: str) -> list[str]:
    return [name for name in sorted(slot.names, key=slot.names.__getitem__) if name != label]

"""The labels of levels and groups: how they sort, and when two spellings are one."""

import functools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any

from stanserve_common.problems import clip, invalid_data, listed
from stanserve_common.tables.table import TRUTHS, as_number

# R sorts text by Unicode's collation, in which these come before digits, and these letters go with plain ones.
_SIGNS = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_SIGN_RANKS = str.maketrans({sign: chr(rank) for rank, sign in enumerate(_SIGNS)})
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
# An exponent needs its sign, as programs write it, since 12E3 is more often a code.
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]\d{1,3})?", re.ASCII)


def in_order(labels: Iterable[str]) -> list[str]:
    """Sort labels as R does in English: by value if all are numbers, or else by letter, then accent, then case."""
    numbers = {label: as_number(label, ".") for label in labels}
    if all(number is not None and math.isfinite(number) for number in numbers.values()):
        return sorted(numbers, key=lambda label: (numbers[label], label))

    def rank(label: str) -> tuple[str, str, str]:
        return _letters(label).translate(_SIGN_RANKS), unicodedata.normalize("NFD", label.casefold()), label.swapcase()

    return sorted(numbers, key=rank)


def joined(parts: Sequence[str]) -> str:
    """Return the label of a combination of groups, from which its parts can be told apart."""
    return ":".join(f"`{part}`" if ":" in part and len(parts) > 1 else part for part in parts)


class Spellings:
    """A fit's labels, indexed so that looking up a few costs the same however many it has."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = dict.fromkeys(known)

    @functools.cached_property
    def _indexes(self) -> tuple[dict[Hashable, list[str]], dict[Hashable, list[str]]]:
        return _indexed(self._known, _value), _indexed(self._known, _look)

    def respelt(self, column: str, labels: Sequence[str]) -> list[str]:
        """Return labels as the fit spells them, so that 7 is its 007. Refuse one that may or may not be the fit's."""
        known = self._known
        if all(label in known for label in labels):
            return list(labels)
        (by_value, by_look), found = self._indexes, []
        texts = {label for label in labels if label in known}
        for label in labels:
            same = [label] if label in known else by_value.get(_value(label), [])
            # A table that also has the fit's own spelling may mean two things by the two.
            if len(same) == 1 and (label in known or same[0] not in texts):
                found.append(same[0])
            elif alike := same or by_look.get(_look(label), []):
                raise invalid_data(
                    f"{clip(column)} has {clip(label)!r}, which the fit has not seen, but which is like its "
                    f"{listed(map(repr, alike))}. Spell it as the fit does or, if it is new, less alike.",
                    column,
                )
            else:
                found.append(label)
        return found


class Groups:
    """The groups that a fit has seen, each a label for every part of its grouping."""

    def __init__(self, known: Sequence[tuple[str, ...]]) -> None:
        self.numbers = {key: number for number, key in enumerate(known)}
        self.labels = list(map(joined, known))
        self.spellings = list(map(Spellings, zip(*known, strict=True)))


def look_alikes(labels: Iterable[str]) -> list[list[str]]:
    """Return the sets of labels that may be one label, typed in several ways."""
    return [alike for alike in _indexed(labels, _look).values() if len(alike) > 1]


def _indexed(labels: Iterable[str], key: Callable[[str], Hashable]) -> dict[Hashable, list[str]]:
    index = defaultdict(list)
    for label in labels:
        index[key(label)].append(label)
    return index


def _value(label: str) -> Any:
    """Return the number that a label spells, exactly, or else the label."""
    return Decimal(label) if _NUMBER.fullmatch(label) else TRUTHS.get(label.lower(), label)


def _look(label: str) -> Any:
    """Return what is left of a label without case, accents, leading zeros, and what only separates its words."""
    if _NUMBER.fullmatch(label):
        return Decimal(label)
    text = re.sub(r"(?<![\d.])0+(?=\d)", "", _letters(label).removeprefix("'").removesuffix("."))
    text = re.sub(r"(?<=[^\W\d])[ _.-]+(?=\w)|(?<=\d)[ _.-]+(?=[^\W\d])", "", text)
    return _value(re.sub(r",0+$", "", text))


def _letters(label: str) -> str:
    if label.isascii():
        return label.lower()
    parts = unicodedata.normalize("NFKD", label.casefold())
    return re.sub("[\u0300-\u036f]", "", parts).translate(_PLAIN_LETTERS)

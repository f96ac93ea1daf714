"""Evaluates a formula's variables on a table: as numbers, as the levels of a factor, or as groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stanserve_common.formulas.expressions import baseline_of, is_factor_call, is_logical, labelled_by
from stanserve_common.formulas.syntax import Node
from stanserve_common.formulas.terms import Term
from stanserve_common.problems import clip, invalid_data, listed, suggestion
from stanserve_modelling.regression.coding.frame import Frame, distinct_cells, label_of
from stanserve_modelling.regression.coding.levels import Spellings, in_order, joined, look_alikes
from stanserve_modelling.regression.coding.numbers import Numbers, remembered
from stanserve_modelling.regression.coding.record import Coding

__all__ = ["Coding", "Integers", "Variables", "labelled_by"]

Integers = NDArray[np.int64]


def combined(codes: Sequence[Integers]) -> tuple[Integers, Integers]:
    """Return the first row of each combination of some codes, in the codes' order, and each row's combination."""
    places = np.zeros(count := len(codes[0]), dtype=np.int64)
    for own in codes:  # NumPy finds distinct rows of a matrix far more slowly.
        places = places * (own.max() + 1) + own
        if places.max() < count:  # Then counting does what sorting would.
            places = (np.cumsum(np.bincount(places) > 0) - 1)[places]
        else:
            places = np.unique(places, return_inverse=True)[1]
    firsts = np.full(places.max() + 1, count)
    np.minimum.at(firsts, places, np.arange(count))
    return firsts, places


class Variables(Numbers):
    """While fitting, it adds what it learns to the coding."""

    def __init__(self, frame: Frame, coding: Coding, orders: Mapping[str, Sequence[Any]] | None = None) -> None:
        """`orders` is given when fitting, and holds the levels of any columns that are not to be sorted."""
        super().__init__(frame, coding, is_fitting=orders is not None)
        self._orders = orders or {}
        self.time: Node | None = None  # That of ar(). As a plain term it is a trend, even if it holds months.

    def is_factor(self, variable: Node) -> bool:
        if variable.kind != "name":
            return is_factor_call(variable) or (variable.calls("I") and is_logical(variable))
        if self.is_fitting:
            may_be = self.frame.columns[variable.text].dtype.kind in "Ob"
            is_time = variable == self.time
            return may_be and (
                variable.text in self._orders or not self.frame.holds_dates(variable.text, or_months=is_time)
            )
        return variable.text in self.coding.levels

    def order(self, variable: Node) -> list[str]:
        """Return a factor's levels in their order, with any that were given but do not occur."""
        order = self._given_order(variable)
        if (baseline := baseline_of(variable)) is None:
            return order
        if (baseline := label_of(baseline)) not in order:
            raise invalid_data(f"In {clip(str(variable))}, no row has that level. {suggestion(baseline, order)}")
        return [baseline, *(level for level in order if level != baseline)]

    def has_order(self, variable: Node) -> bool:
        """Say whether the order of its levels was given."""
        return str(labelled_by(variable)) in self._orders

    def _given_order(self, variable: Node) -> list[str]:
        found, column = self._labels(variable)[0], str(labelled_by(variable))
        if column not in self._orders:
            return in_order(found)
        order = list(dict.fromkeys(map(label_of, self._orders[column])))
        if unlisted := sorted(set(found) - set(order)):
            raise invalid_data(f"coords gives the levels of {clip(column)}, but the table also has {listed(unlisted)}.")
        return order

    def found_levels(self, variable: Node) -> list[str]:
        return list(filter(set(self._labels(variable)[0]).__contains__, self.order(variable)))

    def levels(self, variable: Node) -> list[str]:
        name = str(variable)
        if name not in self.coding.levels:
            if len(found := self.found_levels(variable)) == 1:
                raise invalid_data(
                    f"{clip(name)} has only one level, {clip(found[0])!r}, so there is nothing to compare.", name
                )
            self.coding.levels[name] = found
        return self.coding.levels[name]

    def groups(self, term: Term) -> tuple[str, Integers, list[str]]:
        """Return a grouping's name, each row's group, and the labels of the groups that were fitted."""
        name = ":".join(map(str, term))
        known = self.coding.known_groups(name) if name in self.coding.groups else None
        read = [
            self._labels(variable) if known is None else self._spelt_as(variable, known.spellings[part])
            for part, variable in enumerate(term)
        ]
        firsts, places = combined([own for _, own in read])
        combinations = np.column_stack([own[firsts] for _, own in read])
        found = [
            tuple(labels[place] for (labels, _), place in zip(read, row, strict=True)) for row in combinations.tolist()
        ]
        if known is None:
            if len(found) == 1:
                raise invalid_data(
                    f"{clip(name)} has only one level, {clip(joined(found[0]))!r}, so nothing can vary by it."
                )
            ranks = [{label: rank for rank, label in enumerate(in_order(labels))} for labels, _ in read]
            self.coding.groups[name] = sorted(found, key=lambda key: list(map(dict.__getitem__, ranks, key)))
            known = self.coding.known_groups(name)
        unseen = dict.fromkeys(key for key in found if key not in known.numbers)
        later = {key: number for number, key in enumerate(unseen, len(known.numbers))}
        level = np.array([later[key] if key in later else known.numbers[key] for key in found])[places]
        if new := list(map(joined, unseen)):
            self.note(
                f"The fit has not seen {clip(name)} {listed(new, 20)}, so each is drawn from the population of groups.",
                "new_groups",
            )
        return name, level, known.labels

    @remembered
    def _labels(self, variable: Node) -> tuple[list[str], Integers]:
        return self._read_labels(variable)

    def _read_labels(self, variable: Node) -> tuple[list[str], Integers]:
        """Return a variable's distinct labels, and each row's place among them."""
        source = labelled_by(variable)
        values = self.frame.columns[source.text] if source.kind == "name" else self.numbers(source)
        cells, places = distinct_cells(values.astype(bool) if is_logical(source) else values)
        labels = list(map(label_of, cells))
        if self.is_fitting and variable.kind == "name" and variable.text not in self._orders:
            self._check_spellings(variable, labels)
        return labels, places

    def _check_spellings(self, variable: Node, labels: list[str]) -> None:
        spellings: dict[str, str] = {}
        for label in labels:
            if (first := spellings.setdefault(label.lower(), label)) != label:
                raise invalid_data(
                    f"Column {variable} has the labels {clip(first)!r} and {clip(label)!r}, which differ only in case. "
                    f"Spell them alike if they are one, or write factor({variable}) if they are two."
                )
        if alike := look_alikes(labels):
            self.note(
                f"Column {variable} has labels that look alike, and were kept apart: "
                f"{listed(' and '.join(map(repr, each[:2])) for each in alike)}. "
                f"Spell them alike if they are one, or write factor({variable}) if they are two."
            )

    def _spelt_as(self, variable: Node, known: Spellings) -> tuple[list[str], Integers]:
        typed, places = self._labels(variable)
        labels = known.respelt(str(variable), typed)
        if changed := [f"{old} as {new}" for old, new in zip(typed, labels, strict=True) if old != new]:
            self.note(f"In {clip(str(variable))}, took {listed(changed)}, as the fit spells it.")
        return labels, places

    @remembered
    def codes(self, variable: Node) -> Integers:
        numbers = {level: number for number, level in enumerate(self.levels(variable))}
        labels, places = self._spelt_as(variable, Spellings(numbers))
        for place, label in enumerate(labels):
            if label not in numbers:
                row = self.frame.rows[(places == place).argmax()]
                detail = f"In row {row}, {variable} is {clip(label)!r}, a level that the fit has not seen."
                raise invalid_data(f"{detail} {suggestion(label, numbers)}", str(variable))
        return np.array([numbers[label] for label in labels])[places]

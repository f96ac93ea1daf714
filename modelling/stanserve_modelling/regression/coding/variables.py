"""Evaluates a formula's variables on a table: as numbers, as the levels of a factor, or as groups."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stanserve_common.formulas.syntax import Node
from stanserve_common.formulas.terms import Term
from stanserve_common.problems import Notice, clip, invalid_data, listed, suggestion
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.collinearity import Alias
from stanserve_modelling.regression.coding.frame import Frame, label_of
from stanserve_modelling.regression.coding.levels import in_order, joined, look_alikes, respelt

Integers = NDArray[np.int64]
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "log": np.log,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "negative": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "sum": lambda *parts: functools.reduce(np.add, parts),
}


class Coding(BaseModel):
    """What a fit learned of its table, by the text of each variable. New rows are coded with it."""

    levels: dict[str, list[str]] = {}
    scales: dict[str, tuple[float, float]] = {}  # For scale(): the mean and the standard deviation.
    groups: dict[str, list[tuple[str, ...]]] = {}
    aliases: dict[str, dict[str, Alias]] = {}  # For each set of terms, by label.
    centres: list[float] = []  # What is taken off each column of the fixed terms.


def labelled_by(variable: Node) -> Node:
    """Return what gives a factor its labels, which for factor(x) is x."""
    return variable.parts[0] if (variable.kind, variable.text) == ("call", "factor") else variable


class Variables:
    """While fitting, it adds what it learns to the coding."""

    def __init__(self, frame: Frame, coding: Coding, orders: Mapping[str, Sequence[Any]] | None = None) -> None:
        """`orders` is given when fitting, and holds the levels of any columns that are not to be sorted."""
        self.frame, self.coding, self.is_fitting = frame, coding, orders is not None
        self.notices: dict[str, Notice] = {}  # By message.
        self._orders = orders or {}
        self.numbers = functools.cache(self._finite)
        self.codes = functools.cache(self._codes)
        self._labels = functools.cache(self._read_labels)

    def note(self, message: str, code: str = "table_read") -> None:
        self.notices[message] = Notice(code=code, message=message)

    def is_factor(self, variable: Node) -> bool:
        if variable.kind != "name":
            return variable.text == "factor"
        if self.is_fitting:
            return self.frame.columns[variable.text].dtype.kind in "Ob"
        return variable.text in self.coding.levels

    def order(self, variable: Node) -> list[str]:
        """Return a factor's levels in their order, with any that were given but do not occur."""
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
        known = self.coding.groups.get(name)
        read = [
            self._labels(variable) if known is None else self._spelt_as(variable, [key[part] for key in known])
            for part, variable in enumerate(term)
        ]
        combinations, places = np.unique(np.column_stack([each[1] for each in read]), axis=0, return_inverse=True)
        found = [
            tuple(labels[place] for (labels, _), place in zip(read, row, strict=True)) for row in combinations.tolist()
        ]
        if known is None:
            if len(found) == 1:
                raise invalid_data(
                    f"{clip(name)} has only one level, {clip(joined(found[0]))!r}, so nothing can vary by it."
                )
            ranks = [{label: rank for rank, label in enumerate(in_order(labels))} for labels, _ in read]
            known = self.coding.groups[name] = sorted(found, key=lambda key: list(map(dict.__getitem__, ranks, key)))
        numbers = {key: number for number, key in enumerate(known)}
        level = np.array([numbers.setdefault(key, len(numbers)) for key in found])[places.ravel()]
        if new := [joined(key) for key in list(numbers)[len(known) :]]:
            self.note(
                f"The fit has not seen {clip(name)} {listed(new, 20)}, so each is drawn from the population of groups.",
                "new_groups",
            )
        return name, level, list(map(joined, known))

    def _read_labels(self, variable: Node) -> tuple[list[str], Integers]:
        """Return a variable's distinct labels, and each row's place among them."""
        source = labelled_by(variable)
        cells = (self.frame.columns[source.text] if source.kind == "name" else self.numbers(source)).tolist()
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        labels = list(map(label_of, places))
        if self.is_fitting and variable.kind == "name" and variable.text not in self._orders:
            self._check_spellings(variable, labels)
        return labels, np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))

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

    def _spelt_as(self, variable: Node, known: Sequence[str]) -> tuple[list[str], Integers]:
        typed, places = self._labels(variable)
        labels = respelt(str(variable), typed, known)
        if changed := [f"{old} as {new}" for old, new in zip(typed, labels, strict=True) if old != new]:
            self.note(f"In {clip(str(variable))}, took {listed(changed)}, as the fit spells it.")
        return labels, places

    def _codes(self, variable: Node) -> Integers:
        numbers = {level: number for number, level in enumerate(self.levels(variable))}
        labels, places = self._spelt_as(variable, list(numbers))
        for place, label in enumerate(labels):
            if label not in numbers:
                row = self.frame.rows[(places == place).argmax()]
                detail = f"In row {row}, {variable} is {clip(label)!r}, a level that the fit has not seen."
                raise invalid_data(f"{detail} {suggestion(label, numbers)}", str(variable))
        return np.array([numbers[label] for label in labels])[places]

    def _finite(self, node: Node) -> Floats:
        with np.errstate(all="ignore"):
            values = np.broadcast_to(self._evaluate(node, self.frame), len(self.frame)).astype(float)
        self.frame.require(np.abs(values) < 1e100, str(node), values, "finite, and below 1e100")
        return values

    def _evaluate(self, node: Node, frame: Frame) -> Any:
        if node.kind == "number":
            return np.float64(node.text)
        if node.kind == "name":
            return frame.numbers(node.text)
        if node.text == "scale":
            self.numbers(node.parts[0])  # A value that is not finite is then named in its own row.
            mean, sd = self._scale(node)
            return (self._evaluate(node.parts[0], frame) - mean) / sd
        parts = [self._evaluate(part, frame) for part in node.parts]
        return parts[0] if node.kind == "()" or node.text == "I" else _OPERATIONS[node.text or node.kind](*parts)

    def _scale(self, node: Node) -> tuple[float, float]:
        """As in R, the rows that are dropped for another column's sake count too."""
        if str(node) not in self.coding.scales:
            values = np.atleast_1d(self._evaluate(node.parts[0], self.frame.whole))
            values = values[np.abs(values) < 1e100]
            if values.min() == values.max():
                raise invalid_data(f"{clip(str(node))} cannot be worked out, since all the values are the same.")
            self.coding.scales[str(node)] = (float(values.mean()), float(values.std(ddof=1)))
        return self.coding.scales[str(node)]

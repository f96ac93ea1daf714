"""Codes a table as a regression's matrices, as R's model.matrix does, and codes new rows in the same way."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stanserve.shared.formulas.syntax import Node
from stanserve.shared.formulas.terms import Formula, Term, Terms
from stanserve.shared.problems import StanserveError, clip, listed, suggestion
from stanserve.shared.tables.table import as_number
from stanserve_core.results.layout import Floats
from stanserve_service.formulas.frame import Frame, label_of, refuse

Integers = NDArray[np.int64]
INTERCEPT = "Intercept"
MOST_COEFFICIENTS, MOST_VARYING, MOST_CELLS = 500, 50, 30_000_000
_OWN_LABELS = (INTERCEPT, "sigma", "nu", "shape", "lp__")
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
    centres: list[float] = []  # What is taken off each column of the fixed terms.


@dataclass(frozen=True)
class Block:
    """Columns whose coefficients vary by group, and are correlated."""

    group: str
    labels: list[str]
    values: Floats  # As [row, column].
    level: Integers  # From 0. A group that the fit has not seen comes after those that it has.
    level_labels: list[str]


@dataclass(frozen=True)
class Design:
    labels: list[str]
    x: Floats
    offsets: Floats
    blocks: list[Block]


def in_order(labels: Iterable[str]) -> list[str]:
    """Sort labels as R does: by value if all are numbers, and otherwise alphabetically, whatever their case."""
    numbers = {label: as_number(label, ".") for label in labels}
    if all(number is not None and math.isfinite(number) for number in numbers.values()):
        return sorted(numbers, key=lambda label: (numbers[label], label))
    return sorted(numbers, key=lambda label: (label.casefold(), label))


def _shown(variable: Node) -> str:
    return f"`{variable}`" if str(variable) in _OWN_LABELS else str(variable)


class Coder:
    """Evaluates a formula's variables on a frame. While fitting, it adds what it learns to the coding."""

    def __init__(self, frame: Frame, coding: Coding, orders: Mapping[str, Sequence[Any]] | None = None) -> None:
        """`orders` is given when fitting, and holds the levels of any columns that are not to be sorted."""
        self._frame = frame
        self._coding = coding
        self._is_fitting = orders is not None
        self._orders = orders or {}
        self.numbers = functools.cache(self._finite)
        self.codes = functools.cache(self._codes)
        self._labels = functools.cache(self._read_labels)

    def design(self, formula: Formula, on_size: Callable[[int], None]) -> Design:
        """Return the matrices. `on_size` learns their number of cells before any is made."""
        width, varying = self._width(formula.fixed), sum(self._width(each.terms) for each in formula.varying)
        self._require_few(formula.fixed, width, MOST_COEFFICIENTS, "coefficients")
        for each in formula.varying:
            self._require_few(each.terms, varying, MOST_VARYING, "columns that vary by group")
        if (cells := len(self._frame) * (width + varying)) > MOST_CELLS:
            detail = f"{len(self._frame):,} rows of {width + varying} columns are more than {MOST_CELLS:,} values."
            raise StanserveError("too_large", detail)
        on_size(cells)
        blocks = []
        for each in formula.varying:
            labels, values = self._matrix(each.terms)
            group, level, level_labels = self._groups(each.group)
            sets = [slice(None)] if each.is_correlated else [slice(place, place + 1) for place in range(len(labels))]
            blocks += [Block(group, labels[own], values[:, own], level, level_labels) for own in sets]
        offsets = sum(map(self.numbers, formula.offsets), np.zeros(len(self._frame)))
        return Design(*self._matrix(formula.fixed), offsets, blocks)

    def is_factor(self, variable: Node) -> bool:
        if variable.kind != "name":
            return variable.text == "factor"
        if self._is_fitting:
            return self._frame.columns[variable.text].dtype == object
        return variable.text in self._coding.levels

    def levels(self, variable: Node) -> list[str]:
        name = str(variable)
        if name not in self._coding.levels:
            found = self._labels(variable)[0]
            column = (variable.parts or [variable])[0].text
            order = (
                list(dict.fromkeys(map(label_of, self._orders[column]))) if column in self._orders else in_order(found)
            )
            if unlisted := sorted(set(found) - set(order)):
                raise refuse(f"coords gives the levels of {clip(column)}, but the table also has {listed(unlisted)}.")
            if len(found) == 1:
                raise refuse(
                    f"{clip(name)} has only one level, {clip(found[0])!r}, so there is nothing to compare.", name
                )
            self._coding.levels[name] = list(filter(set(found).__contains__, order))
        return self._coding.levels[name]

    def _read_labels(self, variable: Node) -> tuple[list[str], Integers]:
        """Return a variable's distinct labels, and each row's place among them."""
        source = variable.parts[0] if variable.kind == "call" and variable.text == "factor" else variable
        cells = (self._frame.columns[source.text] if source.kind == "name" else self.numbers(source)).tolist()
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        labels = list(map(label_of, places))
        spellings: dict[str, str] = {}
        for label in (
            labels if self._is_fitting and variable.kind == "name" and variable.text not in self._orders else ()
        ):
            if (first := spellings.setdefault(label.lower(), label)) != label:
                raise refuse(
                    f"Column {variable} has the labels {clip(first)!r} and {clip(label)!r}, which differ only in case. "
                    f"Spell them alike if they are one, or write factor({variable}) if they are two."
                )
        return labels, np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))

    def _codes(self, variable: Node) -> Integers:
        (labels, places), levels = self._labels(variable), self.levels(variable)
        numbers = {level: number for number, level in enumerate(levels)}
        for place, label in enumerate(labels):
            if label not in numbers:
                row = self._frame.rows[(places == place).argmax()]
                detail = f"In row {row}, {variable} is {clip(label)!r}, a level that the fit has not seen."
                raise refuse(f"{detail} {suggestion(label, levels)}", str(variable))
        return np.array([numbers[label] for label in labels])[places]

    def _groups(self, term: Term) -> tuple[str, Integers, list[str]]:
        name, read = ":".join(map(str, term)), list(map(self._labels, term))
        combinations, places = np.unique(np.column_stack([each[1] for each in read]), axis=0, return_inverse=True)
        found = [
            tuple(labels[place] for (labels, _), place in zip(read, row, strict=True)) for row in combinations.tolist()
        ]
        if name not in self._coding.groups:
            if len(found) == 1:
                raise refuse(
                    f"{clip(name)} has only one level, {clip(':'.join(found[0]))!r}, so nothing can vary by it."
                )
            ranks = [{label: rank for rank, label in enumerate(in_order(labels))} for labels, _ in read]
            self._coding.groups[name] = sorted(found, key=lambda key: list(map(dict.__getitem__, ranks, key)))
        known = self._coding.groups[name]
        numbers = {key: number for number, key in enumerate(known)}
        level = np.array([numbers.setdefault(key, len(numbers)) for key in found])[places.ravel()]
        return name, level, list(map(":".join, known))

    def _finite(self, node: Node) -> Floats:
        with np.errstate(all="ignore"):
            values = np.broadcast_to(self._evaluate(node), len(self._frame)).astype(float)
        self._frame.require(np.abs(values) < 1e100, str(node), values, "finite, and below 1e100")
        return values

    def _evaluate(self, node: Node) -> Any:
        if node.kind == "number":
            return np.float64(node.text)
        if node.kind == "name":
            if (values := self._frame.columns[node.text]).dtype == object:
                detail = f"Column {clip(node.text)} must hold numbers, but row {self._frame.rows[0]} has the text"
                raise refuse(f"{detail} {clip(values[0])!r}.", node.text)
            return values
        if node.text == "scale":
            values = self.numbers(node.parts[0])
            if str(node) not in self._coding.scales:
                if values.min() == values.max():
                    raise refuse(f"{clip(str(node))} cannot be worked out, since all the values are the same.")
                self._coding.scales[str(node)] = (float(values.mean()), float(values.std(ddof=1)))
            mean, sd = self._coding.scales[str(node)]
            return (values - mean) / sd
        parts = list(map(self._evaluate, node.parts))
        return parts[0] if node.kind == "()" or node.text == "I" else _OPERATIONS[node.text or node.kind](*parts)

    def _kept_levels(self, side: Terms) -> Iterator[dict[Node, range | None]]:
        """Yield for each term the levels that each factor gets a column for, by R's rule.

        A factor loses its first level if the rest of its term is in the model already.
        """
        lacks_constant = not side.has_intercept
        for place, term in enumerate(side.terms):
            kept: dict[Node, range | None] = dict.fromkeys(term)
            for variable in filter(self.is_factor, term):
                rest = set(term) - {variable}
                is_covered = not rest or any(rest.issubset(earlier) for earlier in side.terms[:place])
                kept[variable] = range(is_covered and not lacks_constant, len(self.levels(variable)))
                lacks_constant = False
            yield kept

    def _width(self, side: Terms) -> int:
        sizes = (math.prod(len(levels or [0]) for levels in kept.values()) for kept in self._kept_levels(side))
        return side.has_intercept + sum(sizes)

    def _require_few(self, side: Terms, count: int, most: int, what: str) -> None:
        if count > most:
            sizes = {str(v): len(self.levels(v)) for term in side.terms for v in filter(self.is_factor, term)}
            largest = max(sizes, key=sizes.__getitem__, default=None)
            advice = (
                f" {clip(largest)} has {sizes[largest]:,} levels; (1 | {clip(largest)}) suits many." if largest else ""
            )
            raise StanserveError("too_large", f"The formula makes {count:,} {what}, but the limit is {most}.{advice}")

    def _matrix(self, side: Terms) -> tuple[list[str], Floats]:
        labels, matrix = [INTERCEPT] * side.has_intercept, np.ones((len(self._frame), self._width(side)), order="F")
        for kept in self._kept_levels(side):
            for backwards in product(*([None] if levels is None else levels for levels in reversed(kept.values()))):
                names, column = [], matrix[:, len(labels)]
                for variable, level in zip(kept, reversed(backwards), strict=True):
                    names.append(_shown(variable) if level is None else f"{variable}[{self.levels(variable)[level]}]")
                    with np.errstate(all="ignore"):
                        column *= self.numbers(variable) if level is None else self.codes(variable) == level
                labels.append(":".join(names))
                self._frame.require(np.abs(column) < 1e100, labels[-1], column, "below 1e100")
        return labels, matrix

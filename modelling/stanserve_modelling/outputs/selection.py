"""Finds the columns that a request's `variables` names: whole variables, elements, or labels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stanserve_common.problems import StanserveError, clip, listed, suggestion
from stanserve_common.shapes import Shape
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats, Variable


class Column(NamedTuple):
    variable: str
    name: str
    label: str | None  # None where it is only the name again.
    place: int


class Match(NamedTuple):
    text: str  # The label or name, as the job spells it.
    column: Column | None  # None for a whole variable.
    hides_a_name: bool = False  # Whether it is a label that is also the name of another column.


def names_in(asked: Sequence[str]) -> Iterator[str]:
    """Yield the names in some lists. A comma parts them, unless it is inside brackets."""
    for entry in asked:
        depth, start = 0, 0
        for found in re.finditer(r"[][(),]", entry):
            depth += {"(": 1, "[": 1, ")": -1, "]": -1}.get(found[0], 0)
            if found[0] == "," and depth <= 0:
                yield entry[start : found.start()]
                start = found.end()
        yield entry[start:]


def _squeezed(name: str) -> str:
    return "".join(name.split())


def match(asked: Sequence[str], variables: Iterable[str], columns: Iterable[Column]) -> list[Match]:
    """Return the one thing that each name means, in the order asked.

    A label goes before a name of the program's, so `b[]` is there for the whole of `b`. Spaces count only where
    they tell two apart.
    """
    wanted = set(map(_squeezed, (*asked, *names_in(asked))))
    labels: dict[str, list[Match]] = defaultdict(list)
    names = {name: Match(name, None) for name in variables}
    known = dict.fromkeys(names)
    names |= {f"{name}[]": whole for name, whole in names.items()}
    for column in columns:
        if column.name in wanted:
            names.setdefault(column.name, Match(column.name, column))
        if column.label and (key := _squeezed(column.label)) in wanted:
            labels[key].append(Match(column.label, column))
        if column.label and "[" not in column.label:
            known[column.label] = None

    def meaning(name: str) -> Match:
        alike, named = labels.get(_squeezed(name), []), names.get(_squeezed(name))
        exact = [each for each in alike if each.text == name.strip()]
        if named and not exact and (named.text == name.strip() or not alike):
            return named
        if not alike:
            detail = f"The job kept no variable {clip(name.strip())}. {suggestion(name.strip(), known)}"
            raise StanserveError("invalid_request", detail)
        found, *others = exact or alike
        if others:
            which = listed(f"{each.column.name} (labelled {each.text})" for each in (found, *others) if each.column)
            raise StanserveError("invalid_request", f"{clip(name.strip())} could be any of {which}. Name one exactly.")
        return found._replace(hides_a_name=bool(named and named.column and named.text == found.text))

    parts = (part for entry in asked for part in ([entry] if _squeezed(entry) in labels else names_in([entry])))
    return list(dict.fromkeys(meaning(part) for part in parts if part.strip()))


class Element(Variable):
    """One column as a scalar, under the name that was asked for. A table heads it by these instead."""

    heading: str
    label: str

    def column_names(self) -> list[str]:
        return [self.heading]

    def column_labels(self) -> list[str]:
        return [self.label]


@dataclass(frozen=True)
class Pick:
    variable: Variable
    columns: range


def _columns(draws: Draws, variables: Iterable[Variable]) -> Iterator[Column]:
    for variable in variables:
        names = variable.column_names()
        labels = variable.column_labels() if variable.axes and not variable.is_hidden else names
        for name, label, place in zip(names, labels, draws.spans[variable.name], strict=True):
            yield Column(variable.name, name, None if label == name else label, place)


def pick(draws: Draws, asked: Sequence[str]) -> list[Pick]:
    """Return what is named, in that order."""
    whole = {variable.name: variable for variable in draws.layout.variables}
    wanted = {_squeezed(name) for name in names_in(asked)} - {""}
    if not wanted:
        return []
    # Spelling out a wide fit's columns is slow, and only a formula's label can look like a whole variable.
    searched = [each for each in whole.values() if each.has_plain_labels or not wanted <= whole.keys()]
    offered = [name for name, each in whole.items() if name in wanted or (each.shape.width and not each.is_hidden)]
    picks: dict[str | int, Pick] = {}
    for text, column, hides_a_name in match(asked, offered, _columns(draws, searched)):
        if column is None:
            picks[text] = Pick(whole[text], draws.spans[text])
            continue
        variable = whole[column.variable]
        scalar = Element(
            name=text,
            heading=column.name if hides_a_name else text,
            label=column.label or column.name,
            role=variable.role,
            has_gaps=variable.has_gaps,
            shape=Shape(element="int" if variable.shape.element == "int" else "real"),
        )
        picks.setdefault(column.place, Pick(scalar, range(column.place, column.place + 1)))
    return list(picks.values())


def pick_each(draws: Draws, names: Sequence[str]) -> list[Pick]:
    """Return the whole variable or the one column that each name means."""
    whole, wanted = {variable.name: variable for variable in draws.layout.variables}, set(map(_squeezed, names))
    stems = {name.partition("[")[0].partition(".")[0] for name in wanted}
    searched = [each for each in whole.values() if each.has_plain_labels or each.name in stems]
    columns = [
        each
        for each in _columns(draws, searched)
        if each.name in wanted or (each.label and (_squeezed(each.label) in wanted or "[" not in each.label))
    ]
    offered, picks = [name for name, each in whole.items() if name in wanted or not each.is_hidden], []
    for name in names:
        if len(found := match([name], offered, columns)) != 1:
            raise StanserveError("invalid_request", f"{clip(name)!r} is not the name of one variable or element.")
        text, column, _ = found[0]
        place = range(column.place, column.place + 1) if column else draws.spans[text]
        picks.append(Pick(whole[column.variable if column else text], place))
    return picks


def narrowed(draws: Draws, asked: Sequence[str]) -> Draws:
    """Return the sampler's statistics and what is named, in the fit's order; by default, all that is not hidden."""
    picks = pick(draws, asked)
    wholes = [each.columns for each in picks if each.variable.shape.sizes]
    picks = [p for p in picks if p.variable.shape.sizes or not any(p.columns.start in own for own in wholes)]
    named = {each.variable.name for each in picks}
    for variable in draws.layout.variables:
        is_wanted = variable.role == "statistic" or not (named or variable.is_hidden)
        if is_wanted and variable.name not in named:
            picks.append(Pick(variable, draws.spans[variable.name]))
    order = {variable.name: place for place, variable in enumerate(draws.layout.variables)}
    picks.sort(key=lambda each: (each.columns.start, order.get(each.variable.name, len(order))))
    source = np.concatenate([np.arange(0), *(np.arange(each.columns.start, each.columns.stop) for each in picks)])

    def read(columns: range) -> Floats:
        wanted = source[columns.start : columns.stop]
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
        parts = [draws.read(range(run[0], run[-1] + 1)) for run in runs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    return Draws(draws.layout.model_copy(update={"variables": [each.variable for each in picks]}), read)

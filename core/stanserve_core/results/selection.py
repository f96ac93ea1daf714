"""Finds the columns that a request's `variables` names: whole variables, elements, or labels."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stanserve.shared.problems import StanserveError, clip, suggestion
from stanserve.shared.shapes import Shape
from stanserve_core.results.draws import Draws
from stanserve_core.results.layout import Floats, Variable


def names_in(asked: Sequence[str], known: Container[str] = ()) -> Iterator[str]:
    """Yield the names in some lists. A comma parts them, unless it is inside brackets or the list is a known name."""
    for entry in asked:
        if squeezed(entry) in known:
            yield entry
            continue
        depth, start = 0, 0
        for found in re.finditer(r"[][(),]", entry):
            depth += {"(": 1, "[": 1, ")": -1, "]": -1}.get(found[0], 0)
            if found[0] == "," and depth <= 0:
                yield entry[start : found.start()]
                start = found.end()
        yield entry[start:]


def squeezed(name: str) -> str:
    return "".join(name.split())


@dataclass(frozen=True)
class Pick:
    variable: Variable  # For an element: a scalar, under the name that was asked for.
    columns: range


def pick(draws: Draws, asked: Sequence[str]) -> list[Pick]:
    """Return what is named, in that order. A label goes before a variable of the same name."""
    whole = {v.name: Pick(v, draws.spans[v.name]) for v in draws.layout.variables}
    has_plain_labels = any(variable.has_plain_labels for variable in draws.layout.variables)
    is_simple = not has_plain_labels and all(squeezed(name) in whole for name in names_in(asked) if name.strip())
    found: dict[str, tuple[Variable, str, int]] = {}
    for variable in () if is_simple else draws.layout.variables:
        for names in (variable.column_names(), variable.column_labels()) if variable.shape.sizes else ():
            places = zip(names, draws.spans[variable.name], strict=True)
            found |= {squeezed(name): (variable, name, place) for name, place in places}
    picks = {}
    for name in filter(None, map(squeezed, names_in(asked, found))):
        if name in found:
            variable, shown, place = found[name]
            element = "int" if variable.shape.element == "int" else "real"
            scalar = Variable(name=shown, role=variable.role, has_gaps=variable.has_gaps, shape=Shape(element=element))
            picks[name] = Pick(scalar, range(place, place + 1))
        elif name in whole:
            picks[name] = whole[name]
        else:
            labels = (shown for variable, shown, _ in found.values() if variable.has_plain_labels and "[" not in shown)
            known = [
                *labels,
                *(each.name for each in draws.layout.variables if each.shape.width and not each.is_hidden),
            ]
            raise StanserveError("invalid_request", f"The job kept no variable {clip(name)}. {suggestion(name, known)}")
    return list(picks.values())


def narrowed(draws: Draws, asked: Sequence[str]) -> Draws:
    """Return the sampler's statistics and what is named, in the fit's order; by default, all that is not hidden."""
    picks = pick(draws, asked)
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

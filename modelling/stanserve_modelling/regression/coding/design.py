"""Codes a table as a regression's matrices, as R's model.matrix does, and codes new rows in the same way."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from stanserve_common.formulas.expressions import basis_of, is_basis
from stanserve_common.formulas.syntax import Node
from stanserve_common.formulas.terms import MEAN, Predictor, Terms
from stanserve_common.problems import StanserveError, clip, invalid_data, listed
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.collinearity import Alias, find_aliases
from stanserve_modelling.regression.coding.smooths import Curve, curves, most_columns
from stanserve_modelling.regression.coding.smooths import Wiggles as Wiggles
from stanserve_modelling.regression.coding.variables import Integers, Variables

INTERCEPT = "Intercept"
MOST_COEFFICIENTS, MOST_VARYING, MOST_CELLS = 1000, 50, 60_000_000
_OWN_LABELS = (INTERCEPT, "sigma", "nu", "shape", "lp__")
_OUTPUTS_BY_ROW = ("y_mean", "y_rep", "log_lik")
_Term = dict[Node, range | None]  # The levels of a factor that get a column, or a basis's columns. None for a number.


def observed_rows(trials: Floats) -> Any:
    """Return an index of the rows that have trials. A table of counts has a row for an empty cell too."""
    return trials != 0 if trials.any() and not trials.all() else slice(None)


@dataclass(frozen=True)
class Block:
    """Columns whose coefficients vary by group, and are correlated."""

    group: str
    labels: list[str]
    values: Floats  # As [row, column].
    level: Integers  # From 0. A group that the fit has not seen comes after those that it has.
    level_labels: list[str]

    @property
    def sd_labels(self) -> list[str]:
        return [f"sd({label}|{self.group})" for label in self.labels]

    @property
    def cor_labels(self) -> list[str]:
        return [f"cor({a},{b}|{self.group})" for place, b in enumerate(self.labels) for a in self.labels[:place]]

    @property
    def effect_labels(self) -> list[str]:
        return [f"{label}|{self.group}[{level}]" for label in self.labels for level in self.level_labels]


@dataclass(frozen=True)
class Design:
    labels: list[str]
    x: Floats
    offsets: Floats
    blocks: list[Block]
    terms: list[str]  # For each column of x, the text of its term.
    smooths: list[Wiggles]

    @property
    def has_intercept(self) -> bool:
        return self.labels[0] == INTERCEPT

    def means(self) -> Floats:
        """Return the columns' means, where there is an intercept to take them up, and otherwise zeros."""
        return np.append(0, self.x[:, 1:].mean(axis=0) * self.has_intercept)


@dataclass(frozen=True)
class Coder:
    variables: Variables
    # Whether the rows are one part of a table, whose levels `variables` has. Labels must mean the same in every part.
    is_part: bool = False
    taken: Collection[str] = ()  # The labels of the family's own parameters.

    def design(self, predictor: Predictor, name: str, trials: Floats, on_size: Callable[[int], None]) -> Design:
        """Return a parameter's matrices. `on_size` learns their number of cells before any is made."""
        prefix = "" if name == MEAN else f"{name}~"
        variables, count = self.variables, len(self.variables.frame)
        width, varying = self._width(predictor.fixed), sum(self._width(each.terms) for each in predictor.varying)
        self._require_few(predictor.fixed, width, MOST_COEFFICIENTS, "coefficients")
        for each in predictor.varying:
            self._require_few(each.terms, varying, MOST_VARYING, "columns that vary by group")
        width += sum(most_columns(smooth, variables) for smooth in predictor.smooths)
        if width > MOST_COEFFICIENTS:
            detail = (
                f"With its smooths, the formula makes {width:,} coefficients, but the limit is {MOST_COEFFICIENTS}."
            )
            raise StanserveError("too_large", f"{detail} Lower k, or give `by` fewer levels.")
        if (cells := count * (width + varying)) > MOST_CELLS:
            detail = f"{count:,} rows of {width + varying} columns are more than {MOST_CELLS:,} values."
            raise StanserveError("too_large", detail)
        on_size(cells)
        blocks = []
        for number, each in enumerate(predictor.varying):
            labels, values, _ = self._matrix(each.terms, f"{prefix}varying {number}", trials)
            group, level, level_labels = variables.groups(each.group)
            sets = [slice(None)] if each.is_correlated else [slice(place, place + 1) for place in range(len(labels))]
            blocks += [Block(group, labels[own], values[:, own], level, level_labels) for own in sets]
            if variables.is_fitting and not each.is_correlated and (factors := self._factors(each.terms)):
                variables.note(
                    f"With ||, the levels of {listed(map(str, factors))} vary independently by {clip(group)}, as in "
                    f"brms. lme4 keeps their correlations: for that, write (0 + {factors[0]} | {clip(group)})."
                )
        offsets = sum(map(variables.numbers, predictor.offsets), np.zeros(count))
        labels, x, terms = self._matrix(predictor.fixed, f"{prefix}fixed", trials)
        design = Design(labels, x, offsets, blocks, terms, [])
        return self._with_smooths(design, predictor, prefix) if predictor.smooths else design

    def _with_smooths(self, design: Design, predictor: Predictor, prefix: str) -> Design:
        variables = self.variables
        found: list[Curve] = [curve for smooth in predictor.smooths for curve in curves(smooth, variables, prefix)]
        labels = [*design.labels, *(label for curve in found for label in curve.free)]
        terms = [*design.terms, *(curve.term for curve in found for _ in curve.free)]
        x = np.column_stack([design.x, *(column for curve in found for column in curve.free.values())])
        if variables.is_fitting:
            may_go = [place >= len(design.labels) for place in range(len(labels))]
            aliases = find_aliases(x, labels, may_go, has_intercept=predictor.fixed.has_intercept)
            variables.coding.aliases[f"{prefix}smooths"] = aliases
            self._report_smooths(predictor, aliases)
        aliases = variables.coding.aliases[f"{prefix}smooths"]
        for label, alias in aliases.items():
            column, rule = x[:, labels.index(label)], f"tied to {listed(alias.weights)} as it was in the fitted rows"
            variables.frame.require(alias.holds(column, dict(zip(labels, x.T, strict=True))), label, column, rule)
        kept = [place for place, label in enumerate(labels) if label not in aliases]
        labels, terms = [labels[place] for place in kept], [terms[place] for place in kept]
        return replace(design, labels=labels, x=x[:, kept], terms=terms, smooths=[curve.wiggles for curve in found])

    def _report_smooths(self, predictor: Predictor, aliases: dict[str, Alias]) -> None:
        for label, alias in aliases.items():
            self.variables.note(f"{clip(label)} was left out, since its effect is part of {listed(alias.weights)}.")
        sides = [predictor.fixed, *(each.terms for each in predictor.varying)]
        present = [*(term for side in sides for term in side.terms), *(each.group for each in predictor.varying)]
        for smooth in predictor.smooths:
            if smooth.by and self.variables.is_factor(smooth.by) and not any(smooth.by in term for term in present):
                self.variables.note(
                    f"Each curve of {clip(smooth.term)} is centred, so all the levels have one mean. "
                    f"For means of their own, add {clip(str(smooth.by))} to the formula."
                )

    def _factors(self, side: Terms) -> list[Node]:
        return list(dict.fromkeys(each for term in side.terms for each in term if self.variables.is_factor(each)))

    def _terms(self, side: Terms) -> Iterator[_Term]:
        """By R's rule, a factor loses its first level if the rest of its term is in the model already."""
        lacks_constant = not side.has_intercept
        for place, term in enumerate(side.terms):
            kept: _Term = {each: range(basis_of(each).size) if is_basis(each) else None for each in term}
            for variable in filter(self.variables.is_factor, term):
                rest = set(term) - {variable}
                is_covered = not rest or any(rest.issubset(earlier) for earlier in side.terms[:place])
                kept[variable] = range(is_covered and not lacks_constant, len(self.variables.levels(variable)))
                if self.is_part and is_covered and not lacks_constant:
                    self._require_level(variable, 0)
                lacks_constant = False
            yield kept

    def _require_level(self, factor: Node, place: int) -> None:
        if (level := self.variables.order(factor)[place]) != self.variables.levels(factor)[place]:
            raise invalid_data(
                f"No row has {clip(str(factor))} {clip(level)!r}, against which the whole table's other levels are "
                "measured. Put a level that every part has first in `coords`, or leave out the intercept.",
                str(factor),
            )

    def _width(self, side: Terms) -> int:
        sizes = (math.prod(len(levels or [0]) for levels in term.values()) for term in self._terms(side))
        return side.has_intercept + sum(sizes)

    def _require_few(self, side: Terms, count: int, most: int, what: str) -> None:
        if count > most:
            sizes = {str(factor): len(self.variables.levels(factor)) for factor in self._factors(side)}
            largest = max(sizes, key=sizes.__getitem__, default=None)
            advice = (
                f" {clip(largest)} has {sizes[largest]:,} levels; (1 | {clip(largest)}) suits many." if largest else ""
            )
            raise StanserveError("too_large", f"The formula makes {count:,} {what}, but the limit is {most}.{advice}")

    def _matrix(self, side: Terms, name: str, trials: Floats) -> tuple[list[str], Floats, list[str]]:
        """Return the columns' labels, their values, and the text of their terms."""
        variables, frame = self.variables, self.variables.frame
        labels, matrix = [INTERCEPT] * side.has_intercept, np.ones((len(frame), self._width(side)), order="F")
        terms: list[_Term] = [{}] * side.has_intercept
        for term in self._terms(side):
            for backwards in product(*([None] if levels is None else levels for levels in reversed(term.values()))):
                names, column = [], matrix[:, len(labels)]
                for variable, level in zip(term, reversed(backwards), strict=True):
                    names.append(self._label(variable, level))
                    with np.errstate(all="ignore"):
                        column *= self._column(variable, level)
                labels.append(":".join(names))
                terms.append(term)
                frame.require((column < 1e100) & (column > -1e100), labels[-1], column, "below 1e100")
        may_go = [len(term) > 1 and any(map(variables.is_factor, term)) for term in terms]
        if variables.is_fitting and any(may_go):
            observed = matrix[observed_rows(trials)]
            variables.coding.aliases[name] = find_aliases(observed, labels, may_go, has_intercept=side.has_intercept)
        texts = [":".join(map(str, term)) or INTERCEPT for term in terms]
        if not (aliases := variables.coding.aliases.get(name)):
            return labels, matrix, texts
        if variables.is_fitting:
            self._report(aliases, labels, terms)
        else:
            self._require_estimable(aliases, dict(zip(labels, matrix.T, strict=True)), side, trials)
        kept = [place for place, label in enumerate(labels) if label not in aliases]
        return [labels[place] for place in kept], matrix[:, kept], [texts[place] for place in kept]

    def _column(self, variable: Node, level: int | None) -> Any:
        if level is None:
            return self.variables.numbers(variable)
        return (
            self.variables.basis(variable)[:, level] if is_basis(variable) else self.variables.codes(variable) == level
        )

    def _label(self, variable: Node, level: int | None) -> str:
        if level is not None and is_basis(variable):
            return f"{variable}[{level + 1}]"
        is_taken = str(variable) in ((*_OWN_LABELS, *self.taken) if level is None else _OUTPUTS_BY_ROW)
        name = f"`{variable}`" if is_taken else str(variable)
        return name if level is None else f"{name}[{self.variables.levels(variable)[level]}]"

    def _report(self, aliases: dict[str, Alias], labels: list[str], terms: list[_Term]) -> None:
        """Say which columns are left out. One that is not simply empty changes what other labels mean."""
        absorbing = dict.fromkeys(label for alias in aliases.values() for label in alias.weights)
        for place in (labels.index(label) for label, alias in aliases.items() if alias.weights and self.is_part):
            term = terms[place]
            # Every part leaves out the last cell of a term such as a:b, whose cells add up to the intercept.
            if term in terms[place + 1 :] or not all(levels and levels.start == 0 for levels in term.values()):
                raise invalid_data(
                    f"{clip(labels[place])} cannot be told from {listed(aliases[labels[place]].weights)} in this part, "
                    "so those labels would not mean what they do in the others. Give each cell a coefficient of its "
                    f"own, as in 0 + {':'.join(map(str, term))}."
                )
            for factor in filter(self.variables.is_factor, term):
                self._require_level(factor, -1)
        self.variables.note(
            f"{listed(aliases)} cannot be estimated, and was left out, as in R."
            + (f" Its effect is part of {listed(absorbing)}." if absorbing else " No row has that combination.")
        )

    def _require_estimable(
        self, aliases: dict[str, Alias], columns: dict[str, Floats], side: Terms, trials: Floats
    ) -> None:
        """A row with no trials has no successes, whatever its chance."""
        variables = self.variables
        for label, alias in aliases.items():
            if not (is_fine := alias.holds(columns[label], columns) | (trials == 0)).all():
                row = is_fine.argmin()
                cell = (self._label(factor, variables.codes(factor)[row]) for factor in self._factors(side))
                raise invalid_data(
                    f"Row {variables.frame.rows[row]} cannot be predicted. The fit had no row like it "
                    f"({listed(cell)}), so it could not estimate {clip(label)}."
                )

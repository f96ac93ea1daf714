"""Weighted sums of the expected outcome over a table's rows, with one column changed."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import scipy

from stanserve_common.formulas.syntax import Node
from stanserve_common.formulas.terms import Term
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coded import Coded, Linear, code_linears
from stanserve_modelling.regression.coding.design import Coder
from stanserve_modelling.regression.coding.frame import Frame, distinct_cells
from stanserve_modelling.regression.coding.variables import Integers, Variables, combined
from stanserve_modelling.regression.posterior.effects.changes import JUMPS, Change, expressions
from stanserve_modelling.regression.posterior.linear import Posterior
from stanserve_modelling.regression.posterior.outcomes import Outcomes
from stanserve_modelling.regression.stored import Stored

# A slope's step, as a share of the column's spread. Its error is about the square of that.
_STEP = 1e-4
# A step is shortened while an expression bends over it by more than this share of its sd, as log(x) does near 0.
_MOST_BEND = 1e-7
_MOST_SHORTENINGS = 30


def places_of(column: Any) -> Integers:
    """Number a column's distinct values."""
    return distinct_cells(column)[1] if column.dtype == object else np.unique(column, return_inverse=True)[1]


def alike(keys: Iterable[Integers], count: int) -> tuple[Integers, Integers]:
    """Return the first row of each set that agrees in all the keys, in the table's order, and each row's set."""
    joint = np.zeros(count, dtype=np.int64)
    firsts = joint[:1]
    for key in keys:
        firsts, joint = combined([joint, key])
        if len(firsts) == count:
            return np.arange(count), np.arange(count)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[joint]


class _Moved(Variables):
    """Rows with a number moved, which stay in their groups. For a slope, they also stay on their side of any jump."""

    def __init__(self, before: Variables, column: str, values: Floats, *, may_jump: bool) -> None:
        super().__init__(replace(before.frame, columns=before.frame.columns | {column: values}), before.coding)
        self._before, self._may_jump = before, may_jump

    def groups(self, term: Term) -> tuple[str, Integers, list[str]]:
        return self._before.groups(term)

    def unchecked(self, node: Node) -> Any:
        return self._evaluate(node, self.frame)

    def _evaluate(self, node: Node, frame: Frame) -> Any:
        is_held = node.kind in JUMPS and not self._may_jump
        return self._before.numbers(node) if is_held else super()._evaluate(node, frame)

    def _read_labels(self, variable: Node) -> tuple[list[str], Integers]:
        return super()._read_labels(variable) if self._may_jump else self._before._read_labels(variable)


@dataclass(frozen=True)
class Rows:
    """Sums are [category, part, draw], with one category for an outcome that is a number."""

    posterior: Posterior
    stored: Stored
    seed: Sequence[int]
    tick: Callable[[], None]
    frame: Frame
    weights: Floats  # They add up to 1 in each part.
    part: Integers  # Which combination of the `by` columns each row has.
    parts: int

    def chosen(self, rows: Any) -> Self:
        return replace(self, frame=self.frame.chosen(rows), weights=self.weights[rows], part=self.part[rows])

    def only(self, part: int) -> Self:
        own = self.chosen(self.part == part)
        return replace(own, part=0 * own.part, parts=1)

    def merged(self, ignoring: str | None = None) -> Self:
        """Make one row of those that have the same predictors."""
        names = (name for name in self.stored.table_coding.columns_of_rows(self.frame.columns) if name != ignoring)
        firsts, sets = alike(
            chain([self.part], (places_of(self.frame.columns[name]) for name in names)), len(self.frame)
        )
        return replace(self.chosen(firsts), weights=np.bincount(sets, self.weights).astype(float))

    @functools.cached_property
    def _coded(self) -> Coded:
        return self.stored.code_rows(self.frame)

    def mean(self) -> Floats:
        return self._sum(self._coded, self.weights)

    def mean_at(self, column: str, cell: Any) -> Floats:
        cells = np.full(len(self.frame), cell, dtype=object if isinstance(cell, str) else None)
        coded = self.stored.code_rows(replace(self.frame, columns=self.frame.columns | {column: cells}))
        return self._sum(coded, self.weights)

    def mean_one_higher(self, column: str) -> Floats:
        values = self._coded.variables.numbers(Node("name", column))
        return self._sum(self._moved(column, values + 1, may_jump=True), self.weights)

    def slope(self, change: Change) -> Floats:
        values = self._coded.variables.numbers(Node("name", change.column))
        steps = self._steps(change, values)
        above, below = values + steps, values - steps
        weights = self.weights / (above - below)
        upper, lower = (self._sum(self._moved(change.column, end, may_jump=False), weights) for end in (above, below))
        return upper - lower

    @np.errstate(all="ignore")
    def _steps(self, change: Change, values: Floats) -> Floats:
        """Each row has its own, so that a column may span many orders of magnitude."""
        before, shortest = self._coded.variables, 1e-12 * np.abs(values)
        steps = np.maximum(_STEP * change.spread + 1e-8 * np.abs(values - change.middle), shortest)
        for node in expressions(change.column, self.stored.formula):
            for _ in range(_MOST_SHORTENINGS if str(node) in change.curved else 0):
                ends = (_Moved(before, change.column, values + way * steps, may_jump=False) for way in (1, -1))
                bend = np.abs(sum(end.unchecked(node) for end in ends) - 2 * before.numbers(node))
                allowed = _MOST_BEND * change.curved[str(node)] + 1e-14 * np.abs(before.numbers(node))
                if not (is_long := ~(bend <= allowed) & (steps > 10 * shortest)).any():
                    break
                steps[is_long] /= 10
        return np.asarray(steps)

    def _moved(self, column: str, values: Floats, *, may_jump: bool) -> Coded:
        coded = self._coded
        variables = _Moved(coded.variables, column, values, may_jump=may_jump)
        coder = Coder(variables, taken=[each.name for each in coded.shape.constants])
        linears = code_linears(self.stored.formula, coded.shape, coder, coded.outcome, lambda _: None)
        return replace(coded, variables=variables, linears=list(linears))

    def _sum(self, coded: Coded, weights: Floats) -> Floats:
        outcomes, part = Outcomes(self.posterior, self.stored, coded, self.seed), self.part
        first = outcomes.values(slice(1))
        with np.errstate(all="ignore"):
            is_linear = outcomes.law.mean(first) is first.eta and not coded.series
        if is_linear:
            coded, weights, part = _averaged(coded, weights, part)
            outcomes = Outcomes(self.posterior, self.stored, coded, self.seed)
        weights = weights / np.maximum(coded.outcome.trials, 1)
        categories = len(coded.outcome.levels) if coded.shape.family.domain.categories else 1
        sums = np.zeros((categories, self.parts, self.posterior.count))
        for rows in outcomes.pieces():
            self.tick()
            expected = outcomes.expected(rows).reshape(categories, -1, self.posterior.count)
            for each in np.unique(part[rows]):
                own = slice(None) if self.parts == 1 else part[rows] == each
                sums[:, each] += weights[rows][own] @ expected[:, own]
        return sums


def _averaged(coded: Coded, weights: Floats, part: Integers) -> tuple[Coded, Floats, Integers]:
    """Where the expected outcome is the linear predictor, the rows of one group can be averaged before any draw."""
    levels = (block.level for linear in coded.linears for block in linear.design.blocks)
    firsts, sets = alike([part, *levels], len(weights))
    totals = np.bincount(sets, weights).astype(float)
    shares = scipy.sparse.csr_array((weights / totals[sets], (sets, np.arange(len(sets)))))

    def averaged(linear: Linear) -> Linear:
        design = linear.design
        blocks = [replace(block, values=shares @ block.values, level=block.level[firsts]) for block in design.blocks]
        smooths = [replace(smooth, x=shares @ smooth.x) for smooth in design.smooths]
        design = replace(design, x=shares @ design.x, offsets=shares @ design.offsets, blocks=blocks, smooths=smooths)
        return replace(linear, design=design)

    variables = Variables(Frame({}, coded.frame.rows[firsts]), coded.variables.coding)
    outcome = replace(coded.outcome, trials=coded.outcome.trials[firsts], se=None)
    fewer = replace(coded, variables=variables, linears=list(map(averaged, coded.linears)), outcome=outcome)
    return fewer, totals, part[firsts]

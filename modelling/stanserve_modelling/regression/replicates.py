"""Pairs a formula's outcome with replicates of it, which are drawn from the coefficients if a job has stored none."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from stanserve_common.shapes import Shape
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs.layout import Axis, Floats, Layout, Variable
from stanserve_modelling.regression import families
from stanserve_modelling.regression.stored import Stored


@dataclass(frozen=True)
class _Simulator:
    family: families.Family
    design: Any  # Of the coefficients, and then of the groups' effects.
    offsets: Floats
    trials: Floats

    def __call__(self, values: Floats, random: np.random.Generator) -> Floats:
        linear, extra = np.hsplit(values, [self.design.shape[1]])
        return families.draw(self.family, (self.design @ linear.T).T + self.offsets, self.trials, extra, random)


def _without(dropped: list[int], values: Floats, _: np.random.Generator) -> Floats:
    return np.delete(values, dropped, axis=1)


def checks(stored: Stored, layout: Layout, most_simulated: float) -> list[Check]:
    kept = {variable.name: variable for variable in layout.variables if variable.shape.width}
    family, count = stored.regression.family, len(next(iter(stored.table.values()), ()))
    if not count or ("y_rep" not in kept and count > most_simulated):
        return []
    coded = stored.code(needs_outcome=False, on_size=lambda _: None)
    rows, blocks = coded.rows(), coded.design.blocks
    outcome = Variable(name=str(stored.formula.outcome), role="derived", shape=Shape(sizes=[len(rows)]))
    if stored.dropped:
        outcome.axes = [Axis(name="row", values=list(stored.row_labels()))]
    observed = rows.y if coded.has_outcome else None
    if "y_rep" in kept:
        return [Check(outcome, observed, [kept["y_rep"]], functools.partial(_without, stored.dropped))]
    needed = ["b", *["group_effect"] * bool(blocks), *families.EXTRA_PARAMETERS.get(family, ())]
    if not kept.keys() >= set(needed) or any(block.level.max() >= len(block.level_labels) for block in blocks):
        return []
    design = scipy.sparse.hstack([scipy.sparse.csr_array(coded.design.x), rows.effects_matrix(coded.design)]).tocsr()
    simulator = _Simulator(family, design, rows.offsets, rows.trials)
    return [Check(outcome, observed, [kept[name] for name in needed], simulator)]

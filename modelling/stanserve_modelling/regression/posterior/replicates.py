"""Pairs a formula's outcome with replicates of it, which are drawn from the coefficients if a job has stored none."""

import functools
from dataclasses import dataclass

import numpy as np

from stanserve_common.shapes import Shape
from stanserve_modelling.diagnostics.replicates import Check
from stanserve_modelling.outputs.layout import Axis, Floats, Layout, Variable
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.posterior.linear import Posterior, needed_outputs
from stanserve_modelling.regression.posterior.outcomes import Outcomes, as_shown
from stanserve_modelling.regression.stored import Stored


@dataclass
class _Simulator:
    """It can be sent to another process, until it is first called."""

    stored: Stored
    sources: list[Variable]

    @functools.cached_property
    def _coded(self) -> Coded:
        return self.stored.code(needs_outcome=False)

    def __call__(self, values: Floats, random: np.random.Generator) -> Floats:
        parts = np.split(values.T, np.cumsum([each.shape.width for each in self.sources]))
        posterior = Posterior({each.name: part for each, part in zip(self.sources, parts, strict=False)}.__getitem__)
        outcomes = Outcomes(posterior, self.stored, self._coded, random.integers(2**32, size=2).tolist())
        return np.concatenate(list(map(outcomes.simulated, outcomes.pieces()))).T


def _without(dropped: list[int], values: Floats, _: np.random.Generator) -> Floats:
    return np.delete(values, dropped, axis=1)


def checks(stored: Stored, layout: Layout, most_simulated: float) -> list[Check]:
    kept, needed = {variable.name: variable for variable in layout.variables}, needed_outputs(stored.shape)
    count, has_replicates = len(next(iter(stored.table.values()), ())), "y_rep" in kept and kept["y_rep"].shape.width
    if not count or not (has_replicates or (count <= most_simulated and kept.keys() >= set(needed))):
        return []
    coded = stored.code(needs_outcome=False)
    outcome = Variable(name=str(stored.formula.outcome), role="derived", shape=Shape(sizes=[len(coded.frame)]))
    if stored.dropped:
        outcome.axes = [Axis(name="row", values=list(stored.row_labels()))]
    observed = as_shown(coded, coded.outcome.y) if coded.has_outcome else None
    if has_replicates:
        return [Check(outcome, observed, [kept["y_rep"]], functools.partial(_without, stored.dropped))]
    sources = [kept[name] for name in needed]
    return [Check(outcome, observed, sources, _Simulator(stored, sources))]

"""Pairs a job's observations with replicates of them, for the predictive plot and for NetCDF."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanserve_common.shapes import Shape
from stanserve_core.jobs import inputs
from stanserve_core.jobs.ledger import Ledger, connect
from stanserve_core.jobs.records import Record
from stanserve_core.settings import Settings
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_modelling.outputs.layout import Floats, Layout, Variable
from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.regression import families, preparing

_REPLICATE = re.compile(r"(.+?)_?(rep|pred|ppc)")


@dataclass(frozen=True)
class _Simulator:
    """Draws replicates from a formula's coefficients, so that a fit need not store any."""

    family: families.Family
    design: Any  # Of the coefficients, and then of the groups' effects.
    offsets: Floats
    trials: Floats


@dataclass(frozen=True)
class Check:
    outcome: Variable  # Under the observations' name, with the replicates' shape.
    observed: Floats | None  # In the order of the replicates' columns.
    sources: list[Variable]  # Those of the job's variables that replicates are made from.
    simulator: _Simulator | None = None
    dropped: Sequence[int] = ()  # The places among the replicates of a table's rows that were left out.

    def replicates(self, values: Floats, random: np.random.Generator) -> Floats:
        """Turn [draw, column of the sources] into [draw, observation]."""
        if (own := self.simulator) is None:
            return np.delete(values, self.dropped, axis=1) if self.dropped else values
        linear, extra = np.hsplit(values, [own.design.shape[1]])
        return families.draw(own.family, (own.design @ linear.T).T + own.offsets, own.trials, extra, random)


def may_have_checks(record: Record, layout: Layout) -> bool:
    return bool(record.job.formula) or any(_REPLICATE.fullmatch(variable.name) for variable in layout.variables)


def find_checks_apart(settings: Settings, record: Record, layout: Layout, most_simulated: float) -> list[Check]:
    return find_checks(ArtifactStore(settings, Ledger(connect(settings))), record, layout, most_simulated)


def find_checks(store: ArtifactStore, record: Record, layout: Layout, most_simulated: float) -> list[Check]:
    """Return a check for each kept output that is named like an input's replicate, or for a formula's outcome."""
    task, data = inputs.load(store, record)
    kept = {variable.name: variable for variable in layout.variables if variable.shape.width}
    if inputs.FORMULA in data:
        return _of_formula(preparing.Stored.of(data), kept, most_simulated)
    checks = {}
    for variable in kept.values():
        found = _REPLICATE.fullmatch(variable.name)
        names = [name for name in data if found and name in (found[1], found[1].upper()) and name in task.model.inputs]
        if names and variable.role == "derived" and variable.shape.element in ("real", "int"):
            observed = (
                _observed(data, names[0], variable.shape)
                if task.model.inputs[names[0]].type in ("real", "int")
                else None
            )
            # The client sends zeros for an outcome that new rows lack.
            observed = None if record.job.fit and observed is not None and not observed.any() else observed
            checks[names[0]] = Check(variable.model_copy(update={"name": names[0]}), observed, [variable])
    return list(checks.values())


def _observed(data: Data, name: str, shape: Shape) -> Floats | None:
    values = np.array(read(data, name), dtype=float)
    return values.ravel("F") if list(values.shape) == shape.sizes else None


def _of_formula(stored: preparing.Stored, kept: dict[str, Variable], most_simulated: float) -> list[Check]:
    import scipy.sparse

    family, count = stored.regression.family, len(next(iter(stored.table.values()), ()))
    if not count or ("y_rep" not in kept and count > most_simulated):
        return []
    coded = preparing.code(stored, needs_outcome=False, on_size=lambda _: None)
    rows, name = coded.rows(), str(stored.formula.outcome)
    outcome = Variable(name=name, role="derived", shape=Shape(sizes=[len(rows)]))
    observed = rows.y if coded.has_outcome else None
    if "y_rep" in kept:
        return [Check(outcome, observed, [kept["y_rep"]], dropped=stored.dropped)]
    needed = ["b", *["group_effect"] * bool(coded.design.blocks), *families.EXTRA_PARAMETERS.get(family, ())]
    if not kept.keys() >= set(needed) or any(
        block.level.max() >= len(block.level_labels) for block in coded.design.blocks
    ):
        return []
    design = scipy.sparse.hstack([scipy.sparse.csr_array(coded.design.x), rows.effects_matrix(coded.design)]).tocsr()
    return [
        Check(outcome, observed, [kept[name] for name in needed], _Simulator(family, design, rows.offsets, rows.trials))
    ]

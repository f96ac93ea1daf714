"""Summary statistics for each column of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stanserve_common.summary import Row
from stanserve_modelling.cores import Cores
from stanserve_modelling.diagnostics import statistics, tails
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats, Variable

_NAMES = (*statistics.NAMES, "pareto_k")


@dataclass(frozen=True)
class Columns:
    variables: Sequence[Variable]
    labels: list[str]  # What a message calls each column.
    statistics: dict[str, Floats]
    # [column, chain]: whether the chain held one value throughout.
    still: NDArray[np.bool_]

    def spans(self) -> list[tuple[Variable, slice]]:
        ends = np.cumsum([variable.shape.width for variable in self.variables]).tolist()
        return [(v, slice(end - v.shape.width, end)) for v, end in zip(self.variables, ends, strict=True)]

    @property
    def is_shown(self) -> NDArray[np.bool_]:
        """For each column, whether it does more than serve the sampler."""
        return np.repeat([not v.is_hidden for v in self.variables], [v.shape.width for v in self.variables])

    def rows(self, variables: Sequence[Variable]) -> list[Row]:
        """Return the rows of those of `variables` that were summarised."""
        table = np.column_stack([self.statistics[name] for name in _NAMES])
        cells = np.where(np.isfinite(table), table, np.array(None)).tolist()
        wanted = {variable.name for variable in variables}
        return [
            Row.model_validate(
                dict(zip(_NAMES, values, strict=True), name=name, label=None if label == name else label)
            )
            for variable, span in self.spans()
            if variable.name in wanted and not variable.is_hidden
            for name, label, values in zip(variable.column_names(), self.labels[span], cells[span], strict=True)
        ]


def reported(variables: Sequence[Variable]) -> list[Variable]:
    """Return the variables that get a row in a summary: the model's own, then lp__."""
    own = [variable for variable in variables if variable.role != "statistic"]
    return own + [variable for variable in variables if variable.name == "lp__"]


def summarise(draws: Draws, variables: Sequence[Variable], cores: Cores) -> Columns:
    def describe(block: Floats) -> tuple[dict[str, Floats], NDArray[np.bool_]]:
        described = statistics.describe(block)
        described["pareto_k"] = tails.heavy(block, described)
        return described, statistics.within_rounding(block.min(axis=2), block.max(axis=2))

    found = [dict.fromkeys(_NAMES, np.empty(0))]
    still = [np.empty((0, draws.layout.chains), dtype=bool)]
    for described, unmoved in draws.by_block(describe, variables, cores):
        found.append(described)
        still.append(unmoved)
    joined = {name: np.concatenate([part[name] for part in found]) for name in _NAMES}
    # Nobody reports the mean of lp__.
    is_statistic = [v.role == "statistic" for v in variables for _ in range(v.shape.width)]
    joined["pareto_k"][np.flatnonzero(is_statistic)] = np.nan
    return Columns(
        variables, [name for variable in variables for name in variable.column_labels()], joined, np.concatenate(still)
    )

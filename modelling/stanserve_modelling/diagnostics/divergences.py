"""Finds where divergences gather, so that the user can be told, and a later try can be held to exploring it."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from stanserve_common.problems import listed
from stanserve_common.summary import Dependence, Place
from stanserve_modelling.cores import Cores
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats

# The share of its draws that a later try must put where an earlier one put a hundredth of its own. Less is asked where
# the tail is only a guess: two good runs then differ by that much about once in a hundred times.
_LEAST_SHARE, _LEAST_SHARE_OF_GUESS = 0.005, 0.002


class Region(BaseModel):
    """One tail of one parameter, which the divergent draws lean towards most."""

    name: str
    column: int
    side: Literal["below", "above"]
    edge: float
    is_positive: bool  # Whether all of the parameter's draws are, as a scale's are.
    # How far into that tail the draws went: the value that only a hundredth of them passed.
    reach: float
    is_of_formula: bool
    is_guess: bool = False  # Whether the divergences are so few or so scattered that chance could explain it.

    def place(self, draws: Draws) -> Place:
        """Return what a later try's draws must reach."""
        variable = next(each for each in draws.layout.variables if self.column in draws.spans[each.name])
        name = variable.column_names()[draws.spans[variable.name].index(self.column)]
        least_share = _LEAST_SHARE_OF_GUESS if self.is_guess else _LEAST_SHARE
        return Place(name=name, label=self.name, side=self.side, value=self.reach, least_share=least_share)

    def describe(self, hierarchy: Sequence[Dependence] = ()) -> str:
        """`hierarchy` is what the sampler has already learned."""
        scaled = [each.name for each in hierarchy if self.name.partition("[")[0] in each.scales]
        if self.is_of_formula:
            advice = f"Give {self.name} a prior that keeps it away from there, or simplify the formula."
        elif scaled:
            advice = (
                f"The sampler already rescales {listed(scaled)} by it, so non-centring is unlikely to help. "
                f"Give {self.name} a prior that keeps it away from there."
            )
        elif self.side == "below" and self.is_positive:
            advice = (
                f"If {self.name} is the scale of other parameters, non-centre them: declare them with "
                f"<offset=their mean, multiplier={self.name}>. Otherwise give it a prior that keeps it away from 0."
            )
        else:
            advice = f"Give {self.name} a prior with a lighter tail, or reparameterise what depends on it."
        return f"Divergences gather where {self.name} is {self.side} {self.edge:.4g}. {advice}"


def locate(draws: Draws, cores: Cores) -> Region | None:
    """Return the tail of the parameter whose divergent draws have the most extreme ranks."""
    diverged = draws.column("divergent__").ravel() > 0
    # A formula's parameters are hidden, and what they stand for has plain labels.
    parameters = [
        v for v in draws.layout.variables if (v.role == "parameter" or v.has_plain_labels) and not v.is_hidden
    ]
    places = [place for variable in parameters for place in draws.spans[variable.name]]
    if not places or not 0 < diverged.sum() < diverged.size:
        return None

    def mean_ranks(block: Floats) -> list[float]:
        shares = []
        for values in block.reshape(len(block), -1):
            ordered = np.sort(values)
            ranks = ordered.searchsorted(values[diverged], "left") + ordered.searchsorted(values[diverged], "right")
            shares.append(ranks.mean() / (2 * len(values)))
        return shares

    offsets = np.concatenate(list(draws.by_block(mean_ranks, parameters, cores))) - 0.5
    worst = int(np.abs(offsets).argmax())
    values, is_low = draws.gather([range(places[worst], places[worst] + 1)]).ravel(), offsets[worst] < 0
    return Region(
        name=[name for variable in parameters for name in variable.column_labels()][worst],
        column=places[worst],
        side="below" if is_low else "above",
        edge=np.quantile(values[diverged], 0.8 if is_low else 0.2),
        is_positive=bool(values.min() > 0),
        is_of_formula=any(variable.has_plain_labels for variable in parameters),
        reach=np.quantile(values, 0.01 if is_low else 0.99),
        is_guess=abs(offsets[worst]) * math.sqrt(12 * diverged.sum()) < math.sqrt(2 * math.log(20 * len(places))),
    )

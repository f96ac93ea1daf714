"""Pairs a job's observations with replicates of them, for the predictive plot and for NetCDF."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stanserve_modelling.outputs.layout import Floats, Layout, Variable
from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.programs.models import Model

_REPLICATE = re.compile(r"(.+?)_?(rep|pred|ppc)")


def _as_they_are(values: Floats, _: np.random.Generator) -> Floats:
    return values


@dataclass(frozen=True)
class Check:
    outcome: Variable  # Under the observations' name, with the replicates' shape.
    observed: Floats | None  # In the order of the replicates' columns.
    sources: list[Variable]  # Those of the job's variables that replicates are made from.
    # Turns [draw, column of the sources] into [draw, observation].
    replicates: Callable[[Floats, np.random.Generator], Floats] = _as_they_are


def has_replicates(layout: Layout) -> bool:
    return any(_REPLICATE.fullmatch(variable.name) for variable in layout.variables)


def checks_by_name(model: Model, data: Data, layout: Layout, *, is_prediction: bool) -> list[Check]:
    """Return a check for each kept output that is named like an input's replicate."""
    checks = {}
    for variable in layout.variables:
        found, shape = _REPLICATE.fullmatch(variable.name), variable.shape
        names = [name for name in data if found and name in (found[1], found[1].upper()) and name in model.inputs]
        if names and shape.width and variable.role == "derived" and shape.element in ("real", "int"):
            values = np.array(read(data, names[0]) if model.inputs[names[0]].type in ("real", "int") else [], float)
            # The client sends zeros for an outcome that new rows lack.
            is_observed = list(values.shape) == shape.sizes and (values.any() or not is_prediction)
            outcome = variable.model_copy(update={"name": names[0]})
            checks[names[0]] = Check(outcome, values.ravel("F") if is_observed else None, [variable])
    return list(checks.values())

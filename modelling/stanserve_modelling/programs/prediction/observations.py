"""Tells which observations an evaluation was of, so that fits of different data are never ranked."""

import hashlib
import itertools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from stanserve_common.problems import listed
from stanserve_modelling.programs.compiler import Stanc
from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.programs.models import Model
from stanserve_modelling.programs.prediction.dependence import Value
from stanserve_modelling.programs.prediction.summaries import row_axes
from stanserve_modelling.programs.prediction.tracing import TooIntricate, trace


@dataclass(frozen=True)
class Fingerprint:
    values: bytes  # The same for the same numbers in any order.
    order: bytes | None  # None for a matrix, which programs may read in different orders.

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> "Fingerprint":
        def digest(numbers: NDArray[np.float64]) -> bytes:
            return hashlib.sha256((numbers + 0.0).tobytes()).digest()

        return cls(digest(np.sort(values, axis=None)), digest(values) if values.squeeze().ndim <= 1 else None)

    def matches(self, other: "Fingerprint") -> bool:
        return self.values == other.values and (None in (self.order, other.order) or self.order == other.order)


@dataclass(frozen=True)
class KeptRows:
    """The rows of a table that were evaluated."""

    dropped: list[int] | None  # None if some were, and the fit has no record of which.
    columns: dict[str, bytes]  # A digest of each.
    telling: frozenset[str]  # The columns in which no value is the same as the next.

    @classmethod
    def of(cls, table: dict[str, list[Any]], dropped: list[int] | None) -> Self:
        return cls(
            dropped,
            {name: hashlib.sha256(orjson.dumps(cells)).digest() for name, cells in table.items()},
            frozenset(name for name, cells in table.items() if all(a != b for a, b in itertools.pairwise(cells))),
        )

    def may_differ_from(self, other: Self) -> bool:
        if self.dropped and other.dropped:
            return self.dropped != other.dropped
        if self.dropped == other.dropped == []:
            return False
        # One table may have been cleaned beforehand, so only the cells can tell.
        shared = self.columns.keys() & other.columns.keys()
        if any(self.columns[name] != other.columns[name] for name in shared):
            return True
        is_nested = shared in (self.columns.keys(), other.columns.keys())
        return [] not in (self.dropped, other.dropped) and not (is_nested or shared & self.telling)

    def __str__(self) -> str:
        if self.dropped is None:
            return "left out some rows"
        return f"left out row {listed(str(place + 1) for place in self.dropped)}" if self.dropped else "left out none"


@dataclass(frozen=True)
class Observations:
    """The inputs that hold the outcome. Where the program does not show which they are, all that might."""

    inputs: dict[str, Fingerprint]
    is_certain: bool
    together: Fingerprint  # One program may split what another takes whole.
    # Such as "density" or "probability", and a binomial's trials. Each is None where a program does not show just one.
    measure: str | None
    trials: Fingerprint | None
    qualifiers: dict[str, Fingerprint] | None = None  # Of a formula's outcome: its weights and its censoring.
    rows: KeptRows | None = None  # If the data was made from a table.
    labels: Fingerprint | None = None  # Of an outcome that holds labels, whatever order the fit gave them.

    def differ_from(self, other: "Observations") -> bool:
        if self.labels and self.labels == other.labels:
            return False
        if not (self.inputs and other.inputs):
            return False
        shared = [any(map(ours.matches, other.inputs.values())) for ours in self.inputs.values()]
        if self.is_certain and other.is_certain and len(self.inputs) == len(other.inputs):
            return not all(shared)
        is_split = len(self.inputs) != len(other.inputs) and self.together.values == other.together.values
        return not (any(shared) or is_split)


def observations(stanc: Stanc, model: Model, data: Data, log_lik: str) -> Observations:
    data = {name: value for name, value in data.items() if name in model.inputs}
    containers = [name for name in data if model.inputs[name].dimensions and isinstance(model.inputs[name].type, str)]
    shown = _likelihood(stanc, model, data, log_lik)

    def arrays_of(names: frozenset[str]) -> dict[str, NDArray[np.float64]]:
        return {name: np.array(read(data, name), dtype=float) for name in containers if name in names}

    arrays, trials = arrays_of(shown.outcomes or shown.inputs), list(arrays_of(shown.trials).values())
    return Observations(
        {name: Fingerprint.of(values) for name, values in arrays.items()},
        bool(shown.outcomes),
        Fingerprint.of(np.concatenate([np.empty(0), *(values.ravel() for values in arrays.values())])),
        min(shown.measures) if len(shown.measures) == 1 else None,
        Fingerprint.of(trials[0]) if len(trials) == 1 else None,
    )


def _likelihood(stanc: Stanc, model: Model, data: Data, log_lik: str) -> Value:
    """What the pointwise log likelihood is of. Where it is written out by hand, the model block may show that."""
    if replicated := frozenset(name for name in data if f"{name}_rep" in model.on_demand):
        measures = {"probability" if model.inputs[name].type == "int" else "density" for name in replicated}
        return Value(outcomes=replicated, measures=frozenset(measures))
    try:
        traced = trace(stanc, model, frozenset(data), lambda program: row_axes(program, data, data))
    except TooIntricate:
        return Value(inputs=frozenset(data))
    value, target = traced.values[log_lik], traced.target
    if value.outcomes or not target.outcomes & value.inputs:
        return value
    return replace(target, outcomes=target.outcomes & value.inputs, trials=target.trials & value.inputs)

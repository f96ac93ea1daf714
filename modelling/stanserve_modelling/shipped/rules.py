"""What each shipped model's rule for its priors is given, and what it returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stanserve_common.problems import invalid_data, listed
from stanserve_modelling.diagnostics.stated_priors import Distribution, StatedPrior
from stanserve_modelling.outputs.layout import Floats

# A weak prior is this many times as wide as the data.
WIDTH = 10
# An inverse gamma prior of this shape weighs as much as a tenth of an observation.
WEAK_SHAPE = 0.05
# How far from the estimate each of four chains starts, in rough posterior standard deviations.
START_DISTANCES = (0.5, -1.5, 1.5, -0.5)


@dataclass(frozen=True)
class Given:
    """The inputs that the user, or the model's fixed defaults, gave."""

    values: Mapping[str, Floats]
    # For work that depends only on `x`. The items of a batch that share their `x` share this too.
    memory: dict[Any, Any]

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def whole(self, name: str, least: int = 0, most: float = math.inf) -> int:
        """Return an integer input, which must lie within the bounds."""
        value = int(self.values[name])
        if not least <= value <= most:
            bound = f"at least {least}" if value < least else f"at most {most}"
            raise invalid_data(f"{name} is {value}, but must be {bound}.", name)
        return value

    def positive(self, name: str) -> float | None:
        """Return a real input, which must be positive and finite, or None if it was left out."""
        if name not in self:
            return None
        value = float(self.values[name])
        if not 0 < value < math.inf:
            raise invalid_data(f"{name} is {value:g}, but must be positive and finite.", name)
        return value

    def finite(self, name: str, *sizes: int) -> Floats:
        """Return a vector or a matrix, which must have these sizes and finite values."""
        values = self.values[name]
        if values.size == 0 == sizes[0]:
            return values.reshape(sizes)
        if values.shape != sizes:
            found, declared = (" by ".join(map(str, shape)) for shape in (values.shape, sizes))
            raise invalid_data(f"{name} has size {found}, but the model declares size {declared}.", name)
        if not np.isfinite(values).all():
            index = np.argwhere(~np.isfinite(values))[0]
            place = ",".join(map(str, index + 1))
            raise invalid_data(f"{name}[{place}] is {values[tuple(index)]}, but must be finite.", name)
        return values

    def require(self, names: Sequence[str], reason: str) -> None:
        """Ask by name for those of these inputs that were left out, since the data cannot stand in for them."""
        if missing := [name for name in names if name not in self]:
            raise invalid_data(f"{reason} Add {listed(missing)} to `data`.", missing[0])


@dataclass(frozen=True)
class Choice:
    """What a rule makes of one data set."""

    priors: dict[str, str]  # A short text for each parameter.
    inputs: dict[str, Any] = field(default_factory=dict)  # Those that were given keep their given value.
    # Values for chains to start from in turn. Stan cannot give a bounded parameter an offset or a multiplier,
    # so its own random starts would put a standard deviation near 1 in any units.
    starts: Sequence[dict[str, Any]] = ()
    # The priors that a user can set, by the inputs that set each.
    settable: Mapping[tuple[str, ...], StatedPrior] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
    choose: Callable[[Given], Choice]
    required: Sequence[str]
    optional: Sequence[str] = ()  # Inputs that it derives if they are left out.
    internal: Sequence[str] = ()  # Inputs that it always derives, and that users never see.
    size: str = "n"  # The input that counts the observations.


def widening(freedom: int) -> float:
    """Return how much weaker a prior must be to leave alone the long tails of Student's t with so few degrees."""
    return {1: 30, 2: 4, 3: 2}.get(freedom, 1)


def centred(values: Floats) -> tuple[Any, Floats]:
    """Return the mean of the rows and their deviations from it, which are exactly 0 for a constant column."""
    shifted = values - values[0]
    mean = shifted.mean(axis=0)
    return values[0] + mean, shifted - mean


def prior_on(output: str, distribution: Distribution, *arguments: float) -> StatedPrior:
    return StatedPrior(output=output, distribution=distribution, arguments=arguments)


def describe(family: str, *arguments: float) -> str:
    """Write a distribution as in Stan, to three digits."""
    return f"{family}({', '.join(map(_short, arguments))})"


def describe_normal(mean: float, sd: float) -> str:
    """Write a normal distribution, with enough digits of its mean to place it within its width."""
    digits = max(3, 2 + math.ceil(math.log10(abs(mean)) - math.log10(sd))) if mean else 1
    return f"normal({float(f'{mean:.{digits}g}'):.15g}, {_short(sd)})"


def _short(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"

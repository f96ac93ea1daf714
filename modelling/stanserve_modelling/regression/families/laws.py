"""A family's distribution, for what is worked out from a fit's draws. Arrays broadcast to [row, draw]."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy

# Drawing again is far quicker than inverting a distribution function, until few draws are left that keep missing.
_MOST_REDRAWS = 12


class Values(SimpleNamespace):
    """The linear predictor `eta`, its `link`, its inverse `mu`, the `trials`, and the other parameters by name."""

    def set_eta(self, eta: Any) -> None:
        self.eta = eta
        vars(self).pop("mu", None)

    @functools.cached_property
    def mu(self) -> Any:
        return self.link.inverse(self.eta)

    def at(self, chosen: Any) -> "Values":
        """Return the cells that a mask over [row, draw] chooses."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return Values(**vars(self) | {name: np.broadcast_to(a, chosen.shape)[chosen] for name, a in arrays.items()})


class Law(ABC):
    @abstractmethod
    def mean(self, p: Values) -> Any:
        """Return the expected outcome or, as [category, row, draw], the chance of each category."""

    @abstractmethod
    def draw(self, p: Values, random: np.random.Generator) -> Any: ...

    @abstractmethod
    def log_density(self, y: Any, p: Values) -> Any: ...

    @abstractmethod
    def below(self, y: Any, p: Values) -> Any:
        """Return the chance of an outcome that is at most y."""

    def above(self, y: Any, p: Values) -> Any:
        return 1 - self.below(y, p)

    def between(self, lower: Any, upper: Any, p: Values) -> Any:
        """Return the chance of an outcome above `lower` and at most `upper`, from the tail that keeps its digits."""
        before = self.below(lower, p)
        return np.where(before < 0.5, self.below(upper, p) - before, self.above(lower, p) - self.above(upper, p))


@dataclass(frozen=True)
class Named(Law):
    """One of SciPy's distributions."""

    name: str
    arguments: Callable[[Values], tuple[Any, ...]]  # Its shapes, and then any location and scale.
    expected: Callable[[Values], Any] = lambda p: p.mu
    # The part of the mean that comes from outcomes above a finite value. A truncated outcome's mean needs it.
    mean_above: Callable[[Any, Values], Any] | None = None
    # In place of SciPy's, where those are slow or give out.
    own_log_density: Callable[[Any, Values], Any] | None = None
    own_draw: Callable[[Values, np.random.Generator], Any] | None = None

    @property
    def _scipy(self) -> Any:
        return getattr(scipy.stats, self.name)

    @property
    def is_discrete(self) -> bool:
        return isinstance(self._scipy, scipy.stats.rv_discrete)

    def mean(self, p: Values) -> Any:
        return self.expected(p)

    def draw(self, p: Values, random: np.random.Generator) -> Any:
        if self.own_draw:
            return self.own_draw(p, random)
        # A new row can fall outside the range of a link such as the identity. It then has no outcome.
        arguments = np.broadcast_arrays(*self.arguments(p))
        is_valid, drawn = ~np.isnan(self._scipy.support(*arguments)[0]), np.full(arguments[0].shape, np.nan)
        drawn[is_valid] = self._scipy.rvs(*(each[is_valid] for each in arguments), random_state=random)
        return drawn

    def log_density(self, y: Any, p: Values) -> Any:
        if self.own_log_density:
            return self.own_log_density(y, p)
        return (self._scipy.logpmf if self.is_discrete else self._scipy.logpdf)(y, *self.arguments(p))

    def below(self, y: Any, p: Values) -> Any:
        return self._scipy.cdf(y, *self.arguments(p))

    def above(self, y: Any, p: Values) -> Any:
        return self._scipy.sf(y, *self.arguments(p))

    def quantile_between(self, share: Any, lower: Any, upper: Any, p: Values) -> Any:
        before, inside = self.below(lower, p), self.between(lower, upper, p)
        is_low, found = before < 0.5, np.empty(share.shape)
        found[is_low] = self._scipy.ppf((before + share * inside)[is_low], *self.arguments(p.at(is_low)))
        beyond = self.above(lower, p) - share * inside
        found[~is_low] = self._scipy.isf(beyond[~is_low], *self.arguments(p.at(~is_low)))
        return found


@dataclass(frozen=True)
class Truncated(Law):
    """The outcomes above `p.lower` and at most `p.upper`, or those above 0 if `p` has no bounds."""

    whole: Named

    def _bounds(self, p: Values) -> tuple[Any, Any]:
        return getattr(p, "lower", np.zeros(())), getattr(p, "upper", np.full((), np.inf))

    def _inside(self, values: Any, p: Values) -> Any:
        """Where a bound is so far out that its chance rounds to 0, all outcomes are next to it."""
        lower, upper = self._bounds(p)
        return np.clip(np.where(np.isfinite(values), values, self.whole.mean(p)), lower + self.whole.is_discrete, upper)

    def mean(self, p: Values) -> Any:
        (lower, upper), mean_above = self._bounds(p), self.whole.mean_above
        assert mean_above
        part = np.where(np.isinf(lower), self.whole.mean(p), mean_above(lower, p))
        if np.isfinite(upper).any():
            part = part - np.where(np.isinf(upper), 0, mean_above(upper, p))
        return self._inside(part / self._share(p), p)

    def _share(self, p: Values) -> Any:
        lower, upper = self._bounds(p)
        return self.whole.between(lower, upper, p) if np.isfinite(upper).any() else self.whole.above(lower, p)

    def draw(self, p: Values, random: np.random.Generator) -> Any:
        drawn = np.array(self.whole.draw(p, random), dtype=float)
        places, left, found = np.arange(drawn.size).reshape(drawn.shape), p, drawn
        for turn in range(_MOST_REDRAWS + 1):
            lower, upper = self._bounds(left)
            if not (missed := (found <= lower) | (found > upper)).any():
                break
            places, left = places[missed], left.at(missed)
            if turn < _MOST_REDRAWS:
                found = self.whole.draw(left, random)
            else:
                found = self._inside(
                    self.whole.quantile_between(random.random(len(places)), *self._bounds(left), left), left
                )
            drawn.flat[places] = found
        return drawn

    def log_density(self, y: Any, p: Values) -> Any:
        return self.whole.log_density(y, p) - np.log(self._share(p))

    def below(self, y: Any, p: Values) -> Any:
        return self.between(np.full((), -np.inf), y, p)

    def above(self, y: Any, p: Values) -> Any:
        return self.between(y, np.full((), np.inf), p)

    def between(self, lower: Any, upper: Any, p: Values) -> Any:
        ends = (np.clip(end, *self._bounds(p)) for end in (lower, upper))
        return self.whole.between(next(ends), next(ends), p) / self._share(p)


@dataclass(frozen=True)
class WithZeros(Law):
    """An outcome that is 0 with some chance, and otherwise follows another law."""

    other: Law
    chance: str  # The parameter's name.
    can_other_be_zero: bool

    def mean(self, p: Values) -> Any:
        return (1 - getattr(p, self.chance)) * self.other.mean(p)

    def draw(self, p: Values, random: np.random.Generator) -> Any:
        drawn = self.other.draw(p, random)
        return np.where(random.random(drawn.shape) < getattr(p, self.chance), 0, drawn)

    def log_density(self, y: Any, p: Values) -> Any:
        chance = getattr(p, self.chance)
        other = np.log1p(-chance) + self.other.log_density(y, p)
        return np.where(
            y == 0, np.logaddexp(np.log(chance), other) if self.can_other_be_zero else np.log(chance), other
        )

    def below(self, y: Any, p: Values) -> Any:
        chance = getattr(p, self.chance)
        return chance * (y >= 0) + (1 - chance) * self.other.below(y, p)

    def above(self, y: Any, p: Values) -> Any:
        chance = getattr(p, self.chance)
        return chance * (y < 0) + (1 - chance) * self.other.above(y, p)


@dataclass(frozen=True)
class Categories(Law):
    """An outcome that is a category's place, from 0."""

    log_chances: Callable[[Values], Any]  # As [category, row, draw].

    def mean(self, p: Values) -> Any:
        return np.exp(self.log_chances(p))

    def draw(self, p: Values, random: np.random.Generator) -> Any:
        totals = self.mean(p)[:-1].cumsum(axis=0)
        return (random.random(totals.shape[1:]) >= totals).sum(axis=0).astype(float)

    def log_density(self, y: Any, p: Values) -> Any:
        return np.take_along_axis(self.log_chances(p), y.astype(int)[None], axis=0)[0]

    def below(self, y: Any, p: Values) -> Any:
        chances = self.mean(p)
        return (chances * (np.arange(len(chances))[:, None, None] <= y)).sum(axis=0)

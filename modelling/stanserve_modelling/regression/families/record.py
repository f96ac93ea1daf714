"""What a family must say of itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.families.densities import Density
from stanserve_modelling.regression.families.laws import Law
from stanserve_modelling.regression.links import LOG, Link
from stanserve_modelling.regression.priors import Prior, Support
from stanserve_modelling.regression.rough.working import StandIn

_LARGEST_COUNT = 2**31 - 1


@dataclass(frozen=True)
class Domain:
    """The values that an outcome can have."""

    rule: str
    holds: Callable[[Floats], Any]
    is_discrete: bool = False
    # No outcome is at or below the first, or above the second.
    edges: tuple[float, float] = (-math.inf, math.inf)
    categories: Literal["ordered", "unordered"] | None = None
    advice: str = ""


def are_counts(y: Floats) -> Any:
    return (y >= 0) & (y <= _LARGEST_COUNT) & (y == np.floor(y))


NUMBER = Domain("a number", np.isfinite)
POSITIVE = Domain("above 0", lambda y: y > 0, edges=(0, math.inf))
ZERO_OR_POSITIVE = Domain("0 or more", lambda y: y >= 0)
SHARE = Domain(
    "above 0 and below 1",
    lambda y: (y > 0) & (y < 1),
    edges=(0, 1),
    advice="Divide a percentage by 100. For hits out of a total, write hits | trials(n) with beta_binomial.",
)
COUNT = Domain("a count: a whole number, 0 or more", are_counts, is_discrete=True, edges=(-1, math.inf))
BINARY = Domain(
    "0 or 1",
    lambda y: (y == 0) | (y == 1),
    is_discrete=True,
    advice='For counts of successes, write hits | trials(n) with "family": "binomial".',
)
ORDERED = Domain("a whole number or a label", lambda y: y == np.floor(y), is_discrete=True, categories="ordered")
UNORDERED = Domain(ORDERED.rule, ORDERED.holds, is_discrete=True, categories="unordered")


@dataclass(frozen=True)
class Outcome:
    """A table's outcome, with what the formula adds to it. Each interval is above [:, 0], and at most [:, 1]."""

    y: Floats  # A category is its place, from 0.
    trials: Floats  # All 1 for a family that has none.
    levels: list[str]  # Of an outcome that has categories.
    weights: Floats | None = None
    se: Floats | None = None
    censored: Floats | None = None  # Where each outcome lies, or NaN if it is exact.
    bounds: Floats | None = None  # Where an outcome had to lie to be seen.

    def category_counts(self) -> Floats:
        return np.asarray(np.bincount(self.y.astype(int), self.weights, len(self.levels)), dtype=float)

    def qualifiers(self) -> dict[str, Floats]:
        """Return what else two fits must share for their likelihoods to be of the same observations."""
        given = {"weights": self.weights, "censored": None if self.censored is None else np.nan_to_num(self.censored)}
        return {name: values for name, values in given.items() if values is not None}

    @property
    def censored_within_bounds(self) -> Floats:
        assert self.censored is not None
        return self.censored if self.bounds is None else np.clip(self.censored, self.bounds[:, :1], self.bounds[:, 1:])


@dataclass(frozen=True)
class Rough:
    """What the pilot found, from which a parameter's default prior is made."""

    outcome: Outcome
    link: Link
    spread: float  # Of the stand-in's outcome.
    widening: float  # The stand-in's.
    noise: float  # That of the stand-in's model.


@dataclass(frozen=True, eq=False)
class Parameter:
    """One of a family's parameters beside its mean."""

    name: str
    guess: Callable[[Rough], float]
    prior: Callable[[Rough, float], Prior]  # Given the guess.
    link: Link = LOG  # For a formula of its own.
    support: Support = "positive"
    lowest: float = 0
    highest: float = math.inf
    # The power of the stand-in's noise that it grows with, or 0 if the noise tells nothing of it.
    power: float = 0
    stand_in: Callable[[Outcome], StandIn] | None = None  # For a formula of its own, if the noise does not tell.

    def unbounded(self, value: float) -> float:
        """Return a value on the scale that it is sampled on."""
        return math.log(value - self.lowest) - (math.log(self.highest - value) if self.highest < math.inf else 0)


def shape_prior(_: Rough, guess: float) -> Prior:
    """Its tail is so heavy that it never holds a shape down, however little spread the data has."""
    return Prior("inv_gamma", (0.4, min(0.3, guess / 2)))


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    suits: str  # The outcomes that it is for, in a few words.
    domain: Domain
    links: tuple[Link, ...]  # The first is the default.
    parameters: tuple[Parameter, ...]
    density: Density  # In Stan, for the fit.
    law: Law  # In Python, for all that is worked out from the draws.
    stand_in: Callable[[Outcome, Link], StandIn]
    additions: tuple[str, ...] = ("weights", "cens", "trunc")  # What may follow the outcome.
    # Whether the stand-in of its default link is the family itself, so that Stan can fit the pilot's fewer rows.
    is_reducible: bool = False
    # For a family with an error of sd sigma that is added to the linear predictor: the scale on which it is.
    error_scale: Link | None = None
    is_log_concave: bool = False  # In the linear predictor, under its default link.
    is_precompiled: bool = False

    @property
    def has_trials(self) -> bool:
        return "trials" in self.additions or self.domain is BINARY

"""The simple models that the pilot can fit. Each stands in for the families that are like it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.design import Design
from stanserve_modelling.regression.links import LOGIT, ChanceLink
from stanserve_modelling.regression.rough import reduction
from stanserve_modelling.regression.rough.rows import Rows

_TYPICAL_NU = 5


class Working(ABC):
    """`noise` is the model's one parameter beside the linear predictor `eta`, if it has any."""

    has_units: ClassVar[bool] = False  # Whether eta is in the outcome's units, and not in log odds or log rates.
    has_noise: ClassVar[bool] = False  # Whether the noise is a standard deviation that is estimated.

    @property
    def unit(self) -> float:
        """About what one log odds or log rate comes to."""
        return 1.0

    @abstractmethod
    def level(self, rows: Rows) -> float:
        """Return roughly the intercept of a model with no predictors."""

    @abstractmethod
    def saturated(self, rows: Rows) -> Floats:
        """Return the eta that fits each row by itself."""

    @abstractmethod
    def slopes(self, rows: Rows, eta: Floats, noise: float) -> tuple[Floats, Floats]:
        """Return each row's information about its eta, and the slope of its log density."""

    def log_densities(self, rows: Rows, eta: Floats, noise: float) -> Floats | None:
        """Return None if a step of Newton's method cannot overshoot."""
        return None

    def updated(self, rows: Rows, eta: Floats, noise: float, information: Floats, freedom: float) -> float:
        """Return a better estimate of the noise."""
        return noise

    def reduced(self, rows: Rows) -> Rows:
        return rows


class KnownNoise(Working):
    """A normal model in which each row's weight is its precision."""

    def level(self, rows: Rows) -> float:
        return float(np.average(rows.y - rows.offsets, weights=rows.weights))

    def saturated(self, rows: Rows) -> Floats:
        return rows.y

    def slopes(self, rows: Rows, eta: Floats, noise: float) -> tuple[Floats, Floats]:
        return np.ones(len(eta)), rows.y - eta


class KnownErrors(KnownNoise):
    has_units = True


class Normal(KnownErrors):
    has_noise = True

    def slopes(self, rows: Rows, eta: Floats, noise: float) -> tuple[Floats, Floats]:
        return np.full(len(eta), noise**-2), (rows.y - eta) / noise**2

    def updated(self, rows: Rows, eta: Floats, noise: float, information: Floats, freedom: float) -> float:
        return float(noise * np.sqrt(np.dot(information, (rows.y - eta) ** 2) / freedom)) if freedom >= 1 else noise

    def reduced(self, rows: Rows) -> Rows:
        return reduction.rotated(rows)


class Student(Normal):
    def slopes(self, rows: Rows, eta: Floats, noise: float) -> tuple[Floats, Floats]:
        information = (_TYPICAL_NU + 1) / (_TYPICAL_NU * noise**2 + (rows.y - eta) ** 2)
        return information, information * (rows.y - eta)

    def reduced(self, rows: Rows) -> Rows:
        return rows


@dataclass(frozen=True)
class Binomial(Working):
    link: ChanceLink

    @property
    def unit(self) -> float:
        return self.link.unit

    def level(self, rows: Rows) -> float:
        trials = rows.weights * rows.trials
        share = (rows.weights @ rows.y + 0.5) / (trials.sum() + 1)
        return float(self.link.forward(share) - np.average(rows.offsets, weights=trials + 1e-9))

    def saturated(self, rows: Rows) -> Floats:
        return np.asarray(self.link.forward((rows.y + 0.5) / (rows.trials + 1)))

    def slopes(self, rows: Rows, eta: Floats, noise: float) -> tuple[Floats, Floats]:
        if self.link.name == LOGIT.name:  # The usual link needs one exponential, and the others ten.
            odds = np.exp(np.clip(eta, -600, 600))
            against = 1 / (1 + odds)
            return rows.trials * odds * against * against, (rows.y - (rows.trials - rows.y) * odds) * against
        slope = self.link.log_slope(eta)
        up, down = np.exp(slope - self.link.lower_tail(eta)), np.exp(slope - self.link.upper_tail(eta))
        return rows.trials * up * down, rows.y * up - (rows.trials - rows.y) * down

    def log_densities(self, rows: Rows, eta: Floats, noise: float) -> Floats:
        lower = self.link.lower_tail(eta)
        upper = lower - eta if self.link.name == LOGIT.name else self.link.upper_tail(eta)
        return np.asarray(rows.y * lower + (rows.trials - rows.y) * upper)

    def reduced(self, rows: Rows) -> Rows:
        return reduction.trials_added(rows)


class Poisson(Working):
    def level(self, rows: Rows) -> float:
        return float(np.log(rows.weights @ rows.y + 0.5) - scipy.special.logsumexp(rows.offsets, b=rows.weights))

    def saturated(self, rows: Rows) -> Floats:
        return np.log(rows.y + 0.5)

    def slopes(self, rows: Rows, eta: Floats, noise: float) -> tuple[Floats, Floats]:
        mean = np.exp(np.minimum(eta, 60))
        return mean, rows.y - mean

    def log_densities(self, rows: Rows, eta: Floats, noise: float) -> Floats:
        return np.asarray(rows.y * eta - np.exp(np.minimum(eta, 200)))

    def reduced(self, rows: Rows) -> Rows:
        return reduction.exposures_added(rows)


class NegativeBinomial(Poisson):
    """Its noise is the shape."""

    def slopes(self, rows: Rows, eta: Floats, noise: float) -> tuple[Floats, Floats]:
        mean, slope = super().slopes(rows, eta, noise)
        return mean / (1 + mean / noise), slope / (1 + mean / noise)

    def log_densities(self, rows: Rows, eta: Floats, noise: float) -> Floats:
        return np.asarray(rows.y * eta - (rows.y + noise) * np.logaddexp(np.log(noise), eta))

    def updated(self, rows: Rows, eta: Floats, noise: float, information: Floats, freedom: float) -> float:
        mean, squares = np.exp(np.clip(eta, -30, 30)), information**2 / rows.weights
        excess = np.dot(squares, ((rows.y - mean) ** 2 - rows.y) / mean**2) / squares.sum()
        return float(np.sqrt(noise / np.clip(excess, 0.01, 1000)))

    def reduced(self, rows: Rows) -> Rows:
        return rows


@dataclass(frozen=True)
class StandIn:
    """An outcome for a working model, whose coefficients are about those of a family's linear predictor."""

    model: Working
    y: Floats
    trials: Floats | None = None
    weights: Floats | None = None
    # How many times wider the true effects may be, as when censoring hides some of the outcome's spread.
    widening: float = 1.0

    def rows(self, design: Design, weights: Floats | None) -> Rows:
        """`weights` are the table's own, if it has any."""
        ones = np.ones(len(self.y))
        product = math.prod((each for each in (self.weights, weights) if each is not None), start=ones)
        return Rows.of(design, self.y, ones if self.trials is None else self.trials, product)

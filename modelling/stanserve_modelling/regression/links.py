"""Links, which tie a parameter of a family to a linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

Elementwise = Callable[[Any], Any]


@dataclass(frozen=True)
class Link:
    name: str
    stan: str  # The inverse, of a vector.
    inverse: Elementwise
    forward: Elementwise

    def log_inverse(self, eta: Any) -> Any:
        return eta if self.name == "log" else np.log(self.inverse(eta))

    def log_complement(self, eta: Any) -> Any:
        return np.log1p(-self.inverse(eta))


@dataclass(frozen=True)
class ChanceLink(Link):
    """Its inverse is a distribution function, whose tails are taken on the logarithm so that they never round to 0."""

    lower_tail: Elementwise
    upper_tail: Elementwise
    log_slope: Elementwise
    unit: float = 1.0  # About what one log odds comes to.

    def log_inverse(self, eta: Any) -> Any:
        return self.lower_tail(eta)

    def log_complement(self, eta: Any) -> Any:
        return self.upper_tail(eta)

    def mirrored(self) -> "ChanceLink":
        """Return the link of the chance against, with the predictor's sign turned."""
        return replace(
            self,
            inverse=lambda eta: 1 - self.inverse(-eta),
            forward=lambda mu: -self.forward(1 - mu),
            lower_tail=lambda eta: self.upper_tail(-eta),
            upper_tail=lambda eta: self.lower_tail(-eta),
            log_slope=lambda eta: self.log_slope(-eta),
        )


def _exp(eta: Any) -> Any:
    return np.exp(np.minimum(eta, 600))


@np.errstate(over="ignore", under="ignore")
def _expit(eta: Any) -> Any:
    """SciPy's takes three times as long."""
    return 1 / (1 + np.exp(-eta))


def _log_expit(eta: Any) -> Any:
    return np.minimum(eta, 0) - np.log1p(np.exp(-np.abs(eta)))


IDENTITY = Link("identity", "{}", lambda eta: eta, lambda mu: mu)
LOG = Link("log", "exp({})", _exp, np.log)
LOG_MINUS_ONE = Link("logm1", "1 + exp({})", lambda eta: 1 + _exp(eta), lambda nu: np.log(nu - 1))
INVERSE = Link("inverse", "inv({})", np.reciprocal, np.reciprocal)
SQRT = Link("sqrt", "square({})", np.square, np.sqrt)
SOFTPLUS = Link("softplus", "log1p_exp({})", lambda eta: np.logaddexp(0, eta), lambda mu: mu + np.log(-np.expm1(-mu)))
LOGIT = ChanceLink(
    "logit",
    "inv_logit({})",
    _expit,
    lambda mu: scipy.special.logit(mu),
    lower_tail=_log_expit,
    upper_tail=lambda eta: _log_expit(-eta),
    log_slope=lambda eta: _log_expit(eta) + _log_expit(-eta),
)
PROBIT = ChanceLink(
    "probit",
    "Phi({})",
    lambda eta: scipy.special.ndtr(eta),
    lambda mu: scipy.special.ndtri(mu),
    lower_tail=lambda eta: scipy.special.log_ndtr(eta),
    upper_tail=lambda eta: scipy.special.log_ndtr(-eta),
    log_slope=lambda eta: -(eta**2 + np.log(2 * np.pi)) / 2,
    unit=0.6,
)
CLOGLOG = ChanceLink(
    "cloglog",
    "inv_cloglog({})",
    lambda eta: -np.expm1(-_exp(eta)),
    lambda mu: np.log(-np.log1p(-mu)),
    lower_tail=lambda eta: np.where(eta < -30, eta, np.log(-np.expm1(-_exp(np.maximum(eta, -30))))),
    upper_tail=lambda eta: -_exp(eta),
    log_slope=lambda eta: eta - _exp(eta),
)
CAUCHIT = ChanceLink(
    "cauchit",
    "0.5 + atan({}) / pi()",
    lambda eta: np.arctan2(1, -eta) / np.pi,
    lambda mu: np.tan(np.pi * (mu - 0.5)),
    lower_tail=lambda eta: np.log(np.arctan2(1, -eta) / np.pi),
    upper_tail=lambda eta: np.log(np.arctan2(1, eta) / np.pi),
    log_slope=lambda eta: -np.log(np.pi * (1 + eta**2)),
    unit=2.0,
)
OF_CHANCES = (LOGIT, PROBIT, CLOGLOG, CAUCHIT)

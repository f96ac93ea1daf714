"""One prior: its distribution, how users write it, and how the Stan program reads it."""

import math
import re
from dataclasses import dataclass
from typing import Literal, Self

from stanserve_common.problems import clip, invalid_request
from stanserve_modelling.shipped.rules import describe, describe_normal

# The arguments of each, of which all but mu are positive. The Stan program numbers them in this order, from 1.
KINDS = {
    "normal": ("mu", "sigma"),
    "student_t": ("nu", "mu", "sigma"),
    "cauchy": ("mu", "sigma"),
    "double_exponential": ("mu", "sigma"),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "inv_gamma": ("shape", "scale"),
    "lognormal": ("mu", "sigma"),
    "beta": ("alpha", "beta"),
    "uniform": ("lower", "upper"),
    "lkj": ("eta",),
}
Support = Literal["real", "positive", "chance", "autocorrelation", "correlations"]
_OF_REALS = list(KINDS)[:4]
_SUITING: dict[Support, list[str]] = {
    "real": _OF_REALS,
    "positive": list(KINDS)[:8],
    "chance": ["beta", "uniform", *_OF_REALS],
    "autocorrelation": ["uniform", *_OF_REALS],
    "correlations": ["lkj"],
}
# Where a prior holds, if not where all predictors are 0.
AT_MEANS, AT_WEIGHTED_MEANS = "at the predictors' means", "at the predictors' weighted means"


@dataclass(frozen=True)
class Prior:
    kind: str
    arguments: tuple[float, ...]
    where: str = ""
    is_stated: bool = False  # Whether the user set it.
    is_general: bool = False  # Whether they did so for a class or a term, and not by a label.

    @classmethod
    def read(cls, label: str, text: str, support: Support) -> Self:
        where = next(filter(text.endswith, (AT_MEANS, AT_WEIGHTED_MEANS)), "")
        found, kinds = re.fullmatch(r"\s*(\w+)\s*\(([^()]*)\)\s*", text.removesuffix(where)), _SUITING[support]
        if not found or found[1] not in kinds:
            choices = ", ".join(f"{kind}({', '.join(KINDS[kind])})" for kind in kinds)
            raise invalid_request(
                f"The prior of {label} is {clip(text)!r}, but must be one of {choices}, with numbers."
            )
        kind, names = found[1], KINDS[found[1]]
        try:
            arguments = dict(zip(names, map(float, found[2].split(",")), strict=True))
        except ValueError:
            raise invalid_request(f"The prior of {label} needs numbers, as {kind}({', '.join(names)}).") from None
        if kind == "uniform" and [*arguments.values()] != (whole := [-(support == "autocorrelation"), 1]):
            raise invalid_request(f"A uniform prior of {label} covers its whole range: uniform({whole[0]}, 1).")
        for name, value in arguments.items():
            is_free = name in ("mu", "lower")
            if not abs(value) < 1e100 or (not is_free and value < 1e-100):
                raise invalid_request(
                    f"In the prior of {label}, {name} must be finite{'' if is_free else ' and positive'}."
                )
        return cls(kind, tuple(arguments.values()), where, is_stated=True)

    def __str__(self) -> str:
        if self.is_stated:
            text = f"{self.kind}({', '.join(f'{value:.15g}' for value in self.arguments)})"
        else:
            text = describe_normal(*self.arguments) if self.kind == "normal" else describe(self.kind, *self.arguments)
        return f"{text} {self.where}".rstrip()

    @property
    def row(self) -> tuple[float, ...]:
        """Its number and its arguments, for the Stan program."""
        return (list(KINDS).index(self.kind) + 1, *self.arguments, 0, 0)[:4]

    @property
    def typical(self) -> float:
        """Roughly the size of a positive value that has this prior."""
        first, last = self.arguments[0], self.arguments[-1]
        if self.kind in _OF_REALS:
            return max(self.arguments[-2], last)
        if self.kind == "lognormal":
            return math.exp(min(max(first, -200), 200))
        return {"exponential": 1 / first, "gamma": first / last, "inv_gamma": last / first}[self.kind]

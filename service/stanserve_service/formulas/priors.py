"""A regression's priors: weak ones that are scaled to the data, and those that the user sets by label."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanserve.shared.problems import clip, listed, suggestion
from stanserve_core.options.base import refuse as refuse_request
from stanserve_core.results.layout import Floats
from stanserve_service.formulas import families
from stanserve_service.formulas.design import INTERCEPT, Block, Design
from stanserve_service.formulas.families import Family, Outcome
from stanserve_service.formulas.frame import refuse
from stanserve_service.priors.rules import describe, describe_normal

# The arguments of each, of which all but mu are positive. The Stan program numbers them in this order, from 1.
_KINDS = {
    "normal": ("mu", "sigma"),
    "student_t": ("nu", "mu", "sigma"),
    "cauchy": ("mu", "sigma"),
    "double_exponential": ("mu", "sigma"),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "inv_gamma": ("shape", "scale"),
    "lognormal": ("mu", "sigma"),
    "lkj": ("eta",),
}
_FOR_COEFFICIENTS, _FOR_POSITIVE = list(_KINDS)[:4], list(_KINDS)[:-1]
_WIDTH = 2.5
# A column of which the others leave less than this share unexplained is collinear, as in R's lm.
_COLLINEAR = 1e-7


@dataclass(frozen=True)
class Prior:
    kind: str
    arguments: tuple[float, ...]
    text: str

    @property
    def number(self) -> int:
        return list(_KINDS).index(self.kind) + 1

    @property
    def padded(self) -> tuple[float, ...]:
        return (*self.arguments, 0, 0)[:3]

    @property
    def typical(self) -> float:
        """Roughly the size of a positive value that has this prior."""
        first, last = self.arguments[0], self.arguments[-1]
        if self.kind in _FOR_COEFFICIENTS:
            return max(self.arguments[-2], last)
        if self.kind == "lognormal":
            return math.exp(min(max(first, -200), 200))
        return {"exponential": 1 / first, "gamma": first / last, "inv_gamma": last / first}[self.kind]


@dataclass(frozen=True)
class Priors:
    """Each is by label, in the order of the Stan program's outputs."""

    coefficients: dict[str, Prior]
    positive: dict[str, Prior]
    correlations: list[Prior]  # For each block.
    is_intercept_centred: bool
    texts: dict[str, str]


def sd_labels(block: Block) -> list[str]:
    return [f"sd({label}|{block.group})" for label in block.labels]


def cor_labels(block: Block) -> list[str]:
    labels = block.labels
    return [f"cor({first},{second}|{block.group})" for place, second in enumerate(labels) for first in labels[:place]]


def choose_priors(
    design: Design, centres: Floats, family: Family, outcome: Outcome, given: Mapping[str, str]
) -> Priors:
    level, has_intercept = families.overall_level(family, outcome, design.offsets), design.labels[0] == INTERCEPT
    spread = _outcome_spread(outcome.y - design.offsets) if family in families.CONTINUOUS else 1.0
    reach = _WIDTH * (spread if has_intercept else math.hypot(spread, level))
    widths = reach / own_spreads(design.x - centres, design.labels, np.abs(design.x).max(axis=0))
    coefficients = {label: _usual("normal", 0, width) for label, width in zip(design.labels, widths, strict=True)}
    if has_intercept:
        where = " at the predictors' means" if len(design.labels) > 1 else ""
        coefficients[INTERCEPT] = Prior("normal", (level, reach), describe_normal(level, reach) + where)

    extra = {
        "sigma": _usual("exponential", 1 / spread),
        "nu": _usual("gamma", 2, 0.1),
        "shape": _usual("inv_gamma", 0.4, 0.3),
    }
    positive = {name: extra[name] for name in families.EXTRA_PARAMETERS.get(family, ())}
    for block in design.blocks:
        labels = sd_labels(block)
        for label, own in zip(labels, own_spreads(block.values, labels, np.abs(block.values).max(axis=0)), strict=True):
            if label in positive:
                raise refuse_request(f"In the formula: two terms with a bar both give {clip(label)}. Keep one.")
            positive[label] = _usual("exponential", own / spread)
    pairs = {label: place for place, block in enumerate(design.blocks) for label in cor_labels(block)}
    correlations: dict[int, Prior] = {}

    known = {"".join(label.split()): label for label in (*coefficients, *positive, *pairs)}
    is_intercept_centred = True
    for typed, text in given.items():
        label = known.get("".join(typed.split())) or known.get("".join(typed.replace("`", "").split()), "")
        if not label:
            raise refuse_request(
                f"priors names {clip(typed)}, which is no parameter. {suggestion(typed, known.values())}"
            )
        if label in pairs:
            prior = _read(label, text, ["lkj"])
            if correlations.setdefault(pairs[label], prior) != prior:
                raise refuse_request(f"{label} shares one prior with the other correlations of its term. Give it once.")
        elif label in positive:
            positive[label] = _read(label, text, _FOR_POSITIVE)
        else:
            coefficients[label] = _read(label, text, _FOR_COEFFICIENTS)
            is_intercept_centred &= label != INTERCEPT
    by_block = [correlations.get(place, _usual("lkj", 1)) for place in range(len(design.blocks))]
    every = coefficients | positive | {label: by_block[place] for label, place in pairs.items()}
    return Priors(coefficients, positive, by_block, is_intercept_centred, {k: prior.text for k, prior in every.items()})


def _usual(kind: str, *arguments: float) -> Prior:
    return Prior(kind, tuple(map(float, arguments)), describe(kind, *arguments))


def _outcome_spread(values: Floats) -> float:
    if values.min() == values.max():
        raise refuse(f"The outcome is {values[0]:g} in every row, so there is nothing to explain.")
    return float(values.std(ddof=1))


def _read(label: str, text: str, kinds: Sequence[str]) -> Prior:
    found = re.fullmatch(r"\s*(\w+)\s*\(([^()]*)\)\s*", text)
    if not found or found[1] not in kinds:
        choices = ", ".join(f"{kind}({', '.join(_KINDS[kind])})" for kind in kinds)
        raise refuse_request(f"The prior of {label} is {clip(text)!r}, but must be one of {choices}, with numbers.")
    kind, names = found[1], _KINDS[found[1]]
    try:
        arguments = dict(zip(names, map(float, found[2].split(",")), strict=True))
    except ValueError:
        raise refuse_request(f"The prior of {label} needs numbers, as {kind}({', '.join(names)}).") from None
    for name, value in arguments.items():
        if not abs(value) < 1e100 or (name != "mu" and value < 1e-100):
            raise refuse_request(
                f"In the prior of {label}, {name} must be finite{'' if name == 'mu' else ' and positive'}."
            )
    return Prior(
        kind, tuple(arguments.values()), f"{kind}({', '.join(f'{value:.15g}' for value in arguments.values())})"
    )


def own_spreads(x: Floats, labels: Sequence[str], magnitudes: Floats) -> Floats:
    """Return the spread of each column that the others leave unexplained, or name those that are collinear.

    No coefficient can much exceed the outcome's spread over this. A column's whole spread would give a prior that
    shrinks the coefficients of a polynomial, or of an interaction with a year.
    """
    if len(x) < len(labels):
        raise refuse(f"There are only {len(x)} rows for {len(labels)} coefficients ({listed(labels)}).")
    spreads = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    for label, spread, magnitude in zip(labels, spreads, magnitudes, strict=True):
        if magnitude < 1e-100:
            raise refuse(f"{clip(label)} is 0 in every row, so it cannot be estimated. Simplify the formula.")
        if spread <= 1e-14 * magnitude:
            raise refuse(f"{clip(label)} is the same in every row, so it is collinear with {INTERCEPT}. Leave it out.")
    root: Any = np.linalg.qr(x / spreads / math.sqrt(len(x)), mode="r")
    for place in np.flatnonzero(np.abs(np.diag(root)) < _COLLINEAR)[:1]:
        weights = np.abs(np.linalg.solve(root[:place, :place], root[:place, place]))
        others = listed(label for label, weight in zip(labels, weights, strict=False) if weight > 1e-6 * weights.max())
        raise refuse(
            f"{clip(labels[place])} is collinear with {others}, so their effects cannot be told apart. Leave one out."
        )
    return np.asarray(spreads / np.linalg.norm(np.linalg.inv(root), axis=1))

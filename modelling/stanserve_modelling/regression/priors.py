"""A regression's priors, and how the user sets them by label."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stanserve_common.formulas.terms import Formula
from stanserve_common.problems import StanserveError, clip, invalid_request, suggestion
from stanserve_modelling.diagnostics.stated_priors import StatedPrior, StatedPriors
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression import families
from stanserve_modelling.regression.coding.design import INTERCEPT, Design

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
# Where the intercept's prior holds, if not where all predictors are 0.
AT_MEANS, AT_WEIGHTED_MEANS = "at the predictors' means", "at the predictors' weighted means"


@dataclass(frozen=True)
class Prior:
    kind: str
    arguments: tuple[float, ...]
    text: str = ""
    is_stated: bool = False  # Whether the user set it.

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
    centres: Floats  # What the program takes off each column.
    is_intercept_centred: bool = True  # Whether the intercept's prior holds there.

    def texts(self, design: Design) -> dict[str, str]:
        pairs = {
            label: prior
            for block, prior in zip(design.blocks, self.correlations, strict=True)
            for label in block.cor_labels
        }
        return {label: prior.text for label, prior in (self.coefficients | self.positive | pairs).items()}

    def stan_data(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "centres": self.centres,
            "P": len(self.positive),
            "is_intercept_prior_centred": int(self.is_intercept_centred),
            "lkj": [prior.arguments[0] for prior in self.correlations],
        }
        for name, own in (("b", self.coefficients.values()), ("positive", self.positive.values())):
            data |= {f"{name}_prior": [prior.number for prior in own], f"{name}_given": [prior.padded for prior in own]}
        return data

    @classmethod
    def as_fitted(cls, read: Callable[[str], Any], design: Design, family: families.Family) -> Self:
        """Return the priors in a fit's Stan data, which are the fit's whatever the rule has since become."""

        def by_label(name: str, labels: Sequence[str]) -> dict[str, Prior]:
            kinds = [list(_KINDS)[number - 1] for number in read(f"{name}_prior")]
            own = zip(labels, kinds, read(f"{name}_given"), strict=True)
            return {label: Prior(kind, tuple(given[: len(_KINDS[kind])])) for label, kind, given in own}

        return cls(
            by_label("b", design.labels),
            by_label("positive", families.positive_labels(family, design)),
            [Prior("lkj", (eta,)) for eta in read("lkj")],
            np.array(read("centres"), dtype=float),
            bool(read("is_intercept_prior_centred")),
        )

    def stated(self, design: Design) -> StatedPriors:
        """Say where among the program's outputs each prior that the user set applies."""
        sds = [label for block in design.blocks for label in block.sd_labels]
        # No output is the intercept at the centres.
        is_hidden = self.is_intercept_centred and self.centres.any()
        places = [("b", place, 1, prior) for place, prior in enumerate(self.coefficients.values())][int(is_hidden) :]
        for label, prior in self.positive.items():
            places.append(("group_sd", sds.index(label), 1, prior) if label in sds else (label, 0, 1, prior))
        counts = [len(block.cor_labels) for block in design.blocks]
        for number, prior in enumerate(self.correlations):
            places.append(("partial_cor", sum(counts[:number]), counts[number], prior))
        fields = (
            {"output": output, "start": start, "stop": start + count, "distribution": p.kind, "arguments": p.arguments}
            for output, start, count, p in places
            if p.is_stated
        )
        return StatedPriors(priors=list(map(StatedPrior.model_validate, fields)))


def check_given(given: Mapping[str, str], formula: Formula, family: families.Family) -> None:
    """Refuse the slips that show without a table: in a distribution, or in a label that is a single word."""
    words = [INTERCEPT, *families.EXTRA_PARAMETERS.get(family, ()), *map(str, formula.variables())]
    for label, text in given.items():
        if re.fullmatch(r"[\w.]+", label) and label not in {"".join(word.split()) for word in words}:
            raise _no_parameter(label, words)
        is_positive = label.startswith("sd(") or label in families.EXTRA_PARAMETERS.get(family, ())
        kinds = ["lkj"] if label.startswith("cor(") else _FOR_POSITIVE if is_positive else _FOR_COEFFICIENTS
        if label in words or label.startswith(("sd(", "cor(")):
            _read(label, text.removesuffix(AT_MEANS).removesuffix(AT_WEIGHTED_MEANS), kinds)


def _no_parameter(typed: str, labels: Sequence[str]) -> StanserveError:
    return invalid_request(f"priors names {clip(typed)}, which is no parameter. {suggestion(typed, labels)}")


def with_given(usual: Priors, design: Design, given: Mapping[str, str], absent: Collection[str] = ()) -> Priors:
    """Lay the user's priors over the defaults. Those for an `absent` level are for other parts of the table."""
    coefficients, positive, correlations = dict(usual.coefficients), dict(usual.positive), list(usual.correlations)
    centres, is_centred = usual.centres, True
    pairs = {label: place for place, block in enumerate(design.blocks) for label in block.cor_labels}
    labels = [*coefficients, *positive, *pairs]
    known = {"".join(label.split()): label for label in labels} | {label: label for label in labels}
    for typed, text in given.items():
        bare = "".join(typed.replace("`", "").split())
        if not (label := known.get(typed) or known.get("".join(typed.split())) or known.get(bare)):
            if any("".join(level.split()) in bare for level in absent):
                continue
            raise _no_parameter(typed, labels)
        if label in pairs:
            earlier, prior = correlations[pairs[label]], _read(label, text, ["lkj"])
            if earlier.is_stated and earlier != prior:
                raise invalid_request(
                    f"{label} shares one prior with the other correlations of its term. Give it once."
                )
            correlations[pairs[label]] = prior
        elif label in positive:
            positive[label] = _read(label, text, _FOR_POSITIVE)
        elif label == INTERCEPT and (where := next(filter(text.endswith, (AT_MEANS, AT_WEIGHTED_MEANS)), None)):
            prior = _read(label, text.removesuffix(where), _FOR_COEFFICIENTS)
            coefficients[label] = replace(prior, text=f"{prior.text} {where}")
            centres = design.means() if where == AT_MEANS else centres
        else:
            coefficients[label] = _read(label, text, _FOR_COEFFICIENTS)
            is_centred &= label != INTERCEPT
    return Priors(coefficients, positive, correlations, centres, is_centred)


def _read(label: str, text: str, kinds: Sequence[str]) -> Prior:
    found = re.fullmatch(r"\s*(\w+)\s*\(([^()]*)\)\s*", text)
    if not found or found[1] not in kinds:
        choices = ", ".join(f"{kind}({', '.join(_KINDS[kind])})" for kind in kinds)
        raise invalid_request(f"The prior of {label} is {clip(text)!r}, but must be one of {choices}, with numbers.")
    kind, names = found[1], _KINDS[found[1]]
    try:
        arguments = dict(zip(names, map(float, found[2].split(",")), strict=True))
    except ValueError:
        raise invalid_request(f"The prior of {label} needs numbers, as {kind}({', '.join(names)}).") from None
    for name, value in arguments.items():
        if not abs(value) < 1e100 or (name != "mu" and value < 1e-100):
            raise invalid_request(
                f"In the prior of {label}, {name} must be finite{'' if name == 'mu' else ' and positive'}."
            )
    text = f"{kind}({', '.join(f'{value:.15g}' for value in arguments.values())})"
    return Prior(kind, tuple(arguments.values()), text, is_stated=True)

"""The parameters that take a prior, and the names by which users set those priors."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

from stanserve_common.formulas.terms import Formula
from stanserve_common.problems import StanserveError, clip, invalid_request, suggestion
from stanserve_modelling.regression.coded import Coded, Linear
from stanserve_modelling.regression.coding.design import INTERCEPT
from stanserve_modelling.regression.priors import Prior, Support
from stanserve_modelling.regression.shape import Shape

_CLASSES: dict[str, Support] = {
    INTERCEPT: "real",
    "b": "real",
    "threshold": "real",
    "sd": "positive",
    "sds": "positive",
    "cor": "correlations",
    "ar": "autocorrelation",
}


@dataclass(frozen=True)
class Slot:
    """One of an output's elements or, for `group_cor`, all the correlations of one block."""

    output: str
    labels: tuple[str, ...]
    support: Support
    # Its other names, each with a rank that is lower the more specific it is. A label has rank 0.
    names: Mapping[str, int] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class LinearSlots:
    coefficients: list[Slot]
    sds: list[list[Slot]]  # For each block.
    correlations: list[Slot]  # For each block. One with a single column has no labels.
    smooths: list[Slot]

    def __iter__(self) -> Iterator[Slot]:
        return iter(
            [*self.coefficients, *(sd for block in self.sds for sd in block), *self.correlations, *self.smooths]
        )


@dataclass(frozen=True)
class Slots:
    linears: list[LinearSlots]
    thresholds: list[Slot]
    constants: list[Slot]  # The shape's, and then that of ar().

    @classmethod
    def of(cls, coded: Coded) -> "Slots":
        shape, levels = coded.shape, coded.outcome.levels
        cuts = pairwise(levels if shape.family.domain.categories == "ordered" else ())
        return cls(
            [_of_linear(linear, coded.first_column(linear)) for linear in coded.linears],
            [Slot("threshold", (f"threshold[{a}|{b}]",), "real", {"threshold": 3, INTERCEPT: 5}) for a, b in cuts],
            [Slot(each.name, (each.name,), each.support) for each in shape.constants]
            + [Slot("ar", ("ar[1]",), "autocorrelation", {"ar": 5})] * bool(shape.ar),
        )

    def __iter__(self) -> Iterator[Slot]:
        return iter([*self.thresholds, *(slot for each in self.linears for slot in each), *self.constants])

    def of_output(self, output: str) -> list[Slot]:
        return [slot for slot in self if slot.output == output]

    def given(self, priors: Mapping[str, str], absent: Collection[str] = ()) -> dict[Slot, Prior]:
        """Return the priors that the user set. Those for an `absent` level are for other parts of the table."""
        named: dict[str, dict[int, list[Slot]]] = {}
        for slot in filter(lambda slot: slot.labels, self):
            for name, rank in {**slot.names, **dict.fromkeys(slot.labels, 0)}.items():
                named.setdefault(name, {}).setdefault(rank, []).append(slot)
        known = {_bare(name): name for name in named} | {name: name for name in named}
        found: dict[tuple[int, Slot], Prior] = {}
        for typed, text in priors.items():
            if not (
                name := known.get(typed) or known.get(_bare(typed)) or known.get(_bare(typed.replace("`", "")), "")
            ):
                if any(_bare(level) in _bare(typed.replace("`", "")) for level in absent):
                    continue
                raise _no_parameter(typed, named)
            rank = min(named[name])
            for slot in named[name][rank]:
                prior = replace(Prior.read(name, text, slot.support), is_general=rank > 1)
                if found.setdefault((rank, slot), prior) != prior:
                    raise invalid_request(
                        f"{name} shares one prior with the other correlations of its term. Give it once."
                    )
        return {slot: prior for (_, slot), prior in sorted(found.items(), key=lambda item: -item[0][0])}


def _of_linear(linear: Linear, first: int) -> LinearSlots:
    def names(label: str | None, term: str | None, kind: str | None) -> dict[str, int]:
        """A category's parameters also go by the names that they share with those of the other categories."""
        own = {linear.prefix + name: rank for name, rank in ((kind, 4), (term, 2)) if name}
        shared = {name: rank for name, rank in ((kind, 5), (term, 3), (label, 1)) if name and linear.category}
        return shared | own

    plain, design = linear.design, linear.labelled
    coefficients = [
        Slot("b", (label,), "real", names(own, term, None if term == INTERCEPT else "b"))
        for label, own, term in zip(design.labels, plain.labels, plain.terms, strict=True)
    ]
    blocks = list(zip(design.blocks, plain.blocks, strict=True))
    return LinearSlots(
        coefficients[first:],
        [
            [
                Slot("group_sd", (label,), "positive", names(own, f"sd({block.group})", "sd"))
                for label, own in zip(block.sd_labels, unlabelled.sd_labels, strict=True)
            ]
            for block, unlabelled in blocks
        ],
        [
            Slot("group_cor", (*each.cor_labels,), "correlations", names(None, f"cor({each.group})", "cor"))
            for each, _ in blocks
        ],
        [
            Slot("smooth_sd", (f"sds({smooth.label})",), "positive", names(f"sds({own.label})", None, "sds"))
            for smooth, own in zip(design.smooths, plain.smooths, strict=True)
        ],
    )


def check_given(given: Mapping[str, str], formula: Formula, shape: Shape) -> None:
    """Refuse the slips that show without a table: in a distribution, or in a name that is a single word."""
    words = _CLASSES | {each.name: each.support for each in shape.constants}
    columns = {_bare(str(variable)) for variable in formula.variables()}
    for name, text in given.items():
        if name in words and name not in columns:
            Prior.read(name, text, words[name])
        elif name in columns - words.keys():
            Prior.read(name, text, "real")
        elif kind := re.match(r"(sds?|cor)\(", name):
            Prior.read(name, text, words[kind[1]])
        elif re.fullmatch(r"[\w.]+", name) and name not in columns and not formula.has_dot:
            raise _no_parameter(name, [*words, *columns])


def _bare(name: str) -> str:
    return "".join(name.split())


def _no_parameter(typed: str, names: Iterable[str]) -> StanserveError:
    return invalid_request(f"priors names {clip(typed)}, which is no parameter. {suggestion(typed, names)}")

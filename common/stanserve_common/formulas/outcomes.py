"""The left of a formula: the outcome, and what is added to it after a bar."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stanserve_common.formulas.expressions import (
    ADDITIONS,
    arguments,
    column_names,
    is_logical,
    numeric,
    truth,
    unwrapped,
)
from stanserve_common.formulas.syntax import Node, invalid_formula
from stanserve_common.problems import clip, listed

# For each addition, the field that each of its arguments fills. The arguments have brms's names.
_FIELDS = {
    "trials": {"x": "trials"},
    "weights": {"x": "weights"},
    "se": {"x": "se", "sigma": "se_has_sigma"},
    "cens": {"x": "cens", "y2": "cens_upper"},
    "trunc": {"lb": "lower", "ub": "upper"},
}


@dataclass(frozen=True)
class Additions:
    """Each may be a constant. `cens` may also be a column of text."""

    trials: Node | None = None
    weights: Node | None = None
    se: Node | None = None
    cens: Node | None = None
    cens_upper: Node | None = None
    lower: Node | None = None
    upper: Node | None = None
    se_has_sigma: bool = False

    def of_outcome(self) -> list[Node]:
        """Return those that only describe an observed outcome, which new rows do without."""
        return list(filter(None, [self.weights, self.se, self.cens, self.cens_upper]))

    def of_rows(self) -> list[Node]:
        return list(filter(None, [self.trials, self.lower, self.upper]))


def read_left(node: Node) -> tuple[Node, Additions]:
    outcome, fields = (node.parts[0], _fields(node.parts[1])) if node.kind == "|" else (node, {})
    if outcome.calls("Surv"):
        raise invalid_formula(f"Surv() is not supported. Write {clip(_as_censored(outcome), 200)} ~ ...")
    if outcome.calls("cbind"):
        if len(outcome.parts) != 2 or "trials" in fields:
            raise invalid_formula("cbind() takes the successes and the failures, and stands in place of trials().")
        outcome, fields["trials"] = outcome.parts[0], numeric(_total(outcome.parts))
    if not column_names([numeric(outcome)]):
        raise invalid_formula("the outcome must be a column.")
    return _value(outcome), Additions(**fields)


def _value(node: Node) -> Node:
    """On the left a comparison is 0 or 1, so it loses the I() that would make it a factor."""
    return unwrapped(node) if is_logical(numeric(node)) else node


def _fields(node: Node) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    calls = node.parts if node.kind == "sum" else (node,)
    for place, call in enumerate(calls):
        if not call.calls(*ADDITIONS):
            raise invalid_formula(
                f"{clip(str(call))} cannot follow the outcome. Only {listed(f'{name}()' for name in ADDITIONS)} may, "
                "joined by +, as in hits | trials(n) ~ x."
            )
        if any(earlier.text == call.text for earlier in calls[:place]):
            raise invalid_formula(f"{call.text}() follows the outcome twice.")
        for name, value in arguments(call, *_FIELDS[call.text]).items():
            if name == "sigma":
                fields["se_has_sigma"] = truth(value, "sigma in se()")
            elif call.text != "trunc" or str(value) != {"lb": "-Inf", "ub": "Inf"}[name]:
                fields[_FIELDS[call.text][name]] = _value(value)
    return fields


def _as_censored(call: Node) -> str:
    parts = [part.parts[0] if part.kind == "=" else part for part in call.parts if part.text != "type"]
    if len(parts) == 2 and not any(part.text == "type" for part in call.parts):
        return f"{parts[0]} | cens({'!(' + str(parts[1]) + ')' if is_logical(parts[1]) else f'1 - {parts[1]}'})"
    return "time | cens(censored)"


def _signed_summands(node: Node, is_negative: bool = False) -> Iterator[tuple[bool, Node]]:
    if node.kind in ("sum", "()", "negative", "plus"):
        for part in node.parts:
            yield from _signed_summands(part, is_negative != (node.kind == "negative"))
    else:
        yield is_negative, node


def _total(parts: tuple[Node, ...]) -> Node:
    """Return a sum without the parts that cancel, so that cbind(k, n - k) has n trials whatever k is."""
    kept: list[tuple[bool, Node]] = []
    for is_negative, part in _signed_summands(Node("sum", "", parts)):
        if (not is_negative, part) in kept:
            kept.remove((not is_negative, part))
        else:
            kept.append((is_negative, part))
    signed = tuple(Node("negative", "", (part,)) if is_negative else part for is_negative, part in kept)
    return Node("sum", "", signed or (Node("number", "0"),))

"""The terms that stand alone and have options: s() and ar()."""

import math
from dataclasses import dataclass

from stanserve_common.formulas.expressions import arguments, is_basis, numeric, using_columns, variable, whole_number
from stanserve_common.formulas.syntax import Node, invalid_formula
from stanserve_common.problems import clip

_MOST_KNOTS = 100
_BASES = ("tp", "cr", "cc")


@dataclass(frozen=True)
class Smooth:
    variable: Node
    k: int | None = None
    by: Node | None = None
    basis: str | None = None  # As in mgcv: thin plate (tp), cubic (cr) or cyclic cubic (cc).
    period: float | None = None

    @property
    def label(self) -> str:
        return f"s({self.variable})"

    @property
    def term(self) -> str:
        return f"{self.label}:{self.by}" if self.by else self.label


@dataclass(frozen=True)
class Autoregression:
    time: Node
    group: tuple[Node, ...]


def read_smooth(call: Node) -> Smooth:
    if sum(part.kind != "=" for part in call.parts) > 1:
        raise invalid_formula(
            f"{clip(str(call))} is not supported: a smooth takes one variable, and its options by name. "
            "Write s(x) + s(z), s(x, by = z) or s(x, k = 20)."
        )
    given = arguments(call, "x", "k", "by", "bs", "period")
    basis = given.get("bs", Node("string", "cc" if "period" in given else "tp"))
    if basis.kind != "string" or basis.text not in _BASES:
        advice = " For effects that vary by group, write (1 | group)." * (basis.text in ("re", "fs"))
        raise invalid_formula(f'bs = {clip(str(basis))} is not supported. Write "tp", "cr" or "cc", in quotes.{advice}')
    if period := given.get("period"):
        if basis.text != "cc":
            raise invalid_formula('a period goes with a cyclic smooth, bs = "cc".')
        if period.kind != "number" or not 0 < float(period.text) < math.inf:
            raise invalid_formula(f"period in s() must be a number above 0, and not {clip(str(period))}.")
    if (by := given.get("by")) and is_basis(variable(by)):
        raise invalid_formula(f"by in s() must be a factor or one number a row, and not {clip(str(by))}.")
    is_default = str(given.get("k", -1)) == "-1"
    k = None if is_default else whole_number(given["k"], "k in s()", 3 + (basis.text == "cc"), _MOST_KNOTS)
    stated = basis.text if "bs" in given or period else None
    return Smooth(using_columns(numeric(given["x"])), k, by, stated, float(period.text) if period else None)


def read_autoregression(call: Node) -> Autoregression:
    given = arguments(call, "time", "gr", "p")
    if (order := given.get("p")) and not (order.kind == "number" and float(order.text) == 1):
        raise invalid_formula(f"ar() looks one step back, so p must be 1, and not {clip(str(order))}.")
    return Autoregression(using_columns(numeric(given["time"])), _group(given["gr"]) if "gr" in given else ())


def _group(node: Node) -> tuple[Node, ...]:
    if node.kind == ":":
        return tuple(each for part in node.parts for each in _group(part))
    if node.kind not in ("name", "call") or is_basis(node):
        raise invalid_formula(f"the group in ar() must be a column, or several as in a:b, and not {clip(str(node))}.")
    return (variable(node),)

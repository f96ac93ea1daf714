"""The expressions that give a variable its values: arithmetic, comparisons, factors and fixed bases."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stanserve_common.formulas.syntax import COMPARISONS, Node, invalid_formula
from stanserve_common.problems import clip, listed, suggestion

_FUNCTIONS = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "sin", "cos", "scale", "as.numeric", "I")
_FACTORS, _BASES = ("factor", "as.factor", "relevel"), ("poly", "ns")
_LOGIC = (*COMPARISONS, "&", "|", "!")
_OPERATORS = ("()", "sum", "negative", "plus", "*", "/", "^", *_LOGIC)
_MOST_BASIS_COLUMNS = 50
ADDITIONS = ("trials", "weights", "se", "cens", "trunc")
_PLACES = {
    **dict.fromkeys((*_FACTORS, *_BASES), "around a whole predictor"),
    **dict.fromkeys(("offset", "s", "ar"), "in a term of its own"),
    **{name: f"after the outcome, as in y | {name}(...) ~ x" for name in ADDITIONS},
}
_INSTEAD = {
    **dict.fromkeys(("te", "ti", "t2"), "A smooth takes one variable: write s(x) + s(z), or s(x, by = z)."),
    "gp": "For a curve, write s(x).",
    "mo": "For an ordered predictor, write factor(x), or s(x) of its ranks.",
    "bs": "For a fixed spline, write ns(x, 3).",
    "cs": "For effects that differ by category, use the categorical family.",
    "gr": "Name the group itself, as in (1 | group).",
    **dict.fromkeys(("ma", "arma"), "For residuals that follow one another, write ar(time)."),
    "cosy": "For equal correlations within groups, write (1 | group).",
    **dict.fromkeys(("me", "mi", "mm", "mmc", "car", "sar", "fcor", "unstr", "mvbind"), "It needs a Stan program."),
}


def column_names(nodes: Iterable[Node | None]) -> list[str]:
    return list(dict.fromkeys(each.text for node in nodes if node for each in _values(node) if each.kind == "name"))


def _values(node: Node) -> Iterator[Node]:
    """Walk an expression without its options, in which T is no column."""
    return basis_of(node).variable.walk() if node.calls(*_BASES) else node.walk()


def numeric_names(node: Node) -> Iterator[str]:
    """Return the columns that are not there only for their labels."""
    if is_factor_call(node) and labelled_by(node).kind == "name":
        return
    if node.kind == "name":
        yield node.text
    elif not any(part.kind == "string" for part in node.parts) or node.kind not in COMPARISONS:
        for part in [basis_of(node).variable] if node.calls(*_BASES) else node.parts:
            yield from numeric_names(part)


def arguments(call: Node, *names: str, positional: int | None = None) -> dict[str, Node]:
    """Match a call's arguments to their names, as R does. The first is required."""
    found: dict[str, Node] = {}
    for part in (part for part in call.parts if part.kind == "="):
        if part.text not in names:
            raise invalid_formula(f"{call.text}() has no argument {clip(part.text)}. It takes {listed(names)}.")
        if part.text in found:
            raise invalid_formula(f"{call.text}() is given {part.text} twice.")
        found[part.text] = part.parts[0]
    free, plain = [name for name in names[:positional] if name not in found], [p for p in call.parts if p.kind != "="]
    if len(plain) > len(free):
        takes = "one argument" if len(names) == 1 else f"only {listed(names)}"
        by_name = f", and those after {names[positional - 1]} by name" if positional else ""
        raise invalid_formula(f"{call.text}() takes {takes}{by_name}.")
    found |= zip(free, plain, strict=False)
    if names[0] not in found and call.text != "trunc":
        raise invalid_formula(f"{clip(str(call))} lacks its first argument, {names[0]}.")
    return found


def only_argument(call: Node) -> Node:
    if len(call.parts) != 1 or call.parts[0].kind == "=":
        raise invalid_formula(f"{call.text}() takes one argument, without a name.")
    return call.parts[0]


def whole_number(node: Node, what: str, least: int, most: int) -> int:
    if node.kind != "number" or not (least <= (value := float(node.text)) <= most and value.is_integer()):
        raise invalid_formula(f"{what} must be a whole number from {least} to {most}, and not {clip(str(node))}.")
    return int(value)


def truth(node: Node | None, what: str) -> bool:
    if node and (node.kind not in ("truth", "name") or node.text not in ("TRUE", "FALSE", "T", "F")):
        raise invalid_formula(f"{what} must be TRUE or FALSE, and not {clip(str(node))}.")
    return node is not None and node.text.startswith("T")


def numeric(node: Node) -> Node:
    """Return an expression, once it is checked to hold only arithmetic, comparisons and the listed functions."""
    if node.kind == "call":
        _require_function(node)
        only_argument(node)
    elif node.kind == "string":
        raise invalid_formula(
            f'{clip(str(node))} is text, which can only be compared with a column, as in I(diet == "A"). '
            "A column's name goes between `backticks`."
        )
    elif node.kind == "dot":
        raise invalid_formula("a dot stands for the other columns only among the terms, and not in a function.")
    elif node.kind not in ("name", "number", "truth", "pi", *_OPERATORS):
        raise invalid_formula(f"{node.kind} is not arithmetic, so {clip(str(node))} cannot be worked out.")
    if node.kind not in COMPARISONS or {part.kind for part in node.parts} != {"name", "string"}:
        for part in node.parts:
            numeric(part)
    return node


def _require_function(call: Node) -> None:
    if call.text in _PLACES:
        raise invalid_formula(f"{call.text}() may only stand {_PLACES[call.text]}.")
    if call.text in _INSTEAD:
        raise invalid_formula(f"{call.text}() is not supported. {_INSTEAD[call.text]}")
    if call.text not in _FUNCTIONS:
        known = (*_FUNCTIONS, *_FACTORS, *_BASES, "offset", "s", "ar")
        raise invalid_formula(f"there is no function {clip(call.text)}. {suggestion(call.text, known)}")


def using_columns(node: Node) -> Node:
    if not column_names([node]):
        raise invalid_formula(f"{clip(str(node))} uses no column.")
    return node


def variable(node: Node) -> Node:
    """Return a whole predictor, once it is checked."""
    baseline_of(node)
    numeric(basis_of(node).variable if node.calls(*_BASES) else labelled_by(node))
    return using_columns(node)


def unwrapped(node: Node) -> Node:
    return unwrapped(node.parts[0]) if node.kind == "()" or node.calls("I") else node


def is_logical(node: Node) -> bool:
    return unwrapped(node).kind in _LOGIC


def is_factor_call(node: Node) -> bool:
    return node.calls(*_FACTORS)


def labelled_by(node: Node) -> Node:
    """Return what gives a factor its labels, which for factor(x) is x."""
    if node.calls("relevel"):
        return labelled_by(arguments(node, "x", "ref")["x"])
    if is_factor_call(node) and len(node.parts) > 1:
        raise invalid_formula(f"{node.text}() takes one argument. To order its levels, use relevel() or `coords`.")
    return only_argument(node) if is_factor_call(node) else node


def baseline_of(node: Node) -> str | None:
    """Return the level that relevel() puts first."""
    if not node.calls("relevel"):
        return None
    level = arguments(node, "x", "ref").get("ref")
    if level is None or level.kind != "string":
        raise invalid_formula(f'{clip(str(node))} needs the baseline in quotes, as in relevel(diet, "B").')
    return level.text


@dataclass(frozen=True)
class Basis:
    """A variable that makes several columns."""

    kind: str  # poly, raw or ns.
    variable: Node
    size: int


def is_basis(node: Node) -> bool:
    return node.calls(*_BASES)


def basis_of(call: Node) -> Basis:
    is_poly = call.text == "poly"
    given = arguments(call, "x", "degree", "raw", positional=2) if is_poly else arguments(call, "x", "df")
    name = "degree" if is_poly else "df"
    size = whole_number(given.get(name, Node("number", "1")), f"{name} in {call.text}()", 1, _MOST_BASIS_COLUMNS)
    return Basis("raw" if truth(given.get("raw"), "raw in poly()") else call.text, given["x"], size)

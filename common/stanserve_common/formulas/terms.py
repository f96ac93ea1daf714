"""What a formula's tree means: an outcome, fixed terms, offsets, and terms that vary by group."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from stanserve_common.formulas.syntax import Node, invalid_formula, parse_tree
from stanserve_common.problems import StanserveError, clip, suggestion

MOST_TERMS = 500
_NUMERIC_FUNCTIONS = ("log", "exp", "sqrt", "scale", "I")
_ARITHMETIC = ("name", "number", "()", "sum", "negative", "*", "/", "^")
_PLACES = {"factor": "around a whole predictor", "offset": "in a term of its own", "trials": "in y | trials(n)"}
Term = tuple[Node, ...]  # The variables that it multiplies.
_Product = frozenset[Node]


@dataclass(frozen=True)
class Terms:
    has_intercept: bool
    terms: list[Term]


@dataclass(frozen=True)
class Varying:
    """Terms whose coefficients vary by group, such as (Days | Subject)."""

    terms: Terms
    group: Term
    is_correlated: bool


@dataclass(frozen=True)
class Formula:
    outcome: Node
    trials: Node | None
    fixed: Terms
    offsets: list[Node]
    varying: list[Varying]

    def predictors(self) -> list[Node]:
        sides = [self.fixed, *(each.terms for each in self.varying)]
        return [variable for side in sides for term in side.terms for variable in term]

    def columns(self, *, with_outcome: bool = True) -> list[str]:
        """Return the names of the table's columns that it uses."""
        groups = [variable for each in self.varying for variable in each.group]
        outcome = [self.outcome] if with_outcome else []
        return _names([*outcome, *self.predictors(), *self.offsets, *groups, *filter(None, [self.trials])])

    def label_columns(self) -> set[str]:
        """Return the columns that it uses only as the labels of groups or of levels."""
        plain = [variable for variable in self.predictors() if not is_factor_of_column(variable)]
        plain += [v for each in self.varying for v in each.group if v.kind != "name" and not is_factor_of_column(v)]
        return {*self.columns()} - {*_names([self.outcome, *plain, *self.offsets, *filter(None, [self.trials])])}


def is_factor_of_column(node: Node) -> bool:
    return (node.kind, node.text) == ("call", "factor") and node.parts[0].kind == "name"


def _names(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(each.text for node in nodes for each in node.walk() if each.kind == "name"))


def parse(text: str, *, ignores_brackets: bool = False) -> Formula:
    """`ignores_brackets` reads a + (b - a) as b, as it was read for the fits of format version 2."""
    tree = parse_tree(text)
    if tree.kind != "~" or sum(node.kind == "~" for node in tree.walk()) > 1:
        raise invalid_formula("it needs one ~, between the outcome and the predictors.")
    outcome, trials = _outcome(tree.parts[0])
    side = _Side(tree.parts[1], ignores_brackets)
    formula = Formula(outcome, trials, side.terms(), side.offsets, side.varying)
    if not formula.fixed.has_intercept and not formula.fixed.terms:
        raise invalid_formula("it needs an intercept or a predictor that does not vary by group.")
    if outcome in formula.predictors():
        raise invalid_formula(f"{clip(str(outcome))} is both the outcome and a predictor.")
    return formula


def _outcome(node: Node) -> tuple[Node, Node | None]:
    if node.kind == "|":
        if (node.parts[1].kind, node.parts[1].text) != ("call", "trials"):
            raise invalid_formula("only trials() may follow the outcome, as in hits | trials(n) ~ x.")
        return _numeric(node.parts[0]), _numeric(_argument(node.parts[1]))
    if (node.kind, node.text, len(node.parts)) == ("call", "cbind", 2):
        return _numeric(node.parts[0]), _numeric(_total(node.parts))
    if not _names([node]):
        raise invalid_formula("the outcome must be a column.")
    return _numeric(node), None


def _argument(call: Node) -> Node:
    if len(call.parts) != 1:
        raise invalid_formula(f"{call.text}() takes one argument.")
    return call.parts[0]


def _numeric(node: Node) -> Node:
    """Return an expression, once it is checked to hold only arithmetic and the listed functions."""
    for each in node.walk():
        if each.kind == "call" and each.text in _PLACES:
            raise invalid_formula(f"{each.text}() may only stand {_PLACES[each.text]}.")
        if each.kind == "call" and each.text not in _NUMERIC_FUNCTIONS:
            known = (*_NUMERIC_FUNCTIONS, "factor", "offset")
            raise invalid_formula(f"there is no function {clip(each.text)}. {suggestion(each.text, known)}")
        if each.kind == "call":
            _argument(each)
        elif each.kind not in _ARITHMETIC:
            raise invalid_formula(f"{each.kind} is not arithmetic, so it cannot stand in {clip(str(node))}.")
    return node


def _signed_summands(node: Node, is_negative: bool = False) -> Iterator[tuple[bool, Node]]:
    if node.kind in ("sum", "()", "negative"):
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


def _is_sum(node: Node) -> bool:
    return node.kind == "sum" or (node.kind == "()" and node.parts[0].kind not in ("|", "||"))


def _without_brackets(node: Node) -> Iterator[Node]:
    return (each for part in node.parts for each in _without_brackets(part)) if _is_sum(node) else iter([node])


@dataclass
class _Side:
    """A sum of terms, as on the right of the ~ or on the left of a bar."""

    node: Node
    ignores_brackets: bool
    has_intercept: bool = True
    offsets: list[Node] = field(default_factory=list)
    varying: list[Varying] = field(default_factory=list)
    products: list[_Product] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.products = self._sum(_without_brackets(self.node) if self.ignores_brackets else [self.node])
        if len(self.varying) > MOST_TERMS:
            raise _too_many()

    def _sum(self, parts: Iterable[Node]) -> list[_Product]:
        """As in R, a minus removes a term only from its own brackets, but removes the intercept from anywhere."""
        products: list[_Product] = []
        for part in parts:
            is_removed = part.kind == "negative"
            inner = part.parts[0] if is_removed else part
            if inner.kind == "number" and inner.text in ("0", "1"):
                self.has_intercept = (inner.text == "1") != is_removed
            elif (part.kind, part.text) == ("call", "offset"):
                self.offsets.append(_numeric(_argument(part)))
            elif _is_sum(part):
                products = _distinct([*products, *self._sum(part.parts)])
            elif part.kind == "()":
                self.varying += _varying(part.parts[0], self.ignores_brackets)
            else:
                products = _added(products, part)
        return products

    def terms(self) -> Terms:
        """Return the terms in R's order: by their number of variables, and otherwise as they came."""
        order = {node: place for place, node in reversed(list(enumerate(self.node.walk())))}
        products = sorted(self.products, key=len)
        return Terms(self.has_intercept, [tuple(sorted(product, key=order.__getitem__)) for product in products])


def _varying(bar: Node, ignores_brackets: bool) -> list[Varying]:
    side, groups = (_Side(part, ignores_brackets) for part in bar.parts)
    if side.offsets or side.varying or not (side.has_intercept or side.products):
        raise invalid_formula(f"({clip(str(bar))}) needs an intercept or predictors before its bar, and nothing else.")
    if groups.offsets or groups.varying or not groups.products or not groups.has_intercept:
        raise invalid_formula(f"({clip(str(bar))}) needs the column that holds the groups after its bar.")
    return [Varying(side.terms(), group, bar.kind == "|") for group in groups.terms().terms]


def _too_many() -> StanserveError:
    return StanserveError("too_large", f"The formula makes more than {MOST_TERMS} terms.")


def _added(products: list[_Product], part: Node) -> list[_Product]:
    if part.kind == "negative":
        removed = set(_expand(part.parts[0]))
        return [product for product in products if product not in removed]
    return _distinct([*products, *_expand(part)])


def _distinct(products: Iterable[_Product]) -> list[_Product]:
    found: dict[_Product, None] = {}
    for product in products:
        found[product] = None
        if len(found) > MOST_TERMS:
            raise _too_many()
    return list(found)


def _crossed(left: list[_Product], right: list[_Product]) -> list[_Product]:
    if len(left) * len(right) > 20 * MOST_TERMS:
        raise _too_many()
    return _distinct(one | other for one in left for other in right)


def _expand(node: Node) -> list[_Product]:
    if node.kind in ("name", "call"):
        _numeric(_argument(node) if (node.kind, node.text) == ("call", "factor") else node)
        if not _names([node]):
            raise invalid_formula(f"{clip(str(node))} uses no column.")
        return [frozenset([node])]
    if node.kind in ("()", "sum"):
        products: list[_Product] = []
        for part in node.parts:
            products = _added(products, part)
        return products
    if node.kind == "^":
        return _power(node)
    if node.kind in ("|", "||"):
        raise invalid_formula(
            f"a term with a bar stands in brackets of its own, as in y ~ x + (1 | group): {clip(str(node))}."
        )
    if node.kind not in (":", "*", "/"):
        raise invalid_formula(f"{clip(str(node))} is not a term. Put arithmetic inside I(), as in I(2 * x).")
    left, right = map(_expand, node.parts)
    if node.kind == "/":
        return _distinct([*left, *_crossed([frozenset().union(*left)], right)])
    return _distinct([*(left + right if node.kind == "*" else ()), *_crossed(left, right)])


def _power(node: Node) -> list[_Product]:
    """Expand (a + b)^2. In R, x^2 silently means x, which nobody who types it wants."""
    base, exponent = _expand(node.parts[0]), node.parts[1]
    if len(base) < 2 or exponent.kind != "number" or exponent.text not in tuple("23456789"):
        raise invalid_formula(f"for a power, write I({clip(str(node))}).")
    products = base
    for _ in range(int(exponent.text) - 1):
        products = _crossed(products, base)
    return products

"""The right of a formula: R's algebra of terms, and lme4's bars."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from stanserve_common.formulas.expressions import is_basis, is_logical, numeric, only_argument, variable
from stanserve_common.formulas.smooths import Autoregression, Smooth, read_autoregression, read_smooth
from stanserve_common.formulas.syntax import Node, invalid_formula
from stanserve_common.problems import StanserveError, clip

MOST_TERMS = 500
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


def _is_sum(node: Node) -> bool:
    return node.kind in ("sum", "plus") or (node.kind == "()" and node.parts[0].kind not in ("|", "||"))


def _without_brackets(node: Node) -> Iterator[Node]:
    return (each for part in node.parts for each in _without_brackets(part)) if _is_sum(node) else iter([node])


@dataclass
class Side:
    """A sum of terms, as on the right of the ~ or on the left of a bar."""

    node: Node
    ignores_brackets: bool
    has_intercept: bool = True
    offsets: list[Node] = field(default_factory=list)
    varying: list[Varying] = field(default_factory=list)
    smooths: list[Smooth] = field(default_factory=list)
    autoregressions: list[Autoregression] = field(default_factory=list)
    products: list[_Product] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.products = self._sum(_without_brackets(self.node) if self.ignores_brackets else [self.node])
        if len(self.varying) + len(self.smooths) > MOST_TERMS:
            raise _too_many()

    def _sum(self, parts: Iterable[Node]) -> list[_Product]:
        """As in R, a minus removes a term only from its own brackets, but removes the intercept from anywhere."""
        products: list[_Product] = []
        for part in parts:
            is_removed = part.kind == "negative"
            inner = part.parts[0] if is_removed else part
            if inner.kind == "number" and inner.text in ("0", "1"):
                self.has_intercept = (inner.text == "1") != is_removed
            elif part.calls("offset"):
                self.offsets.append(numeric(only_argument(part)))
            elif part.calls("s"):
                self.smooths.append(read_smooth(part))
            elif part.calls("ar"):
                self.autoregressions.append(read_autoregression(part))
            elif _is_sum(part):
                products = _distinct([*products, *self._sum(part.parts)])
            elif part.kind == "()":
                self.varying += _varying(part.parts[0], self.ignores_brackets)
            else:
                products = _added(products, part)
        return products

    @property
    def has_only_terms(self) -> bool:
        return not (self.offsets or self.varying or self.smooths or self.autoregressions)

    def terms(self) -> Terms:
        """Return the terms in R's order: by their number of variables, and otherwise as they came."""
        order = {node: place for place, node in reversed(list(enumerate(self.node.walk())))}
        products = sorted(self.products, key=len)
        return Terms(self.has_intercept, [tuple(sorted(product, key=order.__getitem__)) for product in products])


def _varying(bar: Node, ignores_brackets: bool) -> list[Varying]:
    side, groups = (Side(part, ignores_brackets) for part in bar.parts)
    if not side.has_only_terms or not (side.has_intercept or side.products):
        raise invalid_formula(f"({clip(str(bar))}) needs an intercept or predictors before its bar, and nothing else.")
    has_basis = any(is_basis(each) for product in groups.products for each in product)
    if has_basis or not groups.has_only_terms or not groups.products or not groups.has_intercept:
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
    if node.kind in ("name", "call", "dot"):
        return [frozenset([node if node.kind == "dot" else variable(node)])]
    if node.kind in ("()", "sum", "plus"):
        products: list[_Product] = []
        for part in node.parts:
            products = _added(products, part)
        return products
    if node.kind == "^":
        return _power(node)
    if node.kind in ("|", "||"):
        raise invalid_formula(
            f"a term with a bar has only one, and brackets of its own, as in y ~ x + (1 | group): {clip(str(node))}."
        )
    if is_logical(node):
        raise invalid_formula(f"a comparison goes inside I(), as in I(x > 2): {clip(str(node))}.")
    if node.kind == "string":
        numeric(node)
    if node.kind not in (":", "*", "/"):
        raise invalid_formula(f"{clip(str(node))} is not a term. Put arithmetic inside I(), as in I(2 * x).")
    left, right = map(_expand, node.parts)
    if node.kind == "/":
        return _distinct([*left, *_crossed([frozenset().union(*left)], right)])
    return _distinct([*(left + right if node.kind == "*" else ()), *_crossed(left, right)])


def _power(node: Node) -> list[_Product]:
    """Expand (a + b)^2. In R, x^2 silently means x, which nobody who types it wants."""
    base, exponent = _expand(node.parts[0]), node.parts[1]
    is_one = len(base) < 2 and not any(each.kind == "dot" for each in node.walk())
    if is_one or exponent.kind != "number" or exponent.text not in tuple("23456789"):
        raise invalid_formula(f"for a power, write I({clip(str(node))}).")
    products = base
    for _ in range(int(exponent.text) - 1):
        products = _crossed(products, base)
    return products

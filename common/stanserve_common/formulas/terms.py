"""What a formula means: an outcome with its additions, and a predictor for each parameter that has one."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from stanserve_common.formulas.expressions import column_names, numeric_names
from stanserve_common.formulas.outcomes import Additions, read_left
from stanserve_common.formulas.smooths import Autoregression, Smooth
from stanserve_common.formulas.sums import MOST_TERMS, Side, Term, Terms, Varying
from stanserve_common.formulas.syntax import Node, invalid_formula, parse_trees, spelled_name, with_words_replaced
from stanserve_common.problems import StanserveError, clip, invalid_data, suggestion
from stanserve_common.tables.table import normal_text

__all__ = [
    "MEAN",
    "Additions",
    "Autoregression",
    "Formula",
    "Predictor",
    "Smooth",
    "Term",
    "Terms",
    "Varying",
    "parse",
    "with_dot_expanded",
]

MEAN = "mu"
_UNNAMED = ("", "Unnamed: 0", "...1")  # What R, pandas and readr call a column of row numbers.


@dataclass(frozen=True)
class Predictor:
    fixed: Terms
    offsets: list[Node]
    varying: list[Varying]
    smooths: list[Smooth]

    def variables(self) -> list[Node]:
        """Return what its terms and smooths are made of, without offsets and grouping columns."""
        sides = [self.fixed, *(each.terms for each in self.varying)]
        smoothed = [node for each in self.smooths for node in (each.variable, each.by) if node]
        return [variable for side in sides for term in side.terms for variable in term] + smoothed


@dataclass(frozen=True)
class Formula:
    outcome: Node
    additions: Additions
    predictors: dict[str, Predictor]  # By parameter, with mu first.
    ar: Autoregression | None
    has_dot: bool = False  # If so, its terms are not known until `for_table`.
    text: str = field(default="", compare=False)

    def variables(self) -> list[Node]:
        return [variable for each in self.predictors.values() for variable in each.variables()]

    def offsets(self) -> list[Node]:
        return [offset for each in self.predictors.values() for offset in each.offsets]

    def groupings(self) -> list[Node]:
        """Return the variables that tell groups apart."""
        varying = [each for predictor in self.predictors.values() for each in predictor.varying]
        return [*(variable for each in varying for variable in each.group), *(self.ar.group if self.ar else ())]

    def without_groups(self) -> "Formula":
        """Return it without the terms that have a bar."""
        return replace(self, predictors={name: replace(each, varying=[]) for name, each in self.predictors.items()})

    def outcome_columns(self) -> list[str]:
        """Return the columns that an observed outcome takes."""
        return column_names([self.outcome, *self.additions.of_outcome()])

    def columns(self, *, with_outcome: bool = True) -> list[str]:
        """Return the names of the table's columns that it uses."""
        outcome, added = ([self.outcome], self.additions.of_outcome()) if with_outcome else ([], [])
        right = [*self.variables(), *self.offsets(), *self.groupings()]
        return column_names([*outcome, *right, *self.additions.of_rows(), *added, self.ar.time if self.ar else None])

    def label_columns(self) -> set[str]:
        """Return the columns that it uses only as the labels of groups or of levels."""
        plain = [self.outcome, *self.additions.of_outcome(), *self.additions.of_rows(), *self.offsets()]
        plain += [*self.variables(), *(each for each in self.groupings() if each.kind != "name")]
        plain += [self.ar.time] if self.ar else []
        return {*self.columns()} - {name for node in plain for name in numeric_names(node)}

    @property
    def depends_on_table(self) -> bool:
        """Whether it has a dot, or a pi that would be the table's if that had such a column."""
        return self.has_dot or any(node.kind == "pi" for tree in parse_trees(self.text) for node in tree.walk())

    def for_table(self, names: Iterable[str], without: Collection[str] = ()) -> "Formula":
        return parse(with_dot_expanded(self.text, names, without)) if self.depends_on_table else self

    def removed_columns(self) -> list[str]:
        """Return the columns that it names only to take them out of a dot."""
        negatives = (node for tree in parse_trees(self.text) for node in tree.walk() if node.kind == "negative")
        used = set(self.columns())
        alone = (node for negative in negatives for node in negative.walk() if node.kind == "name")
        return [name for name in column_names(alone) if name not in used]


def parse(text: str, *, is_old: bool = False, ignores_brackets: bool = False) -> Formula:
    """The options read a formula as it was read for a stored fit.

    `is_old` is for format versions 2 and 3: a + b + -b is a, and pi is always a column.
    `ignores_brackets` is for version 2: besides that, a + (b - a) is b.
    """
    trees = parse_trees(text, is_old=is_old or ignores_brackets)
    for tree in trees:
        if tree.kind != "~" or sum(node.kind == "~" for node in tree.walk()) > 1:
            raise invalid_formula(
                "it needs one ~, between the outcome and the predictors. "
                "A parameter's own formula follows a semicolon, as in y ~ x; sigma ~ x."
            )
    outcome, additions = read_left(trees[0].parts[0])
    sides = {MEAN: Side(trees[0].parts[1], ignores_brackets)}
    for tree in trees[1:]:
        name = _parameter(tree.parts[0], sides)
        sides[name] = Side(tree.parts[1], ignores_brackets)
        if sides[name].autoregressions:
            raise invalid_formula(f"ar() belongs in the outcome's formula, and not in that of {clip(name)}.")
    if len(autoregressions := sides[MEAN].autoregressions) > 1:
        raise invalid_formula("it may have only one ar().")
    predictors = {name: _predictor(side) for name, side in sides.items()}
    has_dot = any(node.kind == "dot" for tree in trees for node in tree.walk())
    formula = Formula(outcome, additions, predictors, next(iter(autoregressions), None), has_dot, text)
    if outcome in formula.variables():
        raise invalid_formula(f"{clip(str(outcome))} is both the outcome and a predictor.")
    return formula


def _parameter(node: Node, taken: Collection[str]) -> str:
    if node.kind != "name":
        raise invalid_formula(f"a parameter's name follows a semicolon, as in sigma ~ x, and not {clip(str(node))}.")
    if node.text in taken:
        raise invalid_formula(f"{clip(node.text)} has two formulas." + " The first is mu's." * (node.text == MEAN))
    return node.text


def _predictor(side: Side) -> Predictor:
    fixed, smooths = side.terms(), list(dict.fromkeys(side.smooths))
    if not (fixed.has_intercept or fixed.terms or any(each.basis != "cc" for each in smooths)):
        raise invalid_formula("it needs an intercept or a predictor that does not vary by group.")
    for place, smooth in enumerate(smooths):
        if any(smooth.term == earlier.term for earlier in smooths[:place]):
            raise invalid_formula(f"it has two smooths {clip(smooth.term)}, with different options.")
    return Predictor(fixed, side.offsets, side.varying, smooths)


def with_dot_expanded(text: str, names: Iterable[str], without: Collection[str] = ()) -> str:
    """Return a formula that means the same for any table: its dot spelled out, and a column pi in backticks."""
    names = list(dict.fromkeys(map(normal_text, names)))
    if "pi" in names and parse(text).depends_on_table:
        text = with_words_replaced(text, {"pi": "`pi`"})
    if not (formula := parse(text)).has_dot:
        return text
    for name in sorted(removed := set(formula.removed_columns())):
        if name not in names:
            raise invalid_data(f"The table has no column {clip(name)} to leave out. {suggestion(name, names)}", name)
    # A smooth has its variable's straight line already.
    smoothed = [each.variable for predictor in formula.predictors.values() for each in predictor.smooths]
    taken = {*_UNNAMED, *map(normal_text, without), *formula.outcome_columns()}
    taken |= {*column_names([*formula.additions.of_rows(), *formula.groupings()])}
    taken |= {node.text for node in smoothed if node.kind == "name"}
    others = [name for name in names if name not in taken]
    whole, short = (_spelled_out(text, own) for own in (others, [name for name in others if name not in removed]))
    return short if parse(short) == parse(whole) else whole


def _spelled_out(text: str, names: list[str]) -> str:
    if not names:
        raise invalid_data("The dot in the formula stands for the table's other columns, but it has none.")
    if len(names) > MOST_TERMS:
        raise StanserveError("too_large", f"The dot stands for {len(names):,} columns, but the limit is {MOST_TERMS}.")
    for name in names:
        if "`" in name or min(name) < " ":
            raise invalid_data(f"A formula cannot spell the name of the column {clip(name)!r}. Rename it.", name)
    return with_words_replaced(text, {"dot": " + ".join(map(spelled_name, names))})

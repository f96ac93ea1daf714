"""Works out expressions over a fit's outputs in each draw, a few columns at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from stanserve_common.problems import StanserveError
from stanserve_common.shapes import Shape
from stanserve_modelling.outputs.draws import BLOCK_CELLS, Draws
from stanserve_modelling.outputs.expressions import REDUCTIONS, Expression, invalid_expression, parse
from stanserve_modelling.outputs.layout import Axis, Floats, Variable
from stanserve_modelling.outputs.selection import pick_each

# Of the values that are read or worked out, for all of a request's expressions. They take a few seconds.
_MOST_VALUES = 2**28
# Reading a column may mean fetching a whole file of them.
_READ_CELLS = 2**20
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "square", "abs")},
    "logit": lambda x: scipy.special.logit(x),
    "inv_logit": lambda x: scipy.special.expit(x),
    "Phi": lambda x: scipy.special.ndtr(x),
    "+": lambda a, b=0: a + b,
    "-": lambda a, b=None: -a if b is None else a - b,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
_TESTS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
_JOINS: dict[str, np.ufunc] = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}


def derived(draws: Draws, texts: Sequence[str]) -> Draws:
    """Return one variable, with an element for each expression that is labelled by its text."""
    trees = list(map(parse, texts))
    names = {node.text for tree in trees for node in tree.walk() if node.kind == "name"}
    evaluator = _Evaluator(draws, sorted(names))
    for text, tree in zip(texts, trees, strict=True):
        if (size := evaluator.measure(tree, text)) != 1:
            detail = f"it has {size:,} values in each draw. Name one element, or use sum(), mean(), min() or max()."
            raise invalid_expression(text, detail)
    if evaluator.work > _MOST_VALUES:
        detail = f"derive would work through {evaluator.work:,} values, but the limit is {_MOST_VALUES:,}."
        raise StanserveError("too_large", f"{detail} Ask for less at a time, or download the draws.")
    with np.errstate(all="ignore"):
        values = np.concatenate([evaluator.values(tree, slice(1)) for tree in trees])
    axes = [Axis(name="expression", values=list(texts))]
    variable = Variable(
        name="derived", role="derived", shape=Shape(sizes=[len(texts)]), axes=axes, has_plain_labels=True
    )
    layout = draws.layout.model_copy(update={"variables": [variable], "warmup": 0, "empty_parameters": []})
    return Draws(layout, lambda columns: values[columns.start : columns.stop])


class _Evaluator:
    """Values are [element, draw]. One element goes with any number of them."""

    def __init__(self, draws: Draws, names: list[str]) -> None:
        self._draws, self._count = draws, draws.layout.chains * draws.layout.draws
        self._columns = {name: each.columns for name, each in zip(names, pick_each(draws, names), strict=True)}
        self._sizes: dict[Expression, int] = {}
        self.work = 0

    def measure(self, node: Expression, text: str) -> int:
        """Return the number of a node's elements."""
        sizes = {self.measure(part, text) for part in node.parts} - {1}
        if node.kind == "call" and node.text in REDUCTIONS:
            self.work += self._count * sum(self._sizes[part] for part in node.parts)
            sizes = set()
        elif node.kind == "name":
            sizes = {len(self._columns[node.text])}
            self.work += _READ_CELLS // 8
        if 0 in sizes:
            raise invalid_expression(text, f"{node.text} has no elements.")
        if len(sizes) > 1:
            raise invalid_expression(text, f"{node.text} joins {min(sizes):,} values with {max(sizes):,}.")
        size = self._sizes[node] = max(sizes, default=1)
        self.work += self._count * size
        return size

    def values(self, node: Expression, elements: slice, held: dict[Expression, Floats] | None = None) -> Floats:
        """`held` keeps what is the same for all the elements of a reduction."""
        if held is not None and self._sizes[node] == 1:
            if node not in held:
                held[node] = self.values(node, slice(1))
            return held[node]
        if node.kind == "number":
            return np.full((1, self._count), float(node.text))
        if node.kind == "name":
            return self._draws.gather([self._columns[node.text][elements]]).reshape(-1, self._count)
        if node.text in REDUCTIONS:
            return self._reduced(node)
        parts = [self.values(part, elements, held) for part in node.parts]
        if node.text in _TESTS:
            return np.where(np.isnan(parts[0]) | np.isnan(parts[-1]), np.nan, _TESTS[node.text](*parts))
        return np.asarray(_FUNCTIONS[node.text](*parts))

    def _reduced(self, call: Expression) -> Floats:
        join, held = _JOINS[call.text], dict[Expression, Floats]()
        step = max(1, max(BLOCK_CELLS, _READ_CELLS // call.depth) // self._count)
        pieces = (
            join.reduce(self.values(part, slice(first, first + step), held if self._sizes[part] > 1 else None))
            for part in call.parts
            for first in range(0, self._sizes[part], step)
        )
        total: Floats = functools.reduce(join, pieces)[None]
        return total / sum(self._sizes[part] for part in call.parts) if call.text == "mean" else total

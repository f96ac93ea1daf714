"""Evaluates a formula's expressions on a table, as numbers."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from stanserve_common.formulas.expressions import basis_of
from stanserve_common.formulas.syntax import COMPARISONS, Node
from stanserve_common.problems import Notice, clip, invalid_data, suggestion
from stanserve_common.tables.dates import as_days
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.bases import Polynomials, natural_splines
from stanserve_modelling.regression.coding.frame import Frame, label_of
from stanserve_modelling.regression.coding.record import Coding

_LARGEST = 1e100
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "sin", "cos")},
    **dict.fromkeys(("()", "I", "as.numeric", "plus"), np.positive),
    "negative": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "sum": lambda *parts: functools.reduce(np.add, parts),
}
_TESTS: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}


_Owner = TypeVar("_Owner", bound="Numbers")
_Value = TypeVar("_Value")


def remembered(method: Callable[[_Owner, Node], _Value]) -> Callable[[_Owner, Node], _Value]:
    """A cache of a bound method would make a circle, and so keep a whole table until the next collection."""

    @functools.wraps(method)
    def recall(self: _Owner, node: Node) -> _Value:
        if (key := (method, node)) not in self.memory:
            self.memory[key] = method(self, node)
        value: _Value = self.memory[key]
        return value

    return recall


class Numbers:
    """While fitting, it adds what it learns to the coding."""

    def __init__(self, frame: Frame, coding: Coding, *, is_fitting: bool) -> None:
        self.frame, self.coding, self.is_fitting = frame, coding, is_fitting
        self.notices: dict[str, Notice] = {}  # By message.
        self.memory: dict[Any, Any] = {}

    def note(self, message: str, code: str = "table_read") -> None:
        self.notices[message] = Notice(code=code, message=message)

    def is_date(self, name: str) -> bool:
        """Say whether a column, as a number, is days since 1970."""
        return self.frame.holds_dates(name, or_months=True) if self.is_fitting else name in self.coding.dates

    @remembered
    def numbers(self, node: Node) -> Floats:
        with np.errstate(all="ignore"):
            values = np.broadcast_to(self._evaluate(node, self.frame), len(self.frame)).astype(float, copy=False)
        self.frame.require((values < _LARGEST) & (values > -_LARGEST), str(node), values, "finite, and below 1e100")
        return values

    def _evaluate(self, node: Node, frame: Frame) -> Any:
        if node.kind == "number":
            return np.float64(node.text)
        if node.kind in ("pi", "truth"):
            return np.float64(np.pi if node.kind == "pi" else node.text == "TRUE")
        if node.kind == "name":
            return self._column(node.text, frame)
        if node.calls("scale"):
            mean, sd = self._scale(node)
            return (self._evaluate(node.parts[0], frame) - mean) / sd
        if node.kind in COMPARISONS and all(self._is_text(part) for part in node.parts):
            return self._same_labels(node, frame)
        parts = [
            self._days(node, part) if part.kind == "string" else self._evaluate(part, frame) for part in node.parts
        ]
        if node.kind in _TESTS:
            return np.where(np.isnan(parts[0]) | np.isnan(parts[-1]), np.nan, _TESTS[node.kind](*parts))
        return _OPERATIONS[node.text or node.kind](*parts)

    def _column(self, name: str, frame: Frame) -> Floats:
        if not self.is_date(name):
            return frame.numbers(name)
        holds_text = frame.columns[name].dtype == object
        if name not in self.coding.dates or not holds_text:
            self.note(f"Column {clip(name)} is taken as days since 1970-01-01.")
        if name not in self.coding.dates:
            self.coding.dates.append(name)
        return frame.days(name) if holds_text else frame.numbers(name)

    def _is_text(self, node: Node) -> bool:
        if node.kind != "name":
            return node.kind == "string"
        return self.frame.columns[node.text].dtype == object and not self.is_date(node.text)

    def _days(self, comparison: Node, text: Node) -> float:
        column = next(part.text for part in comparison.parts if part.kind == "name")
        if not self.is_date(column):
            raise invalid_data(f"In {clip(str(comparison))}, {clip(column)} holds no text, so leave out the quotes.")
        if (days := as_days(text.text)) is None:
            raise invalid_data(f'In {clip(str(comparison))}, the text is not a date such as "2020-03-31".')
        return days

    def _same_labels(self, node: Node, frame: Frame) -> Any:
        if node.kind not in ("==", "!="):
            raise invalid_data(f"{clip(str(node))} compares labels, which have no order. Use == or !=.")
        column, other = sorted(node.parts, key=lambda part: part.kind == "string")
        cells = frame.columns[column.text]
        others: Any = frame.columns[other.text] if other.kind == "name" else label_of(other.text)
        if other.kind == "string":
            cells = self._as_compared(column.text, cells, others)
        return np.where((cells == "") | (others == ""), np.nan, _TESTS[node.kind](cells, others))

    def _as_compared(self, name: str, cells: Any, label: str) -> Any:
        """A label that no fitted row has is a slip, and so is a new row's that is only like one of the fit's."""
        if self.is_fitting:
            known = self.coding.compared[name] = sorted({*self.frame.whole.columns[name]} - {""})
            if label not in known:
                raise invalid_data(f"No row has {clip(name)} {clip(label)!r}. {suggestion(label, known)}", name)
            return cells
        found = list(dict.fromkeys(cells))
        spelling = dict(zip(found, self.coding.compared_labels(name).respelt(name, found), strict=True))
        return np.array(list(map(spelling.__getitem__, cells)), dtype=object)

    def _all_values(self, node: Node) -> Floats:
        """As in R, the rows that are dropped for another column's sake count too."""
        self.numbers(node)  # A value that is not finite is then named in its own row.
        with np.errstate(all="ignore"):
            values: Floats = np.atleast_1d(self._evaluate(node, self.frame.whole))
        return values[np.abs(values) < _LARGEST]

    def _scale(self, node: Node) -> tuple[float, float]:
        self.numbers(node.parts[0])
        if str(node) not in self.coding.scales:
            if (values := self._all_values(node.parts[0])).min() == values.max():
                raise invalid_data(f"{clip(str(node))} cannot be worked out, since all the values are the same.")
            self.coding.scales[str(node)] = (float(values.mean()), float(values.std(ddof=1)))
        return self.coding.scales[str(node)]

    @remembered
    def basis(self, node: Node) -> Floats:
        """Return the columns of poly() or ns()."""
        basis, name, coding = basis_of(node), str(node), self.coding
        values = self.numbers(basis.variable)
        if basis.kind == "raw":
            return values[:, None] ** np.arange(1, basis.size + 1)
        if name not in coding.polynomials and name not in coding.splines:
            if (distinct := len(np.unique(values))) <= basis.size:
                raise invalid_data(
                    f"{clip(name)} needs at least {basis.size + 1} different values, but has {distinct}."
                )
            if basis.kind == "poly":
                coding.polynomials[name] = Polynomials.of(self._all_values(basis.variable), basis.size)
            else:
                coding.splines[name] = natural_splines(self._all_values(basis.variable), basis.size, name)
        return (coding.polynomials.get(name) or coding.splines[name]).at(values)

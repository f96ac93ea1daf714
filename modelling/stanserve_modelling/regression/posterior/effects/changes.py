"""What is asked of a fit, and how each column is changed to answer it."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from stanserve_common.formulas.expressions import basis_of, column_names, is_basis, is_factor_call, labelled_by
from stanserve_common.formulas.syntax import COMPARISONS, Node
from stanserve_common.formulas.terms import Formula
from stanserve_common.problems import StanserveError, clip, invalid_request, suggestion
from stanserve_common.tables.dates import as_days
from stanserve_common.tables.table import TRUTHS, as_number, normal_text
from stanserve_modelling.regression.coding.frame import label_of
from stanserve_modelling.regression.coding.levels import in_order
from stanserve_modelling.regression.coding.variables import Variables

JUMPS = (*COMPARISONS, "&", "|", "!")


class Question(BaseModel):
    """The options of method `effects`."""

    of: list[str] | None = None
    kind: Literal["difference", "ratio", "mean"] = "difference"
    by: list[str] = []
    weights: str | None = None
    groups: Literal["known", "none"] = "known"
    at: dict[str, list[Any]] = {}


class Change(BaseModel):
    """A column is set to each of its levels or, if it has none, moved a little."""

    column: str
    levels: dict[str, bool | float | str] = {}  # The cell for each label, with the baseline first.
    middle: float = 0
    spread: float = 1
    curved: dict[str, float] = {}  # The sd of each expression that is worked out from it, by its text.


def require_columns(question: Question, formula: Formula) -> None:
    """Refuse a question about a column that the outcome does not depend on."""
    known = column_names([*formula.variables(), *formula.offsets(), *formula.groupings()])
    for name in map(normal_text, [*(question.of or ()), *question.at]):
        if name not in known:
            raise invalid_request(
                f"Effects are of the columns that predict the outcome, and {clip(name)} is not one"
                f"{' without the groups' * (question.groups == 'none')}. {suggestion(name, known)}"
            )


def changes_for(question: Question, formula: Formula, fitted: Variables) -> list[Change]:
    """The fitted rows decide, so that a label means the same for any table. They are told of any doubts."""
    require_columns(question, formula)
    at, by = {normal_text(name): values for name, values in question.at.items()}, set(map(normal_text, question.by))
    usual = [name for name in column_names(formula.variables()) if question.kind != "mean" or name not in by]
    changes = []
    for name in dict.fromkeys([*usual, *at] if question.of is None else map(normal_text, question.of)):
        cells = _given(name, at[name], fitted) if name in at else _levels(name, formula, fitted)
        advice = f'Give the values to compare, as "at": {{"{clip(name)}": [...]}}.'
        if len(cells) > 1 or (cells and question.kind == "mean"):
            changes.append(Change(column=name, levels=cells))
        elif name in at:
            raise invalid_request(f"options.at needs two different values of {clip(name)} to compare.")
        elif question.kind != "mean" and _has_slope(name, formula) and not cells:
            changes.append(_slope(name, formula, fitted))
        elif question.of is not None:
            lacks = "no levels" if question.kind == "mean" else "neither levels nor a slope"
            raise invalid_request(f"In this fit, {clip(name)} has {lacks}. {advice}")
        elif question.kind != "mean":
            fitted.note(f"{clip(name)} was left out, since it has neither levels nor a slope. {advice}")
    if not changes and question.kind != "mean":
        raise invalid_request('There is no column to take the effect of. For the average outcome, use "kind": "mean".')
    return changes


def expressions(name: str, formula: Formula) -> list[Node]:
    """Return the numbers that the formula works out from a column."""
    nodes = [*formula.variables(), *formula.offsets()]
    own = (basis_of(node).variable if is_basis(node) else node for node in nodes if not is_factor_call(node))
    return [node for node in dict.fromkeys(own) if name in column_names([node])]


def _jumps(name: str, formula: Formula) -> list[Node]:
    """Return what is worked out from a column and changes in steps."""
    factors = [labelled_by(node) for node in formula.variables() if is_factor_call(node)]
    tests = [each for node in expressions(name, formula) for each in node.walk() if each.kind in COMPARISONS]
    return [node for node in [*factors, *tests] if name in column_names([node])]


def _has_slope(name: str, formula: Formula) -> bool:
    def smooth_in(node: Node) -> Iterator[str]:
        if node.kind == "name":
            yield node.text
        for part in () if node.kind in JUMPS else node.parts:
            yield from smooth_in(part)

    return any(name in smooth_in(node) for node in expressions(name, formula))


def _levels(name: str, formula: Formula, fitted: Variables) -> dict[str, Any]:
    column, is_date = fitted.frame.columns[name], fitted.is_date(name)
    factors = (
        each for each in formula.variables() if fitted.is_factor(each) and labelled_by(each) == Node("name", name)
    )
    order = next(map(fitted.levels, factors), None)
    is_number = column.dtype == float
    is_label = name in formula.label_columns() and not (is_date or (is_number and _jumps(name, formula)))
    if order or is_label or not (is_number or is_date) or (is_number and np.array_equal(np.unique(column), [0, 1])):
        cells = {label_of(cell): cell for cell in dict.fromkeys(column.tolist())}
        return {label: cells[label] for label in order or in_order(cells)}
    jumps = _jumps(name, formula)
    if _has_slope(name, formula) or not jumps or column_names(jumps) != [name]:
        return {}
    # The outcome is the same all along a step, so its least value stands for it.
    rising = np.argsort(fitted.numbers(Node("name", name)), kind="stable")
    steps = np.column_stack([fitted.numbers(node)[rising] for node in jumps])
    firsts = rising[np.sort(np.unique(steps, axis=0, return_index=True)[1])]
    fitted.note(
        f"The outcome depends on {clip(name)} in steps. Each is labelled by its least value in the fitted rows."
    )
    return {label_of(cell): cell for cell in column[firsts].tolist()}


def _given(name: str, values: list[Any], fitted: Variables) -> dict[str, Any]:
    kind, is_date = fitted.frame.columns[name].dtype, fitted.is_date(name)

    def cell(value: Any) -> Any:
        if is_date and not (isinstance(value, str) and as_days(value) is not None):
            raise _not_a_value(name, value, 'a date such as "2020-03-31"')
        if kind.kind == "O":
            return label_of(value)
        if kind.kind == "b":
            if (truth := TRUTHS.get(value.lower()) if isinstance(value, str) else value) not in (0, 1):
                raise _not_a_value(name, value, "true or false")
            return bool(truth)
        number = as_number(value, ".") if isinstance(value, str) else float(value)
        if number is None or not math.isfinite(number):
            raise _not_a_value(name, value, "a number")
        return number

    return {label_of(each): each for each in map(cell, values)}


def _not_a_value(name: str, value: Any, rule: str) -> StanserveError:
    return invalid_request(f"options.at gives {clip(name)} the value {clip(str(value))!r}, but it must be {rule}.")


def _slope(name: str, formula: Formula, fitted: Variables) -> Change:
    if _jumps(name, formula):
        fitted.note(f"A slope of {clip(name)} leaves out any jump at a comparison. To include it, use options.at.")
    distinct = np.unique(fitted.numbers(Node("name", name)))
    middle = float(np.median(distinct))
    curved = {
        str(node): float(fitted.numbers(node).std()) for node in expressions(name, formula) if node.kind != "name"
    }
    spread = float(np.median(np.abs(distinct - middle))) or abs(middle) or 1
    return Change(column=name, middle=middle, spread=spread, curved=curved)

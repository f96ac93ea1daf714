"""The columns that a table of new rows needs, which are not always those that the fit needed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stanserve_common.formulas.syntax import Node
from stanserve_common.formulas.terms import MEAN, Formula, Varying
from stanserve_common.tables.table import normal_text


class _Settled(Formula):
    """A fitted formula, which is not read again from its text for each table."""

    @property
    def depends_on_table(self) -> bool:
        return False


def per_trial(formula: Formula) -> Formula:
    """Give each row one trial, unless bounds on the outcome make its chance depend on their number."""
    added = formula.additions
    if not added.trials or added.lower or added.upper:
        return formula
    return replace(formula, additions=replace(added, trials=Node("number", "1")))


def for_reading(formula: Formula, method: str | None, options: Mapping[str, Any]) -> Formula:
    """Return a formula whose columns are those that a job on a fit needs. It serves only to read tables."""
    formula = formula.without_groups() if options.get("groups") == "none" else formula
    if method == "effects":
        formula, mean = per_trial(formula), formula.predictors[MEAN]
        by, weights = _columns(options.get("by")), _columns(options.get("weights"))
        # A grouping column is read as labels, and an offset as numbers.
        splits = [Varying(replace(mean.fixed, terms=[]), tuple(by), False)] if by else []
        mean = replace(mean, varying=[*mean.varying, *splits], offsets=[*mean.offsets, *weights])
        formula = replace(formula, predictors=formula.predictors | {MEAN: mean})
    return _Settled(**vars(formula))


def _columns(names: Any) -> list[Node]:
    listed = names if isinstance(names, list | tuple) else [names]
    return [Node("name", normal_text(name)) for name in listed if isinstance(name, str)]

"""A summary's rows, narrowed to some variables, or with answers to further questions of the draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanserve_common.summary import COLUMNS, Row, finite_or_none, unjudged
from stanserve_core.results.fits import Fit
from stanserve_modelling.cores import OneCore
from stanserve_modelling.diagnostics.columns import summarise
from stanserve_modelling.outputs.deriving import derived
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.outputs.selection import Column, match

ABOVE = "p_above"


@dataclass(frozen=True)
class Questions:
    variables: Sequence[str] = ()
    quantiles: Sequence[float] = ()
    above: float | None = None
    derive: Sequence[str] = ()

    @property
    def new_quantiles(self) -> dict[str, float]:
        named = {f"q{round(100 * share, 10):.10g}": share for share in sorted(self.quantiles)}
        return {name: share for name, share in named.items() if name not in COLUMNS}

    @property
    def columns(self) -> list[str]:
        return [*self.new_quantiles, *[ABOVE] * (self.above is not None)]

    def rows(self, fit: Fit) -> Iterator[tuple[Row, dict[str, float | None]]]:
        """Yield each row that is asked for, with its answers by column. Derived rows are last."""
        derived_rows = list(self._derived(fit)) if self.derive else []  # Any fault is raised before a row is sent.
        yield from self._own(fit)
        yield from derived_rows

    @property
    def names_variables(self) -> bool:
        return any(map(str.strip, self.variables))

    def _derived(self, fit: Fit) -> Iterator[tuple[Row, dict[str, float | None]]]:
        draws = derived(fit.draws, texts := list(dict.fromkeys(self.derive)))
        variables = draws.layout.variables
        rows = summarise(draws, variables, OneCore()).rows(variables)
        if fit.job.method != "sample" and (not fit.job.fit or fit.summary.without_rows().diagnostics.approximate):
            rows = unjudged(rows)
        answers = draws.by_block(self._answer, variables, OneCore()) if self.columns else [np.empty((len(rows), 0))]
        for text, row, own in zip(texts, rows, np.concatenate(list(answers)), strict=True):
            row.name = row.label = text
            yield row, dict(zip(self.columns, map(finite_or_none, own), strict=True))

    def _own(self, fit: Fit) -> Iterator[tuple[Row, dict[str, float | None]]]:
        rows = self._chosen(fit) if self.names_variables else fit.summary.rows()
        if not self.columns:
            yield from ((row, {}) for row in rows)
            return
        variables = [v for v in fit.draws.layout.variables if v.role != "statistic" or v.name == "lp__"]
        found = np.concatenate(list(fit.draws.by_block(self._answer, variables, OneCore())))
        places = {name: place for place, name in enumerate(name for v in variables for name in v.column_names())}
        for row in rows:
            yield row, dict(zip(self.columns, map(finite_or_none, found[places[row.name]]), strict=True))

    def _answer(self, block: Floats) -> Any:
        values = block.reshape(len(block), -1)
        with np.errstate(invalid="ignore"):
            answers = [*np.quantile(values, list(self.new_quantiles.values()), axis=1)]
        if self.above is not None:
            answers.append(np.where(np.isnan(values).any(axis=1), np.nan, (values > self.above).mean(axis=1)))
        return np.column_stack(answers)

    def _chosen(self, fit: Fit) -> Iterator[Row]:
        variables = dict.fromkeys(map(_variable_of, fit.summary.rows()))
        columns = (
            Column(_variable_of(row), row.name, row.label, place) for place, row in enumerate(fit.summary.rows())
        )
        matches = match(self.variables, variables, columns)
        whole = {each.text for each in matches if each.column is None}
        places = {each.column.place for each in matches if each.column}
        return (row for place, row in enumerate(fit.summary.rows()) if place in places or _variable_of(row) in whole)


def _variable_of(row: Row) -> str:
    return row.name.partition("[")[0].partition(".")[0]

"""Reads a table's rows, and codes them as a fit's were."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns
from stanserve_common.formulas.expressions import column_names
from stanserve_common.problems import StanserveError
from stanserve_common.tables.cells import distinct
from stanserve_modelling.regression.coded import Coded, code_linears
from stanserve_modelling.regression.coding.design import Coder
from stanserve_modelling.regression.coding.frame import Frame, make_frame
from stanserve_modelling.regression.coding.variables import Coding, Variables
from stanserve_modelling.regression.outcome import read_outcome
from stanserve_modelling.regression.series import Clock, Series
from stanserve_modelling.regression.shape import Shape
from stanserve_modelling.regression.tables import Table, as_columns


@dataclass
class TableCoding:
    """`coding` and `clock` learn from the first table that they meet."""

    formula: terms.Formula
    reading: terms.Formula  # The formula by which tables are read.
    shape: Shape
    coding: Coding
    clock: Clock | None

    def columns_of_rows(self, present: Collection[str]) -> list[str]:
        """Return the columns that a row's expected outcome may depend on. A standard error counts within bounds."""
        formula = self.formula
        errors = column_names([formula.additions.se]) if formula.additions.lower or formula.additions.upper else []
        return [*formula.columns(with_outcome=False), *(name for name in errors if name in present)]

    def frame_of(self, columns: Columns, formula: terms.Formula, needed: Sequence[str], *, drop_missing: bool) -> Frame:
        texts = {name for name, levels in self.coding.levels.items() if {*levels} != {"FALSE", "TRUE"}}
        return make_frame(columns, needed, formula.label_columns() | texts, drop_missing=drop_missing)

    def frame(self, table: Table, *, is_stored: bool, needs_outcome: bool, drop_missing: bool) -> tuple[Frame, bool]:
        """Return the rows, and whether they have their outcome."""
        formula = self.formula
        columns = as_columns(table, self.reading, needs_outcome=needs_outcome)

        def are_known(names: list[str]) -> bool:
            own = [columns.cells.get(name) for name in names]
            return (
                all(cells is not None for cells in own)
                if is_stored
                else all(cells and all(c is not None and c == c for c in distinct(cells)) for cells in own)
            )

        has_outcome = (needs_outcome and not is_stored) or are_known(formula.outcome_columns())
        needed = formula.columns(with_outcome=has_outcome)
        if are_known(errors := column_names([formula.additions.se])):
            needed = list(dict.fromkeys([*needed, *errors]))
        # The stored table's rows are dropped as they were.
        return self.frame_of(columns, formula, needed, drop_missing=drop_missing or is_stored), has_outcome

    def coded(
        self,
        frame: Frame,
        orders: Mapping[str, Sequence[Any]] | None = None,
        *,
        has_outcome: bool,
        needs_outcome: bool = False,
        is_part: bool = False,
        on_size: Callable[[int], None],
    ) -> Coded:
        """`orders` is given when fitting. An outcome that is not needed is left out if it cannot be read."""
        taken = [each.name for each in self.shape.constants]
        coder = Coder(Variables(frame, self.coding, orders), is_part=is_part, taken=taken)
        try:
            return self._coded(coder, has_outcome=has_outcome, on_size=on_size)
        except StanserveError:
            if needs_outcome or not has_outcome:
                raise
            return self._coded(coder, has_outcome=False, on_size=on_size)

    def _coded(self, coder: Coder, *, has_outcome: bool, on_size: Callable[[int], None]) -> Coded:
        formula, shape, variables, series = self.formula, self.shape, coder.variables, None
        variables.time = formula.ar.time if formula.ar else None
        outcome = read_outcome(formula, shape.family, variables, is_known=has_outcome)
        linears = list(code_linears(formula, shape, coder, outcome, on_size))
        if formula.ar:
            self.clock = self.clock or Clock.fitting(variables.numbers(formula.ar.time))
            series = Series.read(formula.ar, variables, self.clock)
        return Coded(shape, variables, linears, outcome, has_outcome, series)

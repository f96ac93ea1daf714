"""What is kept of a formula's fit beside its Stan data, and how a table is coded as that fit's was."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import orjson
from pydantic import BaseModel

from stanserve_common.formulas import terms
from stanserve_common.problems import StanserveError, clip, invalid_request
from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.regression import families
from stanserve_modelling.regression.coding.design import Coder, Design
from stanserve_modelling.regression.coding.frame import Frame, make_frame
from stanserve_modelling.regression.coding.variables import Coding, Variables
from stanserve_modelling.regression.priors import check_given
from stanserve_modelling.regression.reduction import Rows
from stanserve_modelling.regression.tables import Table, as_columns

STORED = ".formula"  # Its line among a job's inputs.


class Regression(BaseModel):
    """The fields of a request that describe a formula's model."""

    formula: str
    family: families.Family
    priors: dict[str, str]
    prior_only: bool
    coords: dict[str, list[Any]]  # The order of some columns' levels.

    def checked(self) -> terms.Formula:
        """Return the formula, once all that needs no table has been checked."""
        formula = terms.parse(self.formula)
        if formula.additions.trials and self.family != "binomial":
            raise invalid_request(f'A number of trials goes with "family": "binomial", and not with {self.family}.')
        if unused := sorted(self.coords.keys() - {*formula.columns()}):
            raise invalid_request(f"With a formula, coords orders a factor's levels, but it uses no {clip(unused[0])}.")
        check_given(self.priors, formula, self.family)
        return formula


@dataclass(frozen=True)
class Coded:
    variables: Variables
    design: Design
    outcome: families.Outcome
    has_outcome: bool

    @property
    def frame(self) -> Frame:
        return self.variables.frame

    def rows(self) -> Rows:
        return Rows.of(self.design, np.array(self.variables.coding.centres), self.outcome)


class Stored(BaseModel):
    # Version 2 ignored the brackets in a sum of terms, and kept neither the dropped rows nor their places.
    format_version: Literal[2, 3] = 2
    regression: Regression
    coding: Coding
    table: Any
    dropped: list[int] = []  # The places, from 0, of the table's rows that were left out.
    has_own_table: bool = True  # False for a job that uses its fit's.

    @classmethod
    def of(cls, data: Data) -> Self:
        return cls.model_validate(read(data, STORED))

    def line(self) -> Data:
        return {STORED: orjson.dumps(self.model_dump(exclude={"table"}) | {"table": self.table})}

    @property
    def formula(self) -> terms.Formula:
        return terms.parse(self.regression.formula, ignores_brackets=self.format_version == 2)

    def keep(self, frame: Frame) -> None:
        self.table, self.dropped = frame.as_json(), frame.dropped

    def kept_table(self) -> dict[str, list[Any]]:
        dropped = set(self.dropped)
        return {name: [c for row, c in enumerate(cells) if row not in dropped] for name, cells in self.table.items()}

    def row_labels(self) -> list[str]:
        """Return what the rows that were kept are called, where their places no longer tell."""
        count = len(next(iter(self.table.values())))
        return [f"row {place + 1}" for place in np.delete(np.arange(count), self.dropped)]

    def has_table(self, table: Table, *, drop_missing: bool) -> bool:
        """Say whether a table gives the rows that were fitted."""
        frame, _ = self._frame(table, needs_outcome=True, drop_missing=drop_missing)
        return {name: cells.tolist() for name, cells in frame.columns.items()} == self.kept_table()

    def code(
        self,
        table: Table | None = None,
        *,
        needs_outcome: bool = True,
        drop_missing: bool = False,
        shared_levels: Mapping[str, list[str]] | None = None,
        on_size: Callable[[int], None],
    ) -> Coded:
        """Code a table, by default the stored one. The coding learns from the first that it meets."""
        formula, family = self.formula, self.regression.family
        frame, has_outcome = self._frame(table, needs_outcome=needs_outcome, drop_missing=drop_missing)
        orders = None if self.coding.centres else self.regression.coords | dict(shared_levels or {})
        variables = Variables(frame, self.coding, orders)
        trials = variables.numbers(formula.additions.trials) if formula.additions.trials else np.ones(len(frame))
        coder = Coder(variables, is_part=shared_levels is not None)
        design = coder.design(formula.predictors["mu"], "mu", trials, on_size)
        try:
            outcome = families.read_outcome(formula, family, variables, is_known=has_outcome)
        except StanserveError:
            if needs_outcome:
                raise
            has_outcome, outcome = False, families.read_outcome(formula, family, variables, is_known=False)
        return Coded(variables, design, outcome, has_outcome)

    def _frame(self, table: Table | None, *, needs_outcome: bool, drop_missing: bool) -> tuple[Frame, bool]:
        """Return the rows, and whether they have their outcome."""
        formula = self.formula
        columns = as_columns(self.table if table is None else table, formula, needs_outcome=needs_outcome)
        outcomes = [columns.cells.get(node.text) for node in formula.outcome.walk() if node.kind == "name"]
        if table is None:  # Its rows are dropped as they were.
            drop_missing, has_outcome = True, None not in outcomes
        else:
            has_outcome = needs_outcome or all(own and all(c is not None and c == c for c in own) for own in outcomes)
        texts = {name for name, levels in self.coding.levels.items() if {*levels} != {"FALSE", "TRUE"}}
        labels, needed = formula.label_columns() | texts, formula.columns(with_outcome=has_outcome)
        return make_frame(columns, needed, labels, drop_missing=drop_missing), has_outcome

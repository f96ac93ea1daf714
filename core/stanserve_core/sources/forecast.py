"""A job of method generate whose summary has a prediction for each row of a formula's table."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from stanserve_common.jobs import Job
from stanserve_common.predictions import RowPrediction
from stanserve_common.problems import Notice, invalid_data
from stanserve_core.sources.base import Computer, Preparation
from stanserve_core.sources.formula import Formula
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.programs.data import Completed, Data, read
from stanserve_modelling.regression import kept_tables, sifting
from stanserve_modelling.regression.posterior.outputs import ByRow
from stanserve_modelling.regression.posterior.predictions import predicted
from stanserve_modelling.regression.preparing import Work
from stanserve_modelling.regression.stored import STORED, Stored

# A line of the input of a batch's only item, if no row of its table has a fit: the reason of the first.
NO_FIT = ".no_fit"
_REFUSED = ".refused"  # A line that is prepared: the places of the rows that were set aside, each with its reason.


@dataclass(frozen=True)
class Forecasting(ByRow):
    refused: list[tuple[int, str]]

    def predictions(self, draws: Draws, scratch: Path, level: float, tick: Callable[[], None]) -> list[RowPrediction]:
        found = iter(predicted(self.outcomes(draws, scratch, needs_outcome=False), level, RowPrediction, tick))
        rows: list[RowPrediction] = []
        for place, reason in self.refused:
            rows += [next(found) for _ in range(place - len(rows))]
            rows.append(RowPrediction(error=reason))
        return [*rows, *found]


class Forecast(Formula):
    """In a batch over another's fits, a row that cannot be predicted is set aside with its reason."""

    def prepare(self, preparation: Preparation) -> Completed:
        data = preparation.data
        if NO_FIT in data:
            raise invalid_data(f"No row of the table has a fit. {read(data, NO_FIT)}")
        if not preparation.job.by or (table := kept_tables.columns_in(data)) is None:
            return super().prepare(preparation)
        fitted = preparation.fitted()
        stored = Stored.of(fitted).for_new_rows(has_groups=preparation.task.options["groups"] != "none")
        rows = len(next(iter(table.cells.values())))
        work = Work(preparation.tick, functools.partial(preparation.require_size, rows))
        kept, refused = sifting.sift(stored, table, work)
        first = next(iter(refused.values()), None)
        if not kept:
            raise invalid_data(f"{'No row of this part can be predicted. ' * (len(refused) > 1)}{first}")
        sifted = kept_tables.lines(sifting.chosen(table, kept)) if refused else {}
        found = super().prepare(replace(preparation, data=data | sifted, fitted=lambda: fitted))
        message = f"{len(refused):,} of {rows:,} rows could not be predicted. {first}"
        notices = [Notice(code="rows_not_predicted", message=message)] if refused else []
        lines = sifted | found.data | {_REFUSED: orjson.dumps(list(refused.items()))}
        return replace(found, data=lines, warnings=found.warnings + notices)

    def computer(self, job: Job, data: Data) -> Computer | None:
        refused = read(data, _REFUSED) if _REFUSED in data else []
        return Forecasting(Stored.lines_in(data), job.seed, refused) if STORED in data else None

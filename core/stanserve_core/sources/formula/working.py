"""What a worker makes of a formula's input: Stan data, or what works out outputs from a fit's draws."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stanserve_common.jobs import Job
from stanserve_core.options.effects import EffectsOptions
from stanserve_core.sources.base import Computer, Preparation
from stanserve_core.sources.formula.lines import DROP_MISSING, FOLD, LEVELS, REGRESSION, SCHEME
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.programs.data import Completed, Data, read
from stanserve_modelling.regression import kept_tables, preparing
from stanserve_modelling.regression.folds import Scheme
from stanserve_modelling.regression.posterior.effects.averages import Effects, Plan, planned
from stanserve_modelling.regression.posterior.effects.changes import Question
from stanserve_modelling.regression.posterior.outputs import ByRow, posterior_of
from stanserve_modelling.regression.request import Regression
from stanserve_modelling.regression.stored import STORED, Stored

_EFFECTS = ".effects"  # A line that is prepared.


@dataclass(frozen=True)
class Averaging(ByRow):
    """What a job of method effects was prepared to work out."""

    plan: bytes

    def effects(self, draws: Draws, scratch: Path, tick: Callable[[], None]) -> Effects:
        stored, posterior = Stored.of(self.stored), posterior_of(draws, scratch)
        return Plan.model_validate_json(self.plan).effects(posterior, stored, [self.seed], tick)


def prepare(preparation: Preparation) -> Completed:
    job, data, table = preparation.job, preparation.data, kept_tables.columns_in(preparation.data)
    rows = max(map(len, table.cells.values()), default=0) if table else 0
    work = preparing.Work(preparation.tick, functools.partial(preparation.require_size, rows))
    if FOLD in data:
        number, folds, seed = read(data, FOLD)
        scheme = Scheme(folds=folds, seed=seed, **read(data, SCHEME) if SCHEME in data else {})
        return preparing.prepare_fold(preparation.fitted(), number, scheme, work=work)
    drop_missing = read(data, DROP_MISSING)
    if job.method == EffectsOptions.method:
        fitted, question = Stored.of(preparation.fitted()), Question(**preparation.task.options)
        plan, stored, notices = planned(fitted, question, table, drop_missing=drop_missing, on_size=work.on_size)
        return Completed(stored.line() | {_EFFECTS: plan.model_dump_json().encode()}, {}, notices)
    if job.fit:
        return preparing.prepare_prediction(
            Stored.of(preparation.fitted()),
            table,
            needs_outcome="log_lik" in (job.variables or ()),
            drop_missing=drop_missing,
            has_groups=preparation.task.options.get("groups") != "none",
            work=work,
        )
    assert table is not None
    regression, levels = Regression(**read(data, REGRESSION)), read(data, LEVELS) if LEVELS in data else None
    return preparing.prepare_fit(
        *preparing.code_fit(regression, table, drop_missing=drop_missing, shared_levels=levels, work=work), table
    )


def computer(job: Job, data: Data) -> Computer | None:
    if _EFFECTS in data:
        return Averaging(Stored.lines_in(data), job.seed, data[_EFFECTS])
    return ByRow(Stored.lines_in(data), job.seed) if STORED in data else None

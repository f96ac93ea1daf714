"""Refuses to compare evaluations whose elpd do not measure the same thing."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import orjson

from stanserve_common.problems import invalid_request, listed
from stanserve_core.jobs import inputs
from stanserve_core.programs.analysis import ConfinedStanc
from stanserve_core.results.fits import Fit
from stanserve_core.toolchain.confinement import Confinement
from stanserve_modelling.programs.data import read
from stanserve_modelling.programs.prediction.observations import Fingerprint, Observations, observations
from stanserve_modelling.regression import families
from stanserve_modelling.regression.preparing import Stored

_SAME = "Fits can only be compared on the same observations, but"


@dataclass(frozen=True)
class KeptRows:
    """The rows of a formula's table that were evaluated."""

    dropped: list[int] | None  # None if some were, and the fit has no record of which.
    columns: dict[str, bytes]  # A digest of each.
    telling: frozenset[str]  # The columns in which no value is the same as the next.

    @classmethod
    def of(cls, stored: Stored, has_dropped: bool) -> Self:
        table = stored.kept_table()
        return cls(
            stored.dropped or (None if has_dropped else []),
            {name: hashlib.sha256(orjson.dumps(cells)).digest() for name, cells in table.items()},
            frozenset(name for name, cells in table.items() if all(a != b for a, b in itertools.pairwise(cells))),
        )

    def may_differ_from(self, other: Self) -> bool:
        if self.dropped and other.dropped:
            return self.dropped != other.dropped
        if self.dropped == other.dropped == []:
            return False
        # One table may have been cleaned beforehand, so only the cells can tell.
        shared = self.columns.keys() & other.columns.keys()
        if any(self.columns[name] != other.columns[name] for name in shared):
            return True
        is_nested = shared in (self.columns.keys(), other.columns.keys())
        return [] not in (self.dropped, other.dropped) and not (is_nested or shared & self.telling)

    def __str__(self) -> str:
        if self.dropped is None:
            return "left out some rows"
        return f"left out row {listed(str(place + 1) for place in self.dropped)}" if self.dropped else "left out none"


@dataclass(frozen=True)
class _Evaluated:
    job: str
    count: int
    observed: Observations
    rows: KeptRows | None


def _read(confinement: Confinement, fit: Fit, count: int) -> _Evaluated:
    task, data = inputs.load(fit.store, fit.record)
    observed = observations(ConfinedStanc(confinement), task.model, data, task.options["log_lik"])
    if inputs.FORMULA not in data:
        return _Evaluated(fit.job.id, count, observed, None)
    stored = Stored.of(data)
    family, reader = stored.regression.family, fit.job if stored.has_own_table or not task.fit else task.fit.job
    observed = replace(
        observed,
        measure="density" if family in families.CONTINUOUS else "probability",
        trials=Fingerprint.of(np.array(read(data, "trials"), float)) if family in families.TRIALS else None,
    )
    has_dropped = any(warning.code == "rows_dropped" for warning in reader.warnings)
    return _Evaluated(fit.job.id, count, observed, KeptRows.of(stored, has_dropped))


def require_comparable(confinement: Confinement, evaluated: Sequence[Fit], counts: Sequence[int]) -> None:
    """`counts` has each one's number of observations."""
    seen: list[_Evaluated] = []
    for fit, count in zip(evaluated, counts, strict=True):
        ours = _read(confinement, fit, count)
        for theirs in seen:
            _require_same_rows(theirs, ours)
            _require_same_outcome(theirs, ours)
        seen.append(ours)


def _require_same_rows(one: _Evaluated, other: _Evaluated) -> None:
    if one.rows and other.rows and one.rows.may_differ_from(other.rows):
        raise invalid_request(
            f"{_SAME} with drop_missing, job {one.job} {one.rows} and job {other.job} {other.rows}, so they may not "
            "have the same rows. Remove each row that lacks a value for any of the formulas, and fit them again."
        )
    if one.count != other.count:
        raise invalid_request(f"{_SAME} job {one.job} has {one.count}, and job {other.job} has {other.count}.")


def _require_same_outcome(one: _Evaluated, other: _Evaluated) -> None:
    ours, theirs = one.observed, other.observed
    if ours.differ_from(theirs):
        how = "are in another order than" if ours.together.values == theirs.together.values else "differ from"
        raise invalid_request(
            f"{_SAME} the values of {listed(ours.inputs)} in job {one.job} {how} those of {listed(theirs.inputs)} in "
            f"job {other.job}. To compare a model of a transformed outcome, give it the same data and write its "
            "density on that scale."
        )
    if ours.measure and theirs.measure and ours.measure != theirs.measure:
        raise invalid_request(
            f"Job {one.job} gives each observation a {ours.measure}, and job {other.job} a {theirs.measure}. A density "
            "changes with the outcome's units, so the two cannot be ranked. Compare continuous models with each other "
            "and discrete ones with each other, or have log_lik give the probability of the interval around each value."
        )
    if ours.trials and theirs.trials and not ours.trials.matches(theirs.trials):
        raise invalid_request(
            f"{_SAME} jobs {one.job} and {other.job} count successes out of different numbers of trials. "
            "Fit both with the same trials."
        )

"""Refuses to compare evaluations whose elpd do not measure the same thing."""

from collections.abc import Sequence
from dataclasses import dataclass

from stanserve_common.problems import invalid_request, listed
from stanserve_core.jobs import inputs
from stanserve_core.programs.analysis import ConfinedStanc
from stanserve_core.results.fits import Fit
from stanserve_core.sources import source_of
from stanserve_core.toolchain.confinement import Confinement
from stanserve_modelling.programs.prediction.observations import Observations

_SAME = "Fits can only be compared on the same observations, but"


@dataclass(frozen=True)
class _Evaluated:
    job: str
    count: int
    observed: Observations


def require_comparable(confinement: Confinement, evaluated: Sequence[Fit], counts: Sequence[int]) -> None:
    """`counts` has each one's number of observations."""
    seen, stanc = list[_Evaluated](), ConfinedStanc(confinement)
    for fit, count in zip(evaluated, counts, strict=True):
        observed = source_of(fit.job).observations(fit.job, *inputs.load(fit.store, fit.record), stanc)
        ours = _Evaluated(fit.job.id, count, observed)
        for theirs in seen:
            _require_same_rows(theirs, ours)
            _require_same_outcome(theirs, ours)
        seen.append(ours)


def _require_same_rows(one: _Evaluated, other: _Evaluated) -> None:
    ours, theirs = one.observed.rows, other.observed.rows
    if ours and theirs and ours.may_differ_from(theirs):
        raise invalid_request(
            f"{_SAME} with drop_missing, job {one.job} {ours} and job {other.job} {theirs}, so they may not "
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
    if None not in (ours.qualifiers, theirs.qualifiers) and ours.qualifiers != theirs.qualifiers:
        raise invalid_request(f"{_SAME} jobs {one.job} and {other.job} differ in their weights() or their cens().")
    if ours.trials and theirs.trials and not ours.trials.matches(theirs.trials):
        raise invalid_request(
            f"{_SAME} jobs {one.job} and {other.job} count successes out of different numbers of trials. "
            "Fit both with the same trials."
        )

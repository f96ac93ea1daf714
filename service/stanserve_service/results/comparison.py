"""Ranks evaluated fits by their expected log predictive density."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from pydantic import BaseModel, Field

from stanserve_common.problems import Notice, absent_when_none, invalid_request, listed
from stanserve_common.summary import Evaluation
from stanserve_core.jobs.owned import OwnedJobs
from stanserve_core.results.fits import Fit
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_core.toolchain.confinement import Confinement
from stanserve_modelling.diagnostics.predictive import stacking_weights, standard_error
from stanserve_service.results.comparable import require_comparable


class Ranked(BaseModel):
    rank: int = Field(description="1 is the best.")
    job: str = Field(description="The `evaluate` job.")
    fit: str
    formula: str | None = absent_when_none("The fit's, if it has one.")
    family: str | None = absent_when_none("The formula's.")
    labels: dict[str, str]
    elpd: float
    elpd_se: float
    elpd_diff: float = Field(description="Against the best, so 0 or less.")
    elpd_diff_se: float
    weight: float = Field(description="In the stacked mixture of the fits.")
    warnings: list[Notice]


class Comparison(BaseModel):
    held_out: bool = Field(description="Whether elpd is from held-out data, rather than cross-validation.")
    observations: int
    ranking: list[Ranked]


def _evaluation(jobs: OwnedJobs, store: ArtifactStore, id: str) -> Fit:
    """The job itself, or for a fit, its latest cross-validation."""
    named = Fit(store, jobs.job(id))
    if named.job.method == "evaluate":
        return named
    for record in jobs.jobs([("fit", id), ("status", "succeeded")], 1000, None)[0]:
        if record.job.method == "evaluate" and not record.job.options["held_out"]:
            return Fit(store, record)
    raise invalid_request(f'Job {id} has not been evaluated. Submit {{"method": "evaluate", "fit": "{id}"}} first.')


def _measures(evaluated: Fit) -> Evaluation:
    found = evaluated.summary.without_rows().evaluation
    assert found is not None
    return found


def _require_same_scheme(measures: Sequence[Evaluation]) -> None:
    """Random folds all estimate one thing, however they fell. Groups and times say what is being predicted."""
    if len(schemes := {each.scheme or "random" for each in measures}) > 1:
        raise invalid_request(
            f"These were cross-validated in unlike ways ({listed(sorted(schemes))}). Evaluate them alike."
        )
    if (
        schemes != {"random"}
        and len({tuple(each.pointwise_group or each.pointwise_fold or ()) for each in measures}) > 1
    ):
        raise invalid_request(
            f"These were cross-validated with different options.{schemes.pop()}. Evaluate them alike."
        )


def _terms(evaluated: Fit, found: Evaluation) -> list[float | None]:
    terms = found.pointwise_elpd_kfold or found.pointwise_elpd_loo or found.log_predictive_density
    if found.pointwise_fold:
        terms = list(compress(terms, found.pointwise_fold))
    if None in terms:
        raise invalid_request(f"Job {evaluated.job.id} gives some observation no probability, so it cannot be ranked.")
    return terms


def compare(jobs: OwnedJobs, store: ArtifactStore, confinement: Confinement, ids: Sequence[str]) -> Comparison:
    evaluated = [_evaluation(jobs, store, id) for id in ids]
    if len({each.job.options["held_out"] for each in evaluated}) > 1:
        raise invalid_request("Some of these were evaluated on held-out data and some not. Compare one kind.")
    if len({each.job.options.get("folds") for each in evaluated}) > 1:
        raise invalid_request("These were not all cross-validated with the same options.folds. Evaluate them alike.")
    measures = list(map(_measures, evaluated))
    terms, groups = list(map(_terms, evaluated, measures)), measures[0].pointwise_group
    require_comparable(confinement, evaluated, [each.observations for each in measures])
    _require_same_scheme(measures)

    elpd = np.array(terms, dtype=float)
    order, weights = np.argsort(-elpd.sum(axis=1), kind="stable"), stacking_weights(elpd)
    ranking = []
    for rank, index in enumerate(order, 1):
        job, gap = evaluated[index].job, elpd[index] - elpd[order[0]]
        ranking.append(
            Ranked(
                rank=rank,
                job=job.id,
                fit=job.fit or "",
                formula=job.formula,
                family=job.family,
                labels=job.labels,
                elpd=elpd[index].sum(),
                elpd_se=standard_error(elpd[index], groups),
                elpd_diff=gap.sum(),
                elpd_diff_se=standard_error(gap, groups),
                weight=weights[index],
                warnings=job.warnings,
            )
        )
    return Comparison(held_out=evaluated[0].job.options["held_out"], observations=elpd.shape[1], ranking=ranking)

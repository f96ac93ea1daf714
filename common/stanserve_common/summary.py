"""The summary document."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from stanserve_common.checks import Estimate
from stanserve_common.predictions import RowPrediction
from stanserve_common.problems import Notice, absent_when_none, listed

_ROW = re.compile(rb'\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\}')


def finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


class Row(BaseModel):
    """One column of the draws. A statistic that is undefined or infinite is null."""

    model_config = ConfigDict(serialize_by_alias=True)

    name: str
    label: str | None = absent_when_none("From the job's formula, or its `dims` and `coords`.")
    mean: float | None
    mcse_mean: float | None = Field(description="The Monte Carlo standard error of the mean.")
    sd: float | None
    q2_5: float | None = Field(alias="q2.5")
    q25: float | None
    q50: float | None
    q75: float | None
    q97_5: float | None = Field(alias="q97.5")
    ess_bulk: float | None
    ess_tail: float | None = Field(description="At the 5% and 95% quantiles, as in R's posterior package.")
    r_hat: float | None = Field(description="Split and rank-normalised; the larger of bulk and folded.")
    pareto_k: float | None = absent_when_none("Given if a tail is too heavy to trust `mean`, `mcse_mean` and `sd`.")
    p_highest: float | None = absent_when_none("For a mean from `effects`: the chance that its level's is the highest.")


COLUMNS = tuple(field.alias or name for name, field in Row.model_fields.items() if field.is_required())


def unjudged(rows: list[Row]) -> list[Row]:
    """Return the rows without the statistics that only mean something for Markov chains."""
    blank = dict.fromkeys(("mcse_mean", "ess_bulk", "ess_tail", "r_hat"))
    return [row.model_copy(update=blank) for row in rows]


class Timing(BaseModel):
    """One chain's seconds."""

    warmup: float
    sampling: float


class Try(BaseModel):
    """One run of all the chains. A fit that would fail its verdict may be run again with other options."""

    changes: dict[str, Any] = Field(description="The options that differ from the try before.")
    reason: str | None = Field(description="Why they were changed; null for the first try.")
    outcome: Literal["converged", "not_converged", "out_of_time", "out_of_effort", "failed"]
    warnings: list[str] = Field([], description="The codes of the checks that it failed.")
    gradients: int
    divergences: int | None = None
    max_r_hat: float | None = None
    min_ess: float | None = Field(None, description="The smaller of bulk and tail.")


class Place(BaseModel):
    """Where the chains of an earlier try went, or another mode lies, along one column."""

    name: str
    label: str
    side: Literal["below", "above"] = Field(description="On which side of the draws it lies.")
    value: float
    least_share: float | None = Field(
        None, description="For a tail in which that try diverged: the share of the draws that must pass `value`."
    )
    mass: float | None = absent_when_none("For the peak of a mode that the search found: its share of the posterior.")


class Dependence(BaseModel):
    """A parameter that warmup learned to sample relative to others. Its draws are still its own."""

    name: str
    locations: list[str] = Field(description="What its prior is centred on: itself, for a series.")
    scales: list[str]

    def describe(self) -> str:
        parents = ["its earlier elements" if each == self.name else each for each in (*self.locations, *self.scales)]
        *others, last = dict.fromkeys(parents)
        return f"{self.name} follows {listed(others)} and {last}" if others else f"{self.name} follows {last}"


class Diagnostics(BaseModel):
    """Counts cover every transition after warmup, even if thinned. What an algorithm does not report is null."""

    converged: bool | None = Field(None, description="Whether the draws pass every check.")
    approximate: bool = Field(False, description="Whether the draws only approximate the posterior.")
    chains: int | None = None
    draws_per_chain: int | None = None
    max_r_hat: float | None = None
    min_ess_bulk: float | None = None
    min_ess_tail: float | None = None
    divergences: int | None = None
    max_treedepth_hits: int | None = None
    irreversible_steps: int | None = Field(
        None, description="Divided steps that could not be retraced. Each ended its trajectory, and biases nothing."
    )
    swings: int | None = absent_when_none("How many of the transitions were swings, and not NUTS.")
    ebfmi: list[float | None] | None = Field(None, description="By chain.")
    step_sizes: list[float | None] | None = Field(None, description="By chain.")
    timings: list[Timing] | None = Field(None, description="By chain.")
    metric_ranks: list[int] | None = Field(None, description="By chain: the directions that its metric stretches.")
    hierarchy: list[Dependence] | None = Field(None, description="What any of the chains learned in warmup.")
    gradients: int | None = Field(None, description="Every evaluation, over all chains and tries, with warmup.")
    tries: list[Try] | None = Field(None, description="The draws are those of the last that was completed.")
    unreached: list[Place] | None = Field(None, description="Where earlier tries went, and these draws do not.")


class Evaluation(BaseModel):
    """Losses are per observation. With held-out data, only the first three fields are given."""

    observations: int
    log_predictive_density: list[float | None] = Field(description="By observation.")
    test_loss: float | None = None
    training_loss: float | None = None
    cv_loss: float | None = Field(None, description="Leave-one-out, by plain importance sampling.")
    waic_loss: float | None = None
    elpd_loo: float | None = Field(None, description="Leave-one-out, by Pareto-smoothed importance sampling.")
    elpd_loo_se: float | None = None
    p_loo: float | None = None
    pointwise_elpd_loo: list[float | None] | None = None
    pareto_k: list[float | None] | None = Field(None, description="Null where all draws weigh the same.")
    elpd_kfold: float | None = absent_when_none("With `folds`: from refits that each left one fold out.")
    elpd_kfold_se: float | None = absent_when_none("Its standard error.")
    pointwise_elpd_kfold: list[float | None] | None = absent_when_none("By observation; null if it is in no fold.")
    scheme: Literal["random", "group", "time"] | None = absent_when_none("How the rows were dealt into folds.")
    pointwise_fold: list[int] | None = absent_when_none("From 1; 0 for the early rows that are only trained on.")
    pointwise_group: list[int] | None = absent_when_none("With `group`: each row's, from 1.")
    r_squared: Estimate | None = absent_when_none("For a formula: Bayesian R-squared, of the fitted rows.")


class Density(BaseModel):
    lp: float | str = Field(description="The log density, without the constants that `~` statements drop.")
    gradient: dict[str, float | str] = Field(description="By unconstrained parameter.")


class Summary(BaseModel):
    format_version: Literal[1, 2] = 2
    variables: list[Row] = []
    diagnostics: Diagnostics = Diagnostics()
    warnings: list[Notice] = []
    evaluation: Evaluation | None = absent_when_none("From `evaluate`.")
    estimates: dict[str, Any] | None = absent_when_none("From `optimize`: each variable in its declared shape.")
    log_prob: list[Density] | None = absent_when_none("From `log_prob`: one for each point.")
    predictions: list[RowPrediction] | None = absent_when_none("From `generate` with a `level`: one for each row.")


@dataclass(frozen=True)
class StoredSummary:
    """A summary's JSON, read a row at a time: a wide fit's rows take ten times its size as objects."""

    content: bytes

    def _span(self) -> tuple[int, int]:
        """Rows come first, and a quote inside a label is escaped."""
        return self.content.index(b'"variables":[') + len(b'"variables":['), self.content.index(b'],"diagnostics":')

    def rows(self) -> Iterator[Row]:
        return (Row.model_validate_json(found[0]) for found in _ROW.finditer(self.content, *self._span()))

    @property
    def has_labels(self) -> bool:
        return self.content.find(b',"label":', *self._span()) >= 0

    @property
    def has_p_highest(self) -> bool:
        return self.content.find(b',"p_highest":', *self._span()) >= 0

    def other_fields(self) -> dict[str, Any]:
        """Return all but the rows, as plain values."""
        start, end = self._span()
        return dict(json.loads(self.content[:start] + self.content[end:]))

    def without_rows(self) -> Summary:
        start, end = self._span()
        return Summary.model_validate_json(self.content[:start] + self.content[end:])

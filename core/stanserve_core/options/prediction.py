"""The options of the methods that work on a finished fit's draws."""

from typing import Annotated, Literal, Self

from pydantic import Field

from stanserve_common.problems import clip, invalid_request
from stanserve_core.documents import PositiveCount
from stanserve_core.jobs import inputs
from stanserve_core.options.base import Context, Options
from stanserve_core.results.fits import Fit
from stanserve_modelling.regression.folds import Scheme
from stanserve_modelling.regression.stored import Stored

# Pareto smoothing fits a tail of a fifth of the draws, and needs five in it.
_FEWEST_DRAWS = 25


class GenerateOptions(Options):
    """For method `generate`. By default it keeps all generated quantities."""

    method = "generate"
    uses_fit = True

    groups: Literal["known", "none"] = Field(
        "known", description="For a formula: `none` leaves out the terms with a bar."
    )
    level: float | None = Field(
        None,
        gt=0,
        lt=1,
        exclude_if=lambda level: level is None,
        description="For a formula: add `predictions` to the summary, with central intervals of this probability. "
        "With empty `variables` it has only those, and is sooner.",
    )

    def resolve(self, context: Context) -> Self:
        _require_fit(context)
        if self.level and context.replays_program:
            raise invalid_request("options.level is for a fit of a formula.")
        if self.groups == "none" and context.replays_program:
            raise invalid_request("options.groups is for a fit of a formula.")
        if not (self.variables(context) or self.level):
            raise invalid_request(
                "There is nothing to generate. Send a `program` with a `generated quantities` block beside `fit`."
            )
        return self

    def variables(self, context: Context) -> list[str]:
        chosen = context.variables
        return list(context.model.signature.generated_quantities) if chosen is None else chosen


class EvaluateOptions(Options):
    """For method `evaluate`."""

    method = "evaluate"
    uses_fit = True
    has_draws = False

    log_lik: str = Field("log_lik", description="The output that holds each observation's log likelihood.")
    held_out: bool | None = Field(None, description="Whether `data` is new. By default, whether any is given.")
    folds: Annotated[PositiveCount, Field(ge=2, le=1000)] | None = Field(
        None, description="For a fit of a formula: cross-validate by fitting again without each of so many folds."
    )
    group: str | list[str | float | bool | None] | None = Field(
        None, description="Keep each group in one fold, and predict it as a new one: a column's name, or its values."
    )
    time: str | list[str | float | None] | None = Field(
        None, description="Predict each fold from earlier times alone: a column's name, or its values."
    )

    def scheme(self, seed: int) -> Scheme:
        return Scheme(folds=self.folds, seed=seed, group=self.group, time=self.time)

    def _folds(self, fit: Fit) -> int | None:
        """Return their number, which by default depends on how many groups or times there are."""
        if self.group is None and self.time is None:
            return self.folds
        if not fit.job.formula or None not in (self.group, self.time):
            raise invalid_request("Give one of options.group and options.time, and only for a fit of a formula.")
        return int(self.scheme(0).deal(Stored.of(inputs.load(fit.store, fit.record)[1])).max()) + 1

    def resolve(self, context: Context) -> Self:
        declared = context.model.outputs.get(self.log_lik)
        if declared is None:
            raise invalid_request(
                f"The program has no {clip(self.log_lik)}. Name its pointwise log likelihood in options.log_lik, or "
                "add lines like these, with your own likelihood, and send that `program` beside `fit`:\n"
                "generated quantities {\n  vector[N] log_lik;\n"
                "  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | mu, sigma);\n}"
            )
        if declared.type != "real":
            raise invalid_request(f"{self.log_lik} must hold reals: one log likelihood for each observation.")
        layout = _require_fit(context).draws.layout
        held_out = context.has_data if self.held_out is None else self.held_out
        if held_out is None:
            raise invalid_request(
                "Some items have `data`, which is taken as held out, and some have none, which asks for "
                "cross-validation. Send them as two batches."
            )
        folds = self._folds(_require_fit(context))
        if folds and (held_out or self.log_lik != "log_lik"):
            raise invalid_request("Folds cross-validate a fit on its own rows, so they take neither data nor log_lik.")
        if not held_out and layout.chains * layout.draws < _FEWEST_DRAWS:
            raise invalid_request(f"Cross-validation needs a fit with at least {_FEWEST_DRAWS} draws.")
        return self.model_copy(update={"held_out": held_out, "folds": folds})

    def variables(self, context: Context) -> list[str]:
        return [self.log_lik]


def _require_fit(context: Context) -> Fit:
    """Return the request's fit, checked to hold all that is needed to run a program on its draws."""
    assert context.fit is not None
    if context.fit.job.fit:
        raise invalid_request(f"Job {context.fit.job.id} is not a fit. Name its own fit, {context.fit.job.fit}.")
    if context.replays_program:
        context.fit.parameters(context.model)
    return context.fit

"""The options of Markov chain Monte Carlo: NUTS, static HMC, and fixed_param."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from stanserve_common.includes import expanded_code
from stanserve_common.problems import invalid_request, listed
from stanserve_core.documents import Count, Positive, PositiveCount
from stanserve_core.options import metrics, starts
from stanserve_core.options.base import Context, Options
from stanserve_core.results.fits import Fit
from stanserve_modelling.programs.models import Model

STANS_WARMUP = 1000
_WINDOWS = {"adapt_init_phase": 75, "adapt_metric_window": 25, "adapt_step_size": 50}
_HAMILTONIAN = ("adapt_delta", "max_treedepth", "metric", "inv_metric", "step_size", "num_steps", *_WINDOWS)
_OF_NUTS = ("algorithm", "adapt_delta", "max_treedepth")
_CHANGED_BY_TRIES = (*_OF_NUTS, "metric", "iter_warmup", "iter_sampling", "thin")
_EFFORT_FOR_SWINGS = 2  # If they turn out not to suit, there must be another try.
_PARALLEL = re.compile(r"\b(reduce_sum|reduce_sum_static|map_rect)\s*\(")


class SampleOptions(Options):
    """For method `sample`. In a job's record, an option that does not apply is null; a request may not set it."""

    method = "sample"

    algorithm: Literal["nuts", "hmc", "fixed_param"] = Field(
        "nuts", description="A program without parameters always gets `fixed_param`."
    )
    chains: PositiveCount = 4
    iter_warmup: Count | None = Field(
        None, description="By default, until it has settled under `auto` and `low_rank`, and otherwise 1000."
    )
    iter_sampling: PositiveCount = Field(1000, description="With `target_ess`, the most that a chain may draw.")
    thin: PositiveCount = Field(1, description="Keep the first of every so many iterations.")
    save_warmup: bool = False
    inits: starts.Inits = Field(2.0, description=starts.INITS)
    adapt_engaged: bool | None = Field(None, description="By default, true unless there is no warmup.")
    adapt_delta: Annotated[float, Field(gt=0, lt=1)] | None = 0.8
    adapt_init_phase: Count | None = Field(
        None, description="In Stan's warmup: iterations before the metric adapts; 75."
    )
    adapt_metric_window: PositiveCount | None = Field(None, description="In Stan's warmup: the first window; 25.")
    adapt_step_size: PositiveCount | None = Field(None, description="In Stan's warmup: the last phase; 50.")
    max_treedepth: Annotated[PositiveCount, Field(le=30)] | None = 10
    metric: Literal["auto", "low_rank", "diag_e", "dense_e", "unit_e", "diag", "dense", "unit"] | None = Field(
        "auto", description="`diag_e`, `dense_e` and `unit_e` are Stan's own warmup."
    )
    inv_metric: list[Any] | dict[str, Any] | None = Field(
        None,
        description="Over the unconstrained parameters: a vector, a matrix, or an object of `scales`, `directions` "
        "and `stretches`; or one for each chain.",
    )
    step_size: Positive | list[Positive] | None = Field(
        None, description="One, or one for each chain; 1 by default. Adaptation only starts from it."
    )
    num_steps: PositiveCount | None = Field(None, description="For `hmc`: leapfrog steps an iteration.")
    swings: bool | None = Field(
        None,
        description="Whether a nearly normal posterior gets a quicker transition in place of NUTS. By default "
        "it does if the data is large, and `algorithm`, `adapt_delta` and `max_treedepth` are left out.",
    )
    effort: Annotated[float, Field(ge=1, le=1000)] = Field(
        6, description="The most gradients to spend, as a multiple of the first try's. 1 means one try."
    )
    target_ess: PositiveCount | None = Field(
        None, description="Draw until bulk and tail ESS reach this, with R-hat below 1.01."
    )
    threads_per_chain: Annotated[PositiveCount, Field(le=64)] = Field(1, description="For `reduce_sum` and `map_rect`.")
    warm_start: str | None = Field(
        None, description="A finished job to take inits from and, if it adapted, the metric and step size."
    )
    extend: str | None = Field(
        None, description="A finished job of the same model and data, whose chains go on for `iter_sampling` more."
    )

    @classmethod
    def advice(cls, unknown: str) -> str:
        if unknown in ("parallel_chains", "sig_figs", "refresh", "output_dir"):
            return "cmdstanpy has it, but here the service decides. Leave it out."
        return "It belongs beside `options`." if unknown in ("seed", "timeout") else super().advice(unknown)

    def resolve(self, context: Context) -> Self:
        if self.warm_start is not None:
            return self._warmed(context.open_fit(self.warm_start), context.model)._resolved(context)
        return self._resolved(context)

    def left_out(self) -> list[str]:
        names = [name for name in _CHANGED_BY_TRIES if name not in self.model_fields_set]
        is_open = self.swings is None and self.has_own_warmup and self.effort >= _EFFORT_FOR_SWINGS
        return names + ["swings"] * (is_open and self.model_fields_set.isdisjoint(_OF_NUTS))

    @property
    def has_own_warmup(self) -> bool:
        return self.metric in metrics.OWN_METRICS and bool(self.adapt_engaged)

    @property
    def windows(self) -> list[int]:
        """The lengths of the phases of Stan's warmup."""
        return [usual if getattr(self, name) is None else getattr(self, name) for name, usual in _WINDOWS.items()]

    def saved_rows(self, warmup: int, iterations: int) -> tuple[int, int]:
        """Return how many rows of draws and of warmup a chain saves from so many iterations of each."""
        return math.ceil(iterations / self.thin), math.ceil(warmup / self.thin) if self.save_warmup else 0

    def least_output(self) -> tuple[int, int, str]:
        statistics = {"nuts": 7, "hmc": 6, "fixed_param": 2}[self.algorithm]
        rows = sum(self.saved_rows(self.iter_warmup or 0, 1 if self.target_ess else self.iter_sampling))
        return self.chains * rows, statistics + 1, "Raise options.thin, or lower iter_sampling or chains."

    def _warmed(self, fit: Fit, model: Model) -> Self:
        """Make the earlier fit's values explicit options, so that this job does not depend on it."""
        taken: dict[str, Any] = {"warm_start": None, "inits": starts.from_fit(fit, model, self.chains)}
        earlier = fit.job.options
        has_tuning = earlier.get("adapt_engaged") and earlier["algorithm"] == "nuts" and self.algorithm != "fixed_param"
        has_tuning = has_tuning and not starts.is_of_other_shape(fit, model)
        tuning = fit.tuning() if has_tuning and not {"metric", "inv_metric"} & self.model_fields_set else []
        # Static HMC cannot use a low-rank metric.
        if tuning and not (self.algorithm == "hmc" and tuning[0]["metric_type"] == "low_rank"):
            each = [tuning[chain % len(tuning)] for chain in range(self.chains)]
            taken |= {"metric": earlier["metric"], "step_size": [own["stepsize"] for own in each]}
            if taken["metric"] != "unit_e":
                taken["inv_metric"] = [own["inv_metric"] for own in each]
            if not self.adapt_engaged and not {"adapt_delta", *_WINDOWS} & self.model_fields_set:
                # Adapting again would throw the metric away. A short warmup lets the chains settle on new data.
                taken |= {"adapt_engaged": False, "iter_warmup": 100}
        elif "inits" in self.model_fields_set:
            raise invalid_request(
                "options.warm_start could give only inits here, and options.inits replaces them. Drop one."
            )
        given = self.model_fields_set - {"warm_start"}
        return self.model_copy(update={name: value for name, value in taken.items() if name not in given})

    def _resolved(self, context: Context) -> Self:
        model, settings = context.model, context.settings
        if self.chains > settings.max_chains:
            raise invalid_request(f"options.chains is {self.chains}, but the limit is {settings.max_chains}.")
        if self.algorithm == "hmc" and (self.step_size is None or self.num_steps is None):
            raise invalid_request('Algorithm "hmc" needs options.step_size and options.num_steps.')
        if self.algorithm != "hmc" and self.num_steps is not None:
            raise invalid_request('options.num_steps only applies with "algorithm": "hmc".')
        source = model.source
        if self.threads_per_chain > 1 and not _PARALLEL.search(
            expanded_code(source.program, source.includes, 2 * settings.max_program)
        ):
            self._require_left_out(["threads_per_chain"], "the program calls neither reduce_sum nor map_rect")
        changes: dict[str, Any] = {"inits": starts.check_inits(self.inits, model, self.chains)}
        if self.target_ess and "iter_sampling" not in self.model_fields_set:
            changes["iter_sampling"] = min(max(20_000, 10 * self.target_ess) * self.thin, 10**9)
        is_fixed = self.algorithm == "fixed_param" or not model.signature.parameters
        changes |= self._fixed(model) if is_fixed else self._hamiltonian()
        resolved = self.model_copy(update=changes)
        resolved.model_fields_set.intersection_update(self.model_fields_set)  # What is filled in is still left out.
        if not resolved.has_own_warmup:
            self._require_left_out(["swings"], 'only the warmup of metric "auto" or "low_rank" can tune them')
        return resolved

    def _require_left_out(self, names: Iterable[str], reason: str) -> None:
        """Refuse the request if it turns on any of these options, which would have no effect."""
        if given := [f"options.{name}" for name in names if name in self.model_fields_set and getattr(self, name)]:
            raise invalid_request(f"{listed(given)} would have no effect, since {reason}.")

    def _fixed(self, model: Model) -> dict[str, Any]:
        idle = [*_HAMILTONIAN, "adapt_engaged"]
        # Without parameters every iteration is independent, so warmup that is not saved can be skipped unseen.
        if model.signature.parameters or self.save_warmup:
            idle.append("iter_warmup")
        if model.signature.parameters:
            idle.append("target_ess")
        if self.algorithm == "fixed_param":
            self._require_left_out(idle, 'algorithm "fixed_param" neither moves nor warms up')
        else:
            self._require_left_out(["algorithm", *idle], 'a program without parameters runs as "fixed_param"')
        return {"algorithm": "fixed_param", "iter_warmup": 0, "adapt_engaged": False} | dict.fromkeys(_HAMILTONIAN)

    def _hamiltonian(self) -> dict[str, Any]:
        if self.adapt_engaged and self.iter_warmup == 0:
            raise invalid_request("Adaptation needs warmup. Raise options.iter_warmup, or leave out adapt_engaged.")
        adapting = self.iter_warmup != 0 and self.adapt_engaged is not False
        if not adapting:
            self._require_left_out(["adapt_delta"], "nothing adapts when adapt_engaged is false or iter_warmup is 0")
        if self.algorithm == "hmc":
            self._require_left_out(["max_treedepth"], 'algorithm "hmc" builds no trees')
        if self.step_size is not None:
            starts.for_each_chain(self.step_size, self.chains, "step_size")
        metric = self._metric(adapting)
        self._check_windows(adapting, metric)
        usual_warmup = None if adapting and metric in metrics.OWN_METRICS else STANS_WARMUP
        return {
            "iter_warmup": usual_warmup if self.iter_warmup is None else self.iter_warmup,
            "adapt_engaged": adapting,
            "adapt_delta": self.adapt_delta if adapting else None,
            "max_treedepth": self.max_treedepth if self.algorithm == "nuts" else None,
            "metric": metric,
            "step_size": 1.0 if self.step_size is None else self.step_size,
        }

    def _given_windows(self) -> list[str]:
        return [f"options.{name}" for name in _WINDOWS if getattr(self, name) is not None]

    def _check_windows(self, adapting: bool, metric: str) -> None:
        if not (given := listed(self._given_windows())):
            return
        if not adapting or metric not in ("diag_e", "dense_e"):
            raise invalid_request(f'{given} would have no effect without the warmup of metric "diag_e" or "dense_e".')
        # Stan would put windows of its own in their place, and adapts no metric at all in under 20 iterations.
        if (needed := max(20, sum(self.windows))) > (self.iter_warmup or STANS_WARMUP):
            raise invalid_request(
                f"With {given}, the phases of warmup need an options.iter_warmup of {needed} or more."
            )

    def _metric(self, adapting: bool) -> str:
        named = self.metric or "auto"
        stans = None if named in metrics.OWN_METRICS else named.removesuffix("_e") + "_e"
        if metrics.is_low_rank(self.inv_metric):
            if stans or self.algorithm != "nuts":
                raise invalid_request('A low-rank options.inv_metric needs NUTS, with metric "auto" or "low_rank".')
            metrics.check_low_rank(self.inv_metric, self.chains)
            return named if adapting else "low_rank"
        if self.inv_metric is None and self.algorithm == "nuts" and adapting:
            return stans or ("diag_e" if self._given_windows() and "metric" not in self.model_fields_set else named)
        if named == "low_rank":
            raise invalid_request(
                'Metric "low_rank" needs NUTS, and either adaptation or a low-rank options.inv_metric.'
            )
        return (
            stans or "diag_e"
            if self.inv_metric is None
            else metrics.check_stans(self.inv_metric, stans, self.chains)[0]
        )

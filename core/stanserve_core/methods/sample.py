"""Markov chain Monte Carlo: NUTS, static HMC, and fixed_param."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from stanserve_core.documents import Count, Positive, PositiveCount
from stanserve_core.methods import starts
from stanserve_core.methods.base import Command, Context, Options, Output, Runner, generation_warnings, refuse, reported
from stanserve_core.problems import StanserveError, listed
from stanserve_core.results import convergence
from stanserve_core.results.columns import summarise
from stanserve_core.results.fits import TUNING, Fit
from stanserve_core.results.summary import Summary, Timing
from stanserve_core.stan.models import Model

_SECONDS = re.compile(r" [ A-Za-z:]+\S+ seconds \(\S+\)")
_HAMILTONIAN = ("adapt_delta", "max_treedepth", "metric", "inv_metric", "step_size", "num_steps")


class SampleOptions(Options):
    """For method `sample`. In a job's record, an option that does not apply is null; a request may not set it."""

    method = "sample"

    algorithm: Literal["nuts", "hmc", "fixed_param"] = Field(
        "nuts", description="A program without parameters always gets `fixed_param`."
    )
    chains: PositiveCount = 4
    iter_warmup: Count = 1000
    iter_sampling: PositiveCount = 1000
    thin: PositiveCount = Field(1, description="Keep the first of every so many iterations.")
    save_warmup: bool = False
    inits: starts.Inits = Field(2.0, description=starts.INITS)
    adapt_engaged: bool | None = Field(None, description="By default, true unless there is no warmup.")
    adapt_delta: Annotated[float, Field(gt=0, lt=1)] | None = 0.8
    max_treedepth: Annotated[PositiveCount, Field(le=30)] | None = 10
    metric: Literal["diag_e", "dense_e", "unit_e", "diag", "dense", "unit"] | None = Field(
        None, description="By default `diag_e`, or `dense_e` if `inv_metric` is a matrix."
    )
    inv_metric: list[Any] | dict[str, Any] | None = Field(
        None, description="A vector, a matrix, or one a chain, over the unconstrained parameters."
    )
    step_size: Positive | list[Positive] | None = Field(
        None, description="One, or one a chain; 1 by default. Adaptation only starts from it."
    )
    num_steps: PositiveCount | None = Field(None, description="For `hmc`: leapfrog steps an iteration.")
    warm_start: str | None = Field(
        None, description="A finished job to take inits from and, if it adapted, the metric and step size."
    )

    @classmethod
    def advice(cls, unknown: str) -> str:
        if unknown in ("parallel_chains", "threads_per_chain", "sig_figs", "refresh", "output_dir"):
            return "cmdstanpy has it, but here the service decides. Leave it out."
        return "It belongs beside `options`." if unknown in ("seed", "timeout") else super().advice(unknown)

    def resolve(self, context: Context) -> Self:
        if self.warm_start is not None:
            return self._warmed(context.open_fit(self.warm_start), context.model)._resolved(context)
        return self._resolved(context)

    def _warmed(self, fit: Fit, model: Model) -> Self:
        """The earlier fit's values become explicit options, so that this job does not depend on it."""
        taken: dict[str, Any] = {"warm_start": None, "inits": starts.from_fit(fit, model, self.chains)}
        tuning = [] if self.algorithm == "fixed_param" else fit.tuning()
        if tuning and not {"metric", "inv_metric"} & self.model_fields_set:
            each = [tuning[chain % len(tuning)] for chain in range(self.chains)]
            taken |= {"metric": each[0]["metric_type"], "step_size": [own["stepsize"] for own in each]}
            if taken["metric"] != "unit_e":
                taken["inv_metric"] = [own["inv_metric"] for own in each]
            if not self.adapt_engaged and "adapt_delta" not in self.model_fields_set:
                # Adapting again would throw the metric away. A short warmup lets the chains settle on new data.
                taken |= {"adapt_engaged": False, "iter_warmup": 100}
        elif "inits" in self.model_fields_set:
            raise refuse("options.warm_start could give only inits here, and options.inits replaces them. Drop one.")
        given = self.model_fields_set - {"warm_start"}
        return self.model_copy(update={name: value for name, value in taken.items() if name not in given})

    def _resolved(self, context: Context) -> Self:
        model, settings = context.model, context.settings
        if self.chains > settings.max_chains:
            raise refuse(f"options.chains is {self.chains}, but the limit is {settings.max_chains}.")
        if self.algorithm == "hmc" and (self.step_size is None or self.num_steps is None):
            raise refuse('Algorithm "hmc" needs options.step_size and options.num_steps.')
        if self.algorithm != "hmc" and self.num_steps is not None:
            raise refuse('options.num_steps only applies with "algorithm": "hmc".')
        changes: dict[str, Any] = {"inits": starts.check_inits(self.inits, model, self.chains)}
        if self.algorithm == "fixed_param" or not model.signature.parameters:
            changes |= self._fixed(model)
        else:
            changes |= self._hamiltonian()
        return self.model_copy(update=changes)

    def _refuse_given(self, names: Iterable[str], reason: str) -> None:
        """Refuse the request if it turns on any of these options, which would have no effect."""
        if given := [f"options.{name}" for name in names if name in self.model_fields_set and getattr(self, name)]:
            raise refuse(f"{listed(given)} would have no effect, since {reason}.")

    def _fixed(self, model: Model) -> dict[str, Any]:
        idle = [*_HAMILTONIAN, "adapt_engaged"]
        # Without parameters every iteration is independent, so warmup that is not saved can be skipped unseen.
        if model.signature.parameters or self.save_warmup:
            idle.append("iter_warmup")
        if self.algorithm == "fixed_param":
            self._refuse_given(idle, 'algorithm "fixed_param" neither moves nor warms up')
        else:
            self._refuse_given(["algorithm", *idle], 'a program without parameters runs as "fixed_param"')
        return {"algorithm": "fixed_param", "iter_warmup": 0, "adapt_engaged": False} | dict.fromkeys(_HAMILTONIAN)

    def _hamiltonian(self) -> dict[str, Any]:
        if self.adapt_engaged and self.iter_warmup == 0:
            raise refuse("Adaptation needs warmup. Raise options.iter_warmup, or leave out adapt_engaged.")
        adapting = self.iter_warmup > 0 and self.adapt_engaged is not False
        if not adapting:
            self._refuse_given(["adapt_delta"], "nothing adapts when adapt_engaged is false or iter_warmup is 0")
        if self.algorithm == "hmc":
            self._refuse_given(["max_treedepth"], 'algorithm "hmc" builds no trees')
        metric = self.metric and self.metric.removesuffix("_e") + "_e"
        if self.inv_metric is not None:
            metric, _ = starts.check_metric(self.inv_metric, metric, self.chains)
        if self.step_size is not None:
            starts.for_each_chain(self.step_size, self.chains, "step_size")
        return {
            "adapt_engaged": adapting,
            "adapt_delta": self.adapt_delta if adapting else None,
            "max_treedepth": self.max_treedepth if self.algorithm == "nuts" else None,
            "metric": metric or "diag_e",
            "step_size": 1.0 if self.step_size is None else self.step_size,
        }

    def _saved(self) -> tuple[int, int]:
        """Rows of draws and of warmup in each chain."""
        warmup = self.iter_warmup if self.save_warmup else 0
        return math.ceil(self.iter_sampling / self.thin), math.ceil(warmup / self.thin)

    def least_output(self) -> tuple[int, int, str]:
        statistics = {"nuts": 7, "hmc": 5, "fixed_param": 2}[self.algorithm]
        return self.chains * sum(self._saved()), statistics + 1, "Raise options.thin, or lower iter_sampling or chains."

    def run(self, runner: Runner) -> Summary:
        metrics = self.inv_metric and starts.check_metric(self.inv_metric, self.metric, self.chains)[1]
        commands = [
            self._command(runner.model, chain, metrics[chain] if metrics else None) for chain in range(self.chains)
        ]
        outputs = runner.execute(commands)
        draws = runner.collect(outputs, *self._saved())
        if not any(variable.shape.width for variable in draws.layout.variables if variable.role != "statistic"):
            raise StanserveError("invalid_data", "Every output has size 0, so there is nothing to sample.")
        kept = runner.keep(draws)
        if self.adapt_engaged and self.algorithm == "nuts" and any(v.freedom for v in draws.layout.variables):
            tuned = [(output.folder / "output_metric.json").read_bytes() for output in outputs]
            runner.attach(TUNING, b"[" + b",".join(tuned) + b"]")

        # The verdict covers every parameter, so that choosing `variables` cannot hide a bad fit.
        names = {variable.name for variable in kept}
        judged = [v for v in draws.layout.variables if v.role == "parameter" or v.name in names]
        columns = summarise(draws, reported(judged), runner.cores)
        rejection = next((output.last_rejection for output in outputs if output.last_rejection), None)
        tuning = convergence.Tuning(self.adapt_delta, self.max_treedepth, rejection)
        diagnostics, warnings = convergence.assess(draws, columns, tuning)
        diagnostics.timings = [_timing(output) for output in outputs]
        warnings += generation_warnings(outputs)
        return Summary(variables=columns.rows(kept), diagnostics=diagnostics, warnings=warnings)

    def _command(self, model: Model, chain: int, inv_metric: Any) -> Command:
        init, files = starts.init_argument(self.inits, chain, model)
        arguments = [
            init,
            "method=sample",
            f"num_samples={self.iter_sampling}",
            f"num_warmup={self.iter_warmup}",
            f"save_warmup={self.save_warmup:d}",
            f"thin={self.thin}",
            *(
                ["adapt", f"delta={self.adapt_delta!r}", "save_metric=1"]
                if self.adapt_engaged
                else ["adapt", "engaged=0"]
            ),
        ]
        if self.step_size is None:
            arguments.append("algorithm=fixed_param")
        else:
            step_size = starts.for_each_chain(self.step_size, self.chains, "step_size")[chain]
            if self.num_steps is None:
                engine = ["engine=nuts", f"max_depth={self.max_treedepth}"]
            else:
                engine = ["engine=static", f"int_time={integration_time(step_size, self.num_steps)!r}"]
            arguments += ["algorithm=hmc", *engine, f"metric={self.metric}", f"stepsize={step_size!r}"]
        if inv_metric is not None:
            arguments.append("metric_file=metric.json")
            files["metric.json"] = {"inv_metric": inv_metric}
        return Command(arguments, files, self.iter_warmup + self.iter_sampling, rows=sum(self._saved()))


def integration_time(step_size: float, steps: int) -> float:
    """Stan takes the whole part of time / step size, which for the rounded product can be one too few."""
    time = step_size * steps
    while time / step_size < steps:
        time = math.nextafter(time, math.inf)
    return time


def _timing(output: Output) -> Timing:
    seconds = {line.split()[-1]: float(line.split()[-3]) for line in output.messages if _SECONDS.fullmatch(line)}
    return Timing(warmup=seconds["(Warm-up)"], sampling=seconds["(Sampling)"])

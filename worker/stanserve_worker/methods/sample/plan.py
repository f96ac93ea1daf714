"""Turns a job's options into what the driver is told about each chain."""

import math
from collections.abc import Collection
from pathlib import Path

from cmdstanpy import write_stan_json

from stanserve_core.options import metrics, starts
from stanserve_core.options.sample import SampleOptions
from stanserve_modelling.programs.models import Model
from stanserve_worker.chains.segments import ChainSettings, SamplerSettings, Start
from stanserve_worker.chains.state import Chain
from stanserve_worker.chains.tuples import for_cmdstan
from stanserve_worker.methods.sample import warmup

_RADIUS = 2.0
_LARGE_DATA_BYTES = 2**16


def with_swings_decided(options: SampleOptions, left_out: Collection[str], data_bytes: int) -> SampleOptions:
    """Offer swings where a gradient is likely to be dear. Elsewhere NUTS takes milliseconds, and looks harder."""
    is_offered = "swings" in left_out and data_bytes >= _LARGE_DATA_BYTES
    return options.model_copy(update={"swings": True}) if is_offered else options


def chain_settings(
    options: SampleOptions, seed: int, chain: Chain, iter_warmup: int | None, *, may_lengthen_step: bool = False
) -> ChainSettings:
    step_size = starts.for_each_chain(options.step_size or 1.0, options.chains, "step_size")[chain.number - 1]
    sampler = SamplerSettings(
        algorithm=options.algorithm,
        metric=options.metric or "",
        adapts=bool(options.adapt_engaged),
        adapt_delta=options.adapt_delta or 0,
        step_size=step_size,
        integration_time=integration_time(step_size, options.num_steps or 0),
        max_treedepth=options.max_treedepth or 0,
        warmup=iter_warmup,
        refits=warmup.refits(iter_warmup) if options.has_own_warmup else (),
        windows=options.windows,
        may_lengthen_step=may_lengthen_step,
        may_swing=bool(options.swings),
    )
    return ChainSettings(seed, chain.stream, options.thin, options.save_warmup, sampler)


def integration_time(step_size: float, steps: int) -> float:
    """Return a time that gives so many steps. Stan takes the whole part of time / step size, which can round down."""
    time = step_size * steps
    while time / step_size < steps:
        time = math.nextafter(time, math.inf)
    return time


def chain_start(options: SampleOptions, model: Model, chain: Chain, folder: Path) -> Start:
    """Return where a chain starts, and write its initial values into the folder."""
    index, given = chain.number - 1, options.inv_metric
    metric = {}
    if metrics.is_low_rank(given):
        parts = metrics.check_low_rank(given[index] if isinstance(given, list) else given, 1)[0]
        metric = {name: values.ravel().tolist() for name, values in parts.items()}
    elif given is not None:
        metric = {
            "inv_metric": metrics.check_stans(given, options.metric, options.chains)[1][index].ravel("F").tolist()
        }
    inits = options.inits[index] if isinstance(options.inits, list) else options.inits
    if not isinstance(inits, dict):
        # Independent starts would all fall on one side of a symmetric posterior once in eight times, and hide a mode.
        is_mirrored = options.has_own_warmup and inits > 0 and chain.number % 2 == 0 and not chain.restarts
        return Start(inits, None, chain.stream - 1 if is_mirrored else None, **metric)
    name = f"inits-{chain.number}.json"
    write_stan_json(str(folder / name), for_cmdstan(inits, model.signature.parameters))
    return Start(_RADIUS, name, None, **metric)

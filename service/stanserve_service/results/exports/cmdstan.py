"""A zip of the files that CmdStan would have written: for each chain a CSV, its configuration and its metric."""

import re
import zipfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from stanserve_common.jobs import Job
from stanserve_common.problems import StanserveError
from stanserve_common.summary import Timing
from stanserve_core.options.sample import SampleOptions
from stanserve_core.results.fits import Fit
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats
from stanserve_service.results.exports.sink import Sink
from stanserve_service.results.exports.tables import csv_lines

_DOTTED = str.maketrans({".": ":", "[": ".", ",": ".", "]": None})
_LONGEST_NUMBER = 25


def metrics(fit: Fit) -> list[dict[str, Any]]:
    """Return each chain's metric file. CmdStan has no low-rank metric, so that one is given by its diagonal."""
    found = fit.tuning()
    for tuning in found:
        if tuning["metric_type"] == "low_rank":
            parts = {name: np.array(values) for name, values in tuning["inv_metric"].items()}
            stretching = (parts["stretches"] ** 2 - 1) @ parts["directions"].reshape(-1, len(parts["scales"])) ** 2
            diagonal = parts["scales"] ** 2 * (1 + stretching)
            tuning.update(low_rank=tuning["inv_metric"], metric_type="diag_e", inv_metric=diagonal.tolist())
    return found


def stream(fit: Fit, draws: Draws, scratch: Path) -> Iterator[bytes]:
    job, layout, sink = fit.job, draws.layout, Sink()
    if job.method != "sample":
        raise StanserveError(
            "invalid_request", f"Format cmdstan is for method sample, and job {job.id} used {job.method}."
        )
    if any(not variable.name.isidentifier() for variable in layout.variables):
        raise StanserveError("invalid_request", "Format cmdstan holds whole variables. Name no element or label.")
    stem, tunings = re.sub(r"[^A-Za-z\d_]", "_", job.model or "model"), metrics(fit)
    timings = fit.summary.without_rows().diagnostics.timings or [Timing(warmup=0, sampling=0)] * layout.chains
    header = ",".join(name.translate(_DOTTED) for variable in layout.variables for name in variable.column_names())
    is_huge = _LONGEST_NUMBER * layout.width * (layout.warmup + layout.draws) > zipfile.ZIP64_LIMIT
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for chain, slabs in groupby(draws.slabs(layout.variables, scratch, warmup=True), lambda slab: slab[0]):
            name, tuning = f"{stem}_{chain + 1}", tunings[chain] if tunings else None
            config = _config(job, layout.draws, stem, chain + 1)
            _add_json(archive, f"{name}_config.json", config)
            if tuning:
                usual = {key: value for key, value in tuning.items() if key != "low_rank"}
                _add_json(archive, f"{name}_metric.json", usual)
            with archive.open(f"{name}.csv", "w", force_zip64=is_huge) as file:
                file.write("".join([*(f"# {line}\n" for line in _comments(config)), header, "\n"]).encode())
                for _, first, slab in slabs:
                    end = layout.warmup - first
                    if 0 <= end < len(slab) and job.options["algorithm"] != "fixed_param":
                        file.write(
                            csv_lines(slab[:end]) + _adaptation(tuning, slab[end, draws.spans["stepsize__"].start])
                        )
                        slab = slab[end:]
                    file.write(csv_lines(slab))
                    yield sink.drain()
                file.write(_elapsed(timings[chain]))
    yield sink.drain()


def _add_json(archive: zipfile.ZipFile, name: str, document: object) -> None:
    """Not `writestr`, which stamps the time of day, so that the ranges of two downloads would not fit together."""
    with archive.open(name, "w") as file:
        file.write(orjson.dumps(document, option=orjson.OPT_INDENT_2))


def _config(job: Job, draws: int, stem: str, chain: int) -> dict[str, Any]:
    options = SampleOptions.model_construct(**job.options)
    first, window, last = options.windows
    adapt = {"engaged": bool(options.adapt_engaged), "gamma": 0.05, "delta": options.adapt_delta or 0.8, "kappa": 0.75}
    adapt |= {"t0": 10, "init_buffer": first, "term_buffer": last, "window": window, "save_metric": True}
    algorithm: dict[str, Any] = {"value": "fixed_param"}
    if options.algorithm != "fixed_param":
        step: Any = options.step_size[chain - 1] if isinstance(options.step_size, list) else options.step_size or 1
        engine: dict[str, Any] = {"value": "nuts", "nuts": {"max_depth": options.max_treedepth}}
        if options.algorithm == "hmc":
            engine = {"value": "static", "static": {"int_time": step * (options.num_steps or 1)}}
        metric = {"value": options.metric if options.metric in ("dense_e", "unit_e") else "diag_e"}
        hmc = {"engine": engine, "metric": metric, "metric_file": "", "stepsize": step, "stepsize_jitter": 0}
        algorithm = {"value": "hmc", "hmc": hmc}
    warmup = options.iter_warmup or 0
    if options.save_warmup:
        warmup += -warmup % options.thin  # ArviZ rounds its rows down, and would take the last of them for a draw.
    sample = {
        "num_samples": min(options.iter_sampling, draws * options.thin),
        "num_warmup": warmup,
        "save_warmup": options.save_warmup,
        "thin": options.thin,
        "adapt": adapt,
        "algorithm": algorithm,
        "num_chains": 1,
    }
    output = {"file": f"{stem}_{chain}.csv", "diagnostic_file": "", "refresh": 100, "sig_figs": 17}
    versions = zip(
        ("stan_major_version", "stan_minor_version", "stan_patch_version"), job.stan_version.split("."), strict=True
    )
    return dict(versions) | {
        "model_name": f"{stem}_model",
        "start_datetime": f"{job.started_at:%Y-%m-%d %H:%M:%S} UTC",
        "method": {"value": "sample", "sample": sample},
        "id": chain,
        "data": {"file": ""},
        "init": f"{options.inits:g}"
        if isinstance(options.inits, int | float) and "inits" in job.options
        else "inits.json",
        "random": {"seed": job.seed},
        "output": output | {"profile_file": "profile.csv", "save_cmdstan_config": True},
        "num_threads": options.threads_per_chain,
        "mpi_enabled": False,
        "stanc_version": f"stanc3 v{job.stan_version}",
        "stancflags": "",
    }


def _comments(config: dict[str, Any], indent: str = "") -> Iterator[str]:
    """Yield the configuration as a CSV file's first lines have it. rstan can only read a flag that is 0 or 1."""
    for key, value in config.items():
        name = {"model_name": "model"}.get(key, re.sub(r"^stan_(\w+)_version", r"stan_version_\1", key))
        if isinstance(value, dict):
            yield f"{indent}{name} = {value['value']}" if "value" in value else indent + name
            yield from _comments({inner: each for inner, each in value.items() if inner != "value"}, indent + "  ")
        elif name != "mpi_enabled":
            yield f"{indent}{name} = {int(value) if isinstance(value, bool) else value}"


def _adaptation(tuning: dict[str, Any] | None, step_size: Floats) -> bytes:
    lines = ["Adaptation terminated", f"Step size = {tuning['stepsize'] if tuning else float(step_size)!r}"]
    if tuning is None or tuning["metric_type"] == "unit_e":
        lines.append("No free parameters for unit metric")
    else:
        is_dense = tuning["metric_type"] == "dense_e"
        lines.append(f"{'Elements' if is_dense else 'Diagonal elements'} of inverse mass matrix:")
        lines += [", ".join(map(repr, row)) for row in (tuning["inv_metric"] if is_dense else [tuning["inv_metric"]])]
    return "".join(f"# {line}\n" for line in lines).encode()


def _elapsed(timing: Timing) -> bytes:
    return (
        f"# \n#  Elapsed Time: {timing.warmup:.3f} seconds (Warm-up)\n"
        f"#                {timing.sampling:.3f} seconds (Sampling)\n"
        f"#                {timing.warmup + timing.sampling:.3f} seconds (Total)\n# \n"
    ).encode()

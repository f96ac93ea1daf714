"""Turns the arguments of cmdstanpy's `sample` into the service's options."""

import os
from pathlib import Path
from typing import Any

from stanserve.errors import invalid_request
from stanserve.sources import json_object

# These only steer a local run, and cannot change an answer. Draws always come at full precision.
_LOCAL = ("parallel_chains", "refresh", "show_console", "force_one_process_per_chain", "time_fmt", "sig_figs")
_UNLESS_TRUE = ("save_diagnostics", "save_profile", "save_latent_dynamics", "fixed_param")
_METRICS = ("auto", "low_rank", "diag", "dense", "unit", "diag_e", "dense_e", "unit_e")


def as_options(arguments: dict[str, Any]) -> dict[str, Any]:
    options = {
        name: value
        for name, value in arguments.items()
        if value is not None and name not in _LOCAL and (name not in _UNLESS_TRUE or value)
    }
    if options.pop("fixed_param", False) and options.setdefault("algorithm", "fixed_param") != "fixed_param":
        raise invalid_request("fixed_param=True and `algorithm` contradict each other. Give one.")
    metric = options.get("metric", "auto")
    if not isinstance(metric, str) or (metric not in _METRICS and Path(metric).suffix):
        if "inv_metric" in options:
            raise invalid_request("`metric` holds values, and so does `inv_metric`. Give one.")
        options["inv_metric"] = options.pop("metric")
    return options | {name: _loaded(options[name]) for name in ("inits", "inv_metric") if name in options}


def _loaded(value: Any) -> Any:
    """Return a value with each path in it, alone or in a list, replaced by what that JSON file holds."""
    if isinstance(value, str | os.PathLike):
        return json_object(Path(value).read_bytes(), Path(value))
    return list(map(_loaded, value)) if isinstance(value, list) else value

"""Runs nutpie under its own Python: a request on each line of input, and a reply on each line of output.

nutpie needs a BridgeStan library, whose C++ is not packaged. stanli's has the same interface, under private names.
"""

import functools
import json
import sys

import numpy as np
import nutpie
import stanli
from nutpie.compile_stan import CompiledStanModel

translated = functools.cache(stanli.stan_to_mir)

for line in sys.stdin:
    request = json.loads(line)
    program = {"build_id": stanli.build_id(), "mir": translated(request["program"]), "name": "model"}
    unbound = dict.fromkeys(("_coords", "data", "model", "model_name", "dims"))
    model = CompiledStanModel(
        code=request["program"], library=nutpie._lib.StanLibrary(stanli._runtime_lib_path()), **unbound
    )
    trace = nutpie.sample(
        model.with_data(**request["data"], __stanli=program),
        chains=4,
        cores=request["cores"],
        seed=request["seed"],
        adaptation=request["adaptation"],
        progress_bar=False,
        **request["options"],
    )
    draws = {name: np.asarray(values) for name, values in trace.posterior.data_vars.items()}
    np.savez(request["path"], **draws)
    steps = int(trace.sample_stats.n_steps.sum() + trace.warmup_sample_stats.n_steps.sum())
    print(json.dumps({"gradients": steps, "divergences": int(trace.sample_stats.diverging.sum())}), flush=True)

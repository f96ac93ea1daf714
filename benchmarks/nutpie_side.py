"""nutpie as a side, in a process of its own that stays up. It gives draws, which stanserve's code summarises."""

import json
import math
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from environments import python_with
from sides import CHAINS, Fit, passes
from stanserve_common.shapes import Shape
from stanserve_modelling.diagnostics import statistics
from timing import Estimate

_NAMES = {"iter_sampling": "draws", "adapt_delta": "target_accept"}


@contextmanager
def nutpie(folder, cores):
    """Give a side for each of its two ways to adapt."""
    python = python_with("nutpie", "nutpie==0.16.11", "stanli==0.24.0", "stanio")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, Path(__file__).with_name("nutpie_server.py")], env={}, **pipes) as server:
        yield [_Nutpie(server, folder / "nutpie.npz", cores, adaptation) for adaptation in ("diag", "low_rank")]


class _Nutpie:
    def __init__(self, server, path, cores, adaptation):
        self.name = f"nutpie, {adaptation}"
        self._server = server
        self._common = {"path": str(path), "cores": cores, "adaptation": adaptation}

    def fit(self, work, seed, **options):
        request = self._common | {"program": work.program, "data": work.data, "seed": seed}
        request["options"] = {_NAMES[name]: value for name, value in options.items()}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        counts = json.loads(self._server.stdout.readline())
        names, columns = [], []
        with np.load(self._common["path"]) as saved:
            for name, draws in saved.items():
                names += Shape(sizes=draws.shape[2:]).column_names(name)
                columns.append(draws.T.reshape(math.prod(draws.shape[2:]), draws.shape[1], CHAINS).transpose(0, 2, 1))
        found = statistics.describe(np.ascontiguousarray(np.concatenate(columns), float))
        rows = zip(names, found["mean"], np.nan_to_num(found["mcse_mean"]), found["ess_bulk"], strict=True)
        converged = passes(found["r_hat"], found["ess_bulk"], found["ess_tail"], counts["divergences"])
        return Fit({name: Estimate(*values) for name, *values in rows}.copy, converged=converged, **counts)

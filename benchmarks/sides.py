"""Each way to run a fit, in its best ordinary use: 4 chains, from a program and data to a summary.

A side builds a program when it first meets it. `fit` may use all the cores, and `fit_all` is for a batch.
"""

import functools
import json
import logging
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cmdstanpy
import numpy as np
import stanli
from cmdstanpy.utils.stancsv import parse_header

from stanserve_core.programs.analysis import analyse
from stanserve_modelling.cores import OneCore
from stanserve_modelling.diagnostics import statistics
from stanserve_modelling.programs.models import Source
from stanserve_worker.chains.slabs import SlabFile
from timing import US, Estimate
from workloads import PLAIN_PRIORS

CHAINS = 4
logging.getLogger("cmdstanpy").disabled = True


@dataclass
class Fit:
    """What only the benchmark needs is a function, and is not timed."""

    estimate: Callable
    gradient_seconds: Callable | None = None
    after_sampling: float | None = None
    gradients: int | None = None
    divergences: int | None = None
    converged: bool | None = None

    @functools.cached_property
    def posterior(self):
        return self.estimate()


def summarised(names, draws):
    """For the sides that give only draws, as [column, chain, draw]."""
    found = statistics.describe(np.array(draws))
    rows = zip(names, found["mean"], found["mcse_mean"], found["ess_bulk"], strict=True)
    return {name: Estimate(*values) for name, *values in rows if not name.endswith("__")}


def passes(r_hat, ess_bulk, ess_tail, divergences):
    """stanserve's verdict on a peer's fit, without the check of E-BFMI."""
    return bool(not divergences and np.nanmax(r_hat) < 1.01 and np.nanmin([ess_bulk, ess_tail]) >= 100 * CHAINS)


def _per_gradient(seconds, steps):
    """NUTS takes one gradient for each leapfrog step, and one more for each iteration."""
    return sum(seconds) / (np.sum(steps) + np.size(steps))


class Served:
    def __init__(self, api, *, shipped=False, name=US, **options):
        self.name = name
        self._options = options
        self._api = api
        self._shipped = shipped

    def request(self, work, **options):
        model = {"model": work.shipped} if self._shipped else {"program": work.program}
        priors = PLAIN_PRIORS.get(work.shipped, {}) if self._shipped else {}
        return model | {"data": work.data | priors, "options": self._options | options}

    def fit(self, work, seed, **options):
        request = self.request(work, **options) | {"seed": seed}
        job = self._api.send_json("/v1/jobs", request, Prefer="wait=60").json()
        return self.finished(job if job["status"] == "succeeded" else self._api.wait(job))

    def finished(self, job):
        summary = self._api.summary(job)

        def gradient_seconds():
            steps = self._api.stats(job, variables="lp__")["n_leapfrog__"]
            return _per_gradient([chain["sampling"] for chain in summary["diagnostics"]["timings"]], steps)

        found = {name: summary["diagnostics"][name] for name in ("gradients", "divergences", "converged")}
        return Fit(lambda: self._posterior(summary["variables"]), gradient_seconds, **found)

    def fit_all(self, work, items, seed):
        request = self.request(work) | {"data": {}, "seed": seed, "items": [{"data": data} for data in items]}
        rows = [[] for _ in items]
        for row in self._api.summary(self._api.wait(self._api.create("batches", request)))["rows"]:
            rows[row["item"]].append(row)
        return [Fit(functools.partial(self._posterior, own)) for own in rows]

    @staticmethod
    def _posterior(rows):
        return {row["name"]: Estimate(row["mean"], row["mcse_mean"] or 0, row["ess_bulk"]) for row in rows}


def _in_pool(cores, fit_one, items, seed):
    with ProcessPoolExecutor(cores) as pool:
        found = list(pool.map(fit_one, items, range(seed * len(items), (seed + 1) * len(items)), chunksize=10))
    return [Fit(posterior.copy) for posterior in found]


def use_stock_cmdstan(prefix):
    """Sets this process up as `conda activate` would for conda-forge's CmdStan and its gcc."""
    script = 'for each in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$each" >&2; done; env -0'
    base = os.environ | {"CONDA_PREFIX": str(prefix), "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    listed = subprocess.run(["bash", "-c", script], env=base, capture_output=True, text=True, check=True).stdout
    os.environ.update(entry.split("=", 1) for entry in listed.split("\0") if entry)
    cmdstanpy.set_cmdstan_path(str(prefix / "bin/cmdstan"))


class Cmdstanpy:
    name = "cmdstanpy"

    def __init__(self, folder, cores):
        self._folder = folder
        self._cores = cores
        self._models = {}

    def model(self, work):
        if work.program not in self._models:
            path = Path(tempfile.mkdtemp(dir=self._folder), "model.stan")
            path.write_text(work.program)
            self._models[work.program] = cmdstanpy.CmdStanModel(stan_file=path)
        return self._models[work.program]

    def fit(self, work, seed, **options):
        return self._run(self.model(work), work.data, seed, self._cores, **options)

    def fit_all(self, work, items, seed):
        return _in_pool(self._cores, functools.partial(self._alone, self.model(work)), items, seed)

    @classmethod
    def _alone(cls, model, data, seed):
        return cls._run(model, data, seed, 1).posterior

    @staticmethod
    def _run(model, data, seed, cores, **options):
        fit = model.sample(data, chains=CHAINS, parallel_chains=cores, seed=seed, show_progress=False, **options)
        sampled = time.perf_counter()
        fit.draws()
        whole = fit.summary()
        table, divergences = whole[["Mean", "MCSE", "ESS_bulk"]], int(fit.divergences.sum())
        converged = passes(whole["R_hat"], whole["ESS_bulk"], whole["ESS_tail"], divergences)
        after = time.perf_counter() - sampled

        def gradient_seconds():
            texts = (Path(path).read_text() for path in fit.csv_files)
            seconds = [float(re.search(r" (\S+) seconds \(Sampling", text)[1]) for text in texts]
            return _per_gradient(seconds, fit.method_variables()["n_leapfrog__"])

        def posterior():
            return {name: Estimate(*row) for name, *row in table.fillna(0).itertuples()}

        return Fit(posterior, gradient_seconds, after, divergences=divergences, converged=converged)


class Stanli:
    name = "stanli"

    def __init__(self, cores):
        self._cores = cores
        self._translated = functools.cache(stanli.stan_to_mir)

    def fit(self, work, seed):
        return self._run(self._translated(work.program), work.data, seed, self._cores)

    def fit_all(self, work, items, seed):
        return _in_pool(self._cores, functools.partial(self._alone, self._translated(work.program)), items, seed)

    @classmethod
    def _alone(cls, mir, data, seed):
        return cls._run(mir, data, seed, 1).posterior

    @staticmethod
    def _run(mir, data, seed, cores):
        model = stanli.Model(mir=mir, data=data, seed=seed)
        fit = model.sample(chains=CHAINS, parallel_chains=cores, seed=seed, refresh=0)
        after, found = time.perf_counter(), fit.summary()
        after = time.perf_counter() - after
        rows = zip(found.names, found.mean, np.nan_to_num(found.mcse_mean), found.ess_bulk, strict=True)
        return Fit(lambda: {name: Estimate(*values) for name, *values in rows}, after_sampling=after)


class _Bare:
    """A process for each chain, and nothing else: no confinement, no reading of draws, no summary, no flush."""

    def __init__(self, folder, cores):
        self._folder = folder
        self._cores = cores

    def fit(self, work, seed):
        return self.fit_all(work, [work.data], seed)[0]

    def fit_all(self, work, items, seed):
        executable, root = self._executable(work), Path(tempfile.mkdtemp(dir=self._folder))

        def run(number):
            item, chain = divmod(number, CHAINS)
            (root / str(number)).mkdir()
            arguments = f"id={chain + 1} random seed={seed * len(items) + item} data file=../{item}.json sample"
            quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            subprocess.run([executable, *arguments.split()], cwd=root / str(number), check=True, **quiet)

        def posterior(item):
            names, chains = zip(
                *(self._read(root / str(item * CHAINS + chain)) for chain in range(CHAINS)), strict=True
            )
            return summarised(parse_header(names[0]), np.stack(chains, axis=1))

        for item, data in enumerate(items):
            (root / f"{item}.json").write_text(json.dumps(data))
        with ThreadPoolExecutor(self._cores) as starters:
            list(starters.map(run, range(len(items) * CHAINS)))
        return [Fit(functools.partial(posterior, item)) for item in range(len(items))]


class BareStock(_Bare):
    name = "bare, stock"

    def __init__(self, folder, cores, stock):
        super().__init__(folder, cores)
        self._executable = lambda work: stock.model(work).exe_file

    def _read(self, folder):
        header, *rows = (row for row in (folder / "output.csv").read_text().splitlines() if not row.startswith("#"))
        return header, np.loadtxt(rows, delimiter=",").T


class BareOwn(_Bare):
    name = "bare, ours"

    def __init__(self, folder, cores, confinement, executables):
        super().__init__(folder, cores)
        self._confinement = confinement
        self._executables = executables
        self._built = functools.cache(self._build)

    def _build(self, program):
        model = analyse(self._confinement, Source(program=program))
        with self._executables.use(model, OneCore()) as built:
            return built.path

    def _executable(self, work):
        return self._built(work.program)

    def _read(self, folder):
        header = (folder / "output.csv").read_text().rstrip()
        return header, np.hstack(list(SlabFile(folder / "output.bin", header.count(",") + 1, 1000).slabs()))

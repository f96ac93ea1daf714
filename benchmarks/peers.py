"""The two sides of each comparison, and how they are timed."""

import logging
import os
import shutil
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import cmdstanpy

PROGRAMS = Path(__file__).parent / "programs"
logging.getLogger("cmdstanpy").disabled = True


def use_stock_cmdstan(prefix):
    """Sets this process up as `conda activate` would for conda-forge's CmdStan and its gcc."""
    script = 'for each in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$each" >&2; done; env -0'
    base = os.environ | {"CONDA_PREFIX": str(prefix), "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    listed = subprocess.run(["bash", "-c", script], env=base, capture_output=True, text=True, check=True).stdout
    os.environ.update(entry.split("=", 1) for entry in listed.split("\0") if entry)
    cmdstanpy.set_cmdstan_path(str(prefix / "bin/cmdstan"))


def stock_build(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return cmdstanpy.CmdStanModel(stan_file=shutil.copy(PROGRAMS / f"{name}.stan", folder))


def stock_fit(model, data, seed, **options):
    fit = model.sample(data=data, seed=seed, chains=4, show_progress=False, **options)
    fit.draws()
    return {name: (row["Mean"], row["MCSE"]) for name, row in fit.summary().iterrows()}


def served_fit(api, **request):
    job = api.send_json("/v1/jobs", request, Prefer="wait=60").json()
    assert job["status"] == "succeeded", job
    return {name: (row["mean"], row["mcse_mean"]) for name, row in api.rows(job).items()}


def assert_agree(ours, theirs):
    """Times are only worth comparing for the same posterior. lp__ may differ by a constant."""
    names = ours.keys() & theirs.keys() - {"lp__"}
    assert names
    for name in names:
        (mean, error), (other, other_error) = ours[name], theirs[name]
        assert abs(mean - other) < 6 * (error**2 + other_error**2) ** 0.5, name


def timed(action, *arguments, **options):
    started = time.perf_counter()
    result = action(*arguments, **options)
    return time.perf_counter() - started, result


@dataclass
class Row:
    work: str
    ours: list
    theirs: list | None = None

    def __str__(self):
        def shown(seconds):
            spread = f" ({min(seconds):.3g} to {max(seconds):.3g})" if len(seconds) > 1 else ""
            return f"{statistics.median(seconds):.3g} s{spread}"

        if self.theirs is None:
            return f"| {self.work} | {shown(self.ours)} | | |"
        ratio = statistics.median(self.ours) / statistics.median(self.theirs)
        return f"| {self.work} | {shown(self.ours)} | {shown(self.theirs)} | {ratio:.2f} |"

"""R and other Pythons from conda-forge, for the tests and benchmarks that need a peer.

Run by itself, it installs what `make test-r` needs.
"""

import asyncio
import os
import subprocess

import rattler

from stanserve_core.settings import Settings
from stanserve_core.toolchain.install import fill_once

R_PACKAGES = ("r-base 4.5.*", "r-brms", "r-httr2", "r-jsonlite", "r-lme4", "r-posterior", "r-testthat")


def _install(prefix, packages):
    async def install():
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve([Settings().conda_channel], packages, virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(install())


def python_with(name, *requirements):
    """Return a Python 3.12 in a folder of the cache, with these packages installed."""
    prefix = Settings().cache_dir / name

    def fill():
        _install(prefix, ["python 3.12.*", "pip"])
        subprocess.run([prefix / "bin/python", "-m", "pip", "install", "--quiet", *requirements], check=True)

    fill_once(prefix, fill, lambda: None)
    return prefix / "bin/python"


def arviz_1():
    return python_with("arviz-1", "arviz>=1,<2", "h5netcdf", "h5py", "matplotlib")


def r_environment(name="r", *more_packages):
    """Return the environment variables under which `R` and `Rscript` are those of a folder of the cache."""
    prefix = Settings().cache_dir / name
    fill_once(prefix, lambda: _install(prefix, [*R_PACKAGES, *more_packages]), lambda: None)
    return os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "LC_ALL": "C.UTF-8", "TZ": "UTC"}


def r_with_effects():
    """With all that the R package suggests. marginaleffects needs collapse for a model that has draws."""
    return r_environment("r-suggested", "r-collapse", "r-emmeans", "r-marginaleffects", "r-nanoparquet")


def r_models():
    """The same, with the packages whose fits are the families' oracles."""
    return r_environment("r-models", "r-glmmtmb", "r-ordinal", "r-survival", "r-nnet")


if __name__ == "__main__":
    r_with_effects()
    r_models()
    arviz_1()

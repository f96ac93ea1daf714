"""Times stanserve over HTTP beside its peers, and prints the tables of docs/performance.md."""

import argparse
import functools
import platform
import re
import sys
import tempfile
import traceback
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import afterwards
import alone
import comparisons
import formulas
import hosts
import large_tables
import outcome_kinds
import sampler
import scale
import sides
from harness import Service
from httpstan_side import httpstan
from nutpie_side import nutpie
from stanserve_core import host
from stanserve_core.programs.setup import set_up
from stanserve_core.settings import GIB, Settings
from stanserve_worker.building.setup import build_named_models

PARTS = {
    part.__name__: part
    for part in (
        *(sampler.trustworthy, sampler.efficiency, sampler.rewriting, sampler.thousands, sampler.large),
        *(sampler.threads, sampler.verdicts),
        *(formulas.rstanarm, outcome_kinds.brms, large_tables.point_estimates, afterwards.afterwards),
        *(comparisons.small_fits, comparisons.batches, comparisons.new_programs, comparisons.gradients),
        *(comparisons.shipped_models, comparisons.wide, scale.sizes, scale.reads),
        *(alone.control, alone.prediction, alone.footprint, hosts.hosts),
    )
}


class Bench:
    """The sides, which all get the same cores."""

    def __init__(self, stack, quick):
        self._stack = stack
        self._quick = quick
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._settings = Settings(data_dir=self.folder / "setup")
        self.cores = self._settings.slots
        say = functools.partial(print, file=sys.stderr)
        stan = set_up(self._settings, say)
        confinement, executables = stan.confinement, build_named_models(stan, say)
        sides.use_stock_cmdstan(confinement.toolchain.prefix)
        self.service = stack.enter_context(Service(self.folder, slots=self.cores))
        self.served = sides.Served(self.service.api)
        self.stock = sides.Cmdstanpy(self.folder, self.cores)
        self.stanli = sides.Stanli(self.cores)
        self.bare_stock = sides.BareStock(self.folder, self.cores, self.stock)
        self.bare_own = sides.BareOwn(self.folder, self.cores, confinement, executables)

    @functools.cached_property
    def httpstan(self):
        return self._stack.enter_context(httpstan(self.folder))

    @functools.cached_property
    def nutpie(self):
        return self._stack.enter_context(nutpie(self.folder, self.cores))

    def rounds(self, full):
        return max(1, full // 4) if self._quick else full

    def size(self, full, quick=None):
        return (quick or full // 10) if self._quick else full


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="fewer rounds and smaller sizes, for a rough look")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {', '.join(unknown)}")
    with ExitStack() as stack:
        bench = Bench(stack, arguments.quick)
        processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1] or platform.machine()
        memory = host.usable_memory() / GIB
        print(f"{bench.cores} cores of {processor}, {memory:.0f} GiB, Python {platform.python_version()}")
        failed = []
        for name in arguments.parts or PARTS:
            try:
                PARTS[name](bench)
            except Exception:  # The other parts take too long to lose.
                traceback.print_exc()
                failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

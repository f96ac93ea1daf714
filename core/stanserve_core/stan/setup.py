"""Makes a host ready to serve: the toolchain, and an executable for each named model."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from stanserve_core.cores import OneCore
from stanserve_core.settings import Settings
from stanserve_core.stan.catalog import load_catalog
from stanserve_core.stan.confinement import Confinement
from stanserve_core.stan.executables import Executables
from stanserve_core.stan.install import Report, install
from stanserve_core.stan.models import Model
from stanserve_core.stan.toolchain import Toolchain


@dataclass(frozen=True)
class Stan:
    confinement: Confinement
    catalog: dict[str, Model]


def set_up(settings: Settings, report: Report) -> Stan:
    """Does only what is not done yet, which on a ready host takes a fraction of a second."""
    toolchain = Toolchain.locate(settings)
    install(toolchain, report)
    confinement = Confinement(settings, toolchain)
    catalog = load_catalog(confinement)
    executables = Executables(confinement)

    def build(model: Model) -> None:
        report(f"Building {model.name}")
        with executables.use(model, OneCore()):
            pass

    with ThreadPoolExecutor(settings.slots) as builders:
        list(builders.map(build, [model for model in catalog.values() if not executables.has(model)]))
    return Stan(confinement, catalog)

"""Makes a host ready to read Stan programs, which is all that an API needs."""

from dataclasses import dataclass

from stanserve_core.programs.catalog import load_catalog
from stanserve_core.settings import Settings
from stanserve_core.toolchain.confinement import Confinement
from stanserve_core.toolchain.install import Report, install
from stanserve_core.toolchain.paths import Toolchain
from stanserve_modelling.programs.models import Model


@dataclass(frozen=True)
class Stan:
    settings: Settings
    confinement: Confinement
    catalog: dict[str, Model]


def set_up(settings: Settings, report: Report) -> Stan:
    """Do what is not done yet, which on a ready host takes a fraction of a second."""
    toolchain = Toolchain.locate(settings)
    install(toolchain, settings.conda_channel, report)
    confinement = Confinement(settings, toolchain)
    return Stan(settings, confinement, load_catalog(confinement, settings.models_dir))

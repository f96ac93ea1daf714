"""What a job can do. Each method is one module, which holds its options and how it runs."""

from stanserve_core.methods.base import Options
from stanserve_core.methods.evaluate import EvaluateOptions
from stanserve_core.methods.generate import GenerateOptions
from stanserve_core.methods.laplace import LaplaceOptions
from stanserve_core.methods.log_prob import LogProbOptions
from stanserve_core.methods.optimize import OptimizeOptions
from stanserve_core.methods.pathfinder import PathfinderOptions
from stanserve_core.methods.sample import SampleOptions
from stanserve_core.methods.variational import VariationalOptions

_ALL: tuple[type[Options], ...] = (
    SampleOptions,
    GenerateOptions,
    EvaluateOptions,
    OptimizeOptions,
    LaplaceOptions,
    PathfinderOptions,
    VariationalOptions,
    LogProbOptions,
)
METHODS = {options.method: options for options in _ALL}

"""The options of each method: what a request may say, and what is filled in for it."""

from stanserve_core.options.base import Options
from stanserve_core.options.effects import EffectsOptions
from stanserve_core.options.log_prob import LogProbOptions
from stanserve_core.options.prediction import EvaluateOptions, GenerateOptions
from stanserve_core.options.sample import SampleOptions
from stanserve_core.options.searches import LaplaceOptions, OptimizeOptions, PathfinderOptions, VariationalOptions

_ALL: tuple[type[Options], ...] = (
    SampleOptions,
    GenerateOptions,
    EvaluateOptions,
    EffectsOptions,
    OptimizeOptions,
    LaplaceOptions,
    PathfinderOptions,
    VariationalOptions,
    LogProbOptions,
)
METHODS = {options.method: options for options in _ALL}

"""What a job can do. Each method is one module, which holds its options and how it runs."""

from stanserve_core.methods.base import Options
from stanserve_core.methods.sample import SampleOptions

METHODS: dict[str, type[Options]] = {options.method: options for options in (SampleOptions,)}

"""What the driver is asked to do. sampler/commands/segments.hpp reads these as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class SamplerSettings:
    algorithm: str
    metric: str
    adapts: bool
    adapt_delta: float
    step_size: float
    integration_time: float  # For static HMC.
    max_treedepth: int
    warmup: int | None  # None until warmup has been seen to settle.
    refits: Sequence[int]  # For our own metrics: the iterations after which the metric is fitted again.
    windows: Sequence[int]  # For Stan's: the lengths of its first phase, its first metric window and its last phase.
    may_lengthen_step: bool  # Whether a wide model may take a longer step than `adapt_delta` gives.
    may_swing: bool  # Whether swings may take the place of most NUTS transitions, if warmup shows that they suit.


@dataclass(frozen=True)
class ChainSettings:
    seed: int
    stream: int
    thin: int
    saves_warmup: bool
    sampler: SamplerSettings


@dataclass(frozen=True)
class Start:
    """Where a chain starts. A matrix is given column by column, and a metric that is not given is empty."""

    radius: float
    inits_file: str | None
    opposite: int | None = None  # The stream of a chain whose random start this one mirrors, where the model allows.
    inv_metric: Sequence[float] = ()
    scales: Sequence[float] = ()
    directions: Sequence[float] = ()
    stretches: Sequence[float] = ()
    hierarchy: Sequence[float] = ()  # The change of variables that a low-rank metric is for.


@dataclass(frozen=True)
class Segment:
    """Advance a chain from its start or its checkpoint, adding its draws to a file, and save a new checkpoint."""

    chain: ChainSettings
    start: Start | None
    load: str
    save: str
    draws: str
    # It ends after the iteration that reaches any of these three.
    until: int
    most_gradients: int
    seconds: float
    threads: int = 1
    describes: bool = False  # Whether it first writes the header and the variables' sizes.

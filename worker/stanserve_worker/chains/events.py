"""What the driver reports. A submitted program may have written it, so all of it is checked and bounded."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

LONGEST_EVENT = 2**15
_Count = Annotated[int, Field(ge=0, le=2**62)]
_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class _Report(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Window(_Report):
    """What the draws showed that our own sampler last fitted its metric to."""

    log_density: float  # The mean over the later half.
    rise: float  # How far that is above the mean over the earlier half.
    spread: float  # The standard deviation of the log density over the later half.
    log_volume: float  # Of the metric: the log of the product of its scales.
    gain: float  # How many times better the new metric fits than the one before.
    ess: float  # Roughly, for the slowest parameter.
    draws: _Count  # How many iterations it covers.
    rank: _Count  # How many directions the metric stretches.


class Described(_Report):
    """The header and the variables' sizes have been written."""

    event: Literal["described"]


class Advanced(_Report):
    """A segment has ended. The counts are the chain's so far, and all but `gradients` leave out warmup."""

    event: Literal["advanced"]
    iteration: _Count
    gradients: _Count
    divergences: _Count
    rough: _Count  # Transitions in which the integrator could barely follow the density.
    irreversible_steps: _Count = 0  # A stored report may lack it.
    swings: _Count = 0
    wild_swings: _Count = 0
    treedepth_hits: _Count
    failed_draws: _Count
    ebfmi: float
    step_size: float
    warmup_seconds: _Seconds
    sampling_seconds: _Seconds
    # What the model said in this segment, if anything.
    last_rejection: str
    first_failure: str
    window: Window | None = None
    # What warmup learned: a parameter, one that it follows, and 1 if that is its scale. Each goes by its place among
    # the parameters that have any degrees of freedom.
    links: tuple[tuple[_Count, _Count, _Count], ...] = ()


class Failed(_Report):
    event: Literal["failed"]
    cause: Literal["initialization", "metric", "hierarchy", "improper", "step_size"]
    message: str


Event = Described | Advanced | Failed
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])


def read_event(line: bytes) -> Event:
    """Return the event on a line, or raise ValueError."""
    return _EVENT.validate_json(line.decode(errors="replace"))

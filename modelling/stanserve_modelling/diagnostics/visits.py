"""Remembers where a try's chains were, and finds the places of real mass that a later try's draws stay away from.

A try that failed its verdict says little about shares, but it does show that a place exists and how dense it is there.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from stanserve_common.summary import Place
from stanserve_modelling.cores import Cores
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats, Variable

# A chain is remembered as so many stretches, so that a stay counts even if the chain later left, and the climb that
# follows a short warmup is judged apart from the rest.
_STRETCHES, _FEWEST_DRAWS = 10, 10
# The fence lies this many times as far beyond the 99% quantile as that is beyond the 90% one. That is 5 standard
# deviations for a normal, and further for a heavier tail, so a slow chain in a posterior of one piece stays within it.
_FENCE = 2.5
# A stretch has no mass to speak of if it is below the later draws by this much (a thousandth, as a log), and by so
# many of the log density's standard deviations, which is how far a slow chain's may wander.
_NEGLIGIBLE, _WANDER = 7, 2
_SIGNS: dict[Literal["below", "above"], int] = {"below": -1, "above": 1}


class Visits(BaseModel):
    """Where one try's chains were, for each stretch of each chain."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    centres: bytes  # The medians of the watched columns, as doubles: [column, stretch].
    log_volumes: bytes  # The sums of the logs of the parameters' interquartile ranges.

    @classmethod
    def of(cls, draws: Draws, cores: Cores) -> "Visits":
        centres = draws.by_block(lambda block: _quantiles(block, 0.5), watched(draws), cores)
        return cls(centres=np.concatenate(list(centres)).tobytes(), log_volumes=_log_volumes(draws, cores).tobytes())


def unreached(earlier: Sequence[Visits], draws: Draws, cores: Cores) -> list[Place]:
    """Return a place for each stretch that had real mass, and lay where these draws do not go."""
    if not earlier:
        return []
    volumes = [np.frombuffer(visits.log_volumes) for visits in earlier]
    centres = np.hstack(
        [np.frombuffer(each.centres).reshape(-1, len(own)) for each, own in zip(earlier, volumes, strict=True)]
    )
    centres = centres[:, _has_mass(centres[-1], np.concatenate(volumes), draws, cores)]
    variables = watched(draws)
    outlines = np.concatenate(list(draws.by_block(_outline, variables, cores)))
    excess = np.stack([_excess(sign * centres, outlines[:, side]) for side, sign in enumerate(_SIGNS.values())])
    excess[0, -1] = 0  # A lower density is no place of its own.
    # Name lp__, or what only serves the sampler, only if nothing else tells the place.
    is_telling = np.repeat(
        [not v.is_hidden and v.role != "statistic" for v in variables], [v.shape.width for v in variables]
    )
    names, labels = _names(variables), [label for variable in variables for label in variable.column_labels()]
    places = []
    for stretch in np.flatnonzero(excess.any(axis=(0, 1))):
        own = excess[:, :, stretch]
        side, column = np.unravel_index((own * is_telling if own[:, is_telling].any() else own).argmax(), own.shape)
        value = centres[column, stretch]
        places.append(Place(name=names[column], label=labels[column], side=list(_SIGNS)[side], value=value))
    return places


def is_unreached(place: Place, draws: Draws) -> bool:
    sign, outline = _SIGNS[place.side], _outline(values_at(place, draws)[None])
    return bool(_excess(np.array([[sign * place.value]]), outline[:, int(sign > 0)]).any())


def values_at(place: Place, draws: Draws) -> Floats:
    """Return the draws of a place's column, as [chain, draw]."""
    variables = watched(draws)
    columns = [column for variable in variables for column in draws.spans[variable.name]]
    column = columns[_names(variables).index(place.name)]
    return np.asarray(draws.gather([range(column, column + 1)])[0])


def watched(draws: Draws) -> list[Variable]:
    """Return the parameters, what a formula's stand for, and last the log density."""
    variables = draws.layout.variables
    own = [variable for variable in variables if variable.role == "parameter" or variable.has_plain_labels]
    return own + [variable for variable in variables if variable.name == "lp__"]


def _names(variables: Sequence[Variable]) -> list[str]:
    return [name for variable in variables for name in variable.column_names()]


def _stretches(block: Floats) -> Iterator[Floats]:
    yield from np.array_split(block, max(1, min(_STRETCHES, block.shape[2] // _FEWEST_DRAWS)), axis=2)


def _quantiles(block: Floats, share: float) -> Floats:
    """As [column, stretch]."""
    return np.hstack([np.quantile(stretch, share, axis=2, method="nearest") for stretch in _stretches(block)])


def _log_volumes(draws: Draws, cores: Cores) -> Floats:
    def log_volume(block: Floats) -> Floats:
        with np.errstate(all="ignore"):
            logs = np.log(_quantiles(block, 0.75) - _quantiles(block, 0.25))
        # A cell that cannot move, such as a Cholesky factor's zero, has no part in the volume.
        is_free = np.ptp(block, axis=(1, 2)) > 1e-14 * np.abs(block).max(axis=(1, 2))
        return np.asarray(logs[is_free].sum(axis=0))

    parameters = [variable for variable in draws.layout.variables if variable.role == "parameter"]
    empty = np.zeros(_quantiles(draws.column("lp__")[None], 0.5).size)
    return sum(draws.by_block(log_volume, parameters, cores), empty)


def _has_mass(log_densities: Floats, log_volumes: Floats, draws: Draws, cores: Cores) -> np.typing.NDArray[np.bool_]:
    """A low, wide mode may hold as much as a tall, narrow one, so density times volume must be far below too."""
    lp = draws.column("lp__")
    with np.errstate(invalid="ignore"):
        gaps = np.median(lp) - log_densities
        mass_gaps = gaps + np.median(_log_volumes(draws, cores)) - log_volumes
        # The spread within a chain, since chains that disagree would excuse nothing.
        return np.asarray(np.fmin(gaps, mass_gaps) <= _NEGLIGIBLE + _WANDER * np.median(lp.std(axis=1)))


def _outline(block: Floats) -> Floats:
    """Return the 90% and 99% quantiles, and the most that over half the chains reach, as [column, side, 3].

    The lower side is given as the upper one of the negated draws.
    """

    def upper(values: Floats) -> Floats:
        tails = np.quantile(values, (0.9, 0.99), axis=(1, 2), method="nearest")
        return np.column_stack([*tails, np.quantile(values.max(axis=2), 0.5, axis=1, method="lower")])

    return np.stack([upper(sign * block) for sign in _SIGNS.values()], axis=1)


def _excess(centres: Floats, outline: Floats) -> Floats:
    """Return how far each centre is above the draws, in widths of their tail, or 0 if they can be said to reach it."""
    near, far, reached = outline.T[:, :, None]
    with np.errstate(all="ignore"):
        widths = (centres - far) / (far - near)
        # A scale that has collapsed is close to the draws as a difference, and far from them as a ratio.
        widths = np.where(centres < 0, np.log(centres / far) / np.log(far / near), widths)
    # A column that is constant but for rounding has a tail of no width.
    is_apart = centres - reached > 1e-12 * np.abs(centres)
    return np.where((widths > _FENCE) & is_apart, np.minimum(widths, 1e300), 0)

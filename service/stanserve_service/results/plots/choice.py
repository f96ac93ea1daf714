"""Which columns a plot shows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stanserve_common.plot_kinds import Kind
from stanserve_common.problems import StanserveError
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.outputs.selection import pick

# How many columns each kind shows by default, and at most.
_ROOM: dict[Kind, tuple[int, int]] = {
    "trace": (6, 24),
    "density": (9, 24),
    "rank": (9, 24),
    "pairs": (4, 7),
    "forest": (30, 150),
}


@dataclass(frozen=True)
class Chosen:
    columns: dict[str, Floats]  # Each as [chain, draw], saved warmup first, with NaN for what is not finite.
    warmup: int
    divergent: np.typing.NDArray[np.bool_]  # As [chain, draw], after warmup.
    candidates: int
    omitted: dict[str, int]  # For each column that has some, how many of the draws shown are infinite or NaN.


def choose(draws: Draws, kind: Kind, asked: Sequence[str], usual: Sequence[int] = ()) -> Chosen:
    """`usual` has the columns to show if none is asked for, in place of the parameters."""
    layout = draws.layout
    names = [name for variable in layout.variables for name in variable.column_labels()]
    wanted = pick(draws, asked)
    if wanted:
        places = list(dict.fromkeys(place for each in wanted for place in each.columns))
    elif usual:
        places = list(usual)
    else:
        # Small parameters first: those are a model's scales and means, and the large ones its local effects.
        own = [v for v in layout.variables if v.role == "parameter" and v.shape.width and not v.is_hidden]
        own = sorted(own, key=lambda v: v.shape.width) or [v for v in layout.variables if v.role == "derived"]
        places = [place for variable in own for place in draws.spans[variable.name]]
    if not places:
        raise StanserveError("invalid_request", "The job kept no variables to plot.")

    shown = places[: _ROOM[kind][bool(wanted)]]
    read = {place: draws.read(range(place, place + 1)).reshape(layout.chains, -1) for place in sorted(shown)}
    repeated = {label for label, count in Counter(names[place] for place in shown).items() if count > 1}
    if repeated:  # Columns that share a label are told apart by their names.
        own_names = (name for variable in layout.variables for name in variable.column_names())
        pairs = zip(names, own_names, strict=True)
        names = [f"{label} ({name})" if label in repeated and label != name else label for label, name in pairs]
    columns = {names[place]: np.where(np.isfinite(read[place]), read[place], np.nan) for place in shown}
    first = 0 if kind == "trace" else layout.warmup
    omitted = {name: count for name, values in columns.items() if (count := int(np.isnan(values[:, first:]).sum()))}
    none = np.zeros((layout.chains, layout.draws))
    divergent = draws.column("divergent__") if "divergent__" in draws.spans else none
    return Chosen(columns, layout.warmup, divergent > 0, len(places), omitted)

"""A formula's outputs for each row: y_mean, y_rep and log_lik. They are worked out whenever they are read."""

import functools
import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import orjson

from stanserve_common.shapes import Shape
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Axis, Floats, Layout, Variable
from stanserve_modelling.programs.data import Data
from stanserve_modelling.regression import kept_tables
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.posterior.linear import Posterior, needed_outputs
from stanserve_modelling.regression.posterior.outcomes import Outcomes
from stanserve_modelling.regression.stored import Stored

BY_ROW = ("y_mean", "y_rep", "log_lik")
_MOST_BYTES_IN_MEMORY = 2**28


def posterior_of(draws: Draws, scratch: Path, *, warmup: bool = False) -> Posterior:
    """An output that is too large for memory, as the effects of very many groups are, goes to a file."""
    layout = draws.layout

    def read(name: str) -> Floats:
        size = len(draws.spans[name]), layout.rows if warmup else layout.chains * layout.draws
        if 8 * size[0] * size[1] <= _MOST_BYTES_IN_MEMORY:
            values = np.empty(size)
        else:
            with TemporaryFile(dir=scratch) as file:
                values = np.memmap(file, float, "w+", shape=size)
        done = 0
        for tile in draws.tiles([each for each in layout.variables if each.name == name], warmup=warmup):
            values[done : (done := done + len(tile))] = tile.reshape(len(tile), -1)
        return values

    return Posterior(read)


def joined_seed(seed: int, stored: Stored, posterior: Posterior) -> list[int]:
    """Jobs are often all given one seed. Their noise is still independent, since their data and draws join it."""
    first = [posterior.read(name)[:, 0].tobytes() for name in needed_outputs(stored.shape)[:2]]
    table = orjson.dumps([kept_tables.fingerprint(stored.table), stored.held_out], option=orjson.OPT_SORT_KEYS)
    return [seed, int.from_bytes(hashlib.sha256(b"".join([table, *first])).digest()[:16])]


@dataclass(frozen=True)
class ByRow:
    stored: Data
    seed: int

    def outcomes(self, draws: Draws, scratch: Path, *, needs_outcome: bool, warmup: bool = False) -> Outcomes:
        stored, posterior = Stored.of(self.stored), posterior_of(draws, scratch, warmup=warmup)
        return Outcomes(
            posterior, stored, stored.code(needs_outcome=needs_outcome), joined_seed(self.seed, stored, posterior)
        )

    def __call__(self, draws: Draws, names: Collection[str], scratch: Path, *, warmup: bool) -> Draws:
        outcomes = self.outcomes(draws, scratch, needs_outcome="log_lik" in names, warmup=warmup)
        return _laid_out(outcomes, draws.layout.model_copy(update={"warmup": draws.layout.warmup * warmup}), names)


def _laid_out(outcomes: Outcomes, layout: Layout, names: Collection[str]) -> Draws:
    """A prediction keeps a place for each dropped row. A likelihood has a term for each other one, labelled by row."""
    stored = outcomes.stored
    count, levels = len(outcomes.coded.frame), outcomes.coded.outcome.levels
    places = np.insert(np.arange(count), np.array(stored.dropped, dtype=int) - np.arange(len(stored.dropped)), -1)
    axes = (
        [Axis(name="row"), Axis(name="category", values=list(levels))]
        if outcomes.coded.shape.family.domain.categories
        else []
    )
    labelled = (
        [Axis(name="row", values=list(stored.row_labels()))] if stored.dropped and stored.held_out is None else []
    )
    judged = np.arange(count) if stored.held_out is None else np.array(stored.held_out)
    every = {
        "y_mean": _Output(outcomes, outcomes.expected, places, axes),
        "y_rep": _Output(outcomes, outcomes.simulated, places, []),
        "log_lik": _Output(outcomes, outcomes.log_likelihood, judged, labelled),
    }
    return Draws.joined(
        [
            Draws(layout.model_copy(update={"variables": [each.variable(name)], "empty_parameters": []}), each.read)
            for name, each in every.items()
            if name in names
        ]
    )


class _Output:
    def __init__(self, outcomes: Outcomes, work: Callable[[slice], Floats], rows: Integers, axes: list[Axis]) -> None:
        """`rows` has each element's place among the coded rows, or -1."""
        self._outcomes, self._rows, self._axes = outcomes, rows, axes
        step = outcomes.piece_rows
        self._piece = functools.lru_cache(2)(lambda number: work(slice(number * step, (number + 1) * step)))

    def variable(self, name: str) -> Variable:
        sizes = [len(self._rows), *(len(axis.values or ()) for axis in self._axes[1:])]
        return Variable(
            name=name, role="derived", shape=Shape(sizes=sizes), axes=self._axes, has_gaps=bool((self._rows < 0).any())
        )

    def read(self, columns: range) -> Floats:
        category, element = np.divmod(np.array(columns), len(self._rows))
        number, row = np.divmod(self._rows[element], self._outcomes.piece_rows)
        values = np.full((len(columns), self._outcomes.posterior.count), np.nan)
        for each in np.unique(number[number >= 0]).tolist():
            piece, own = self._piece(each), number == each
            values[own] = piece[category[own], row[own]] if piece.ndim == 3 else piece[row[own]]
        return values

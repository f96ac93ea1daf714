"""Finds the rows of a table that a fit cannot predict, so that the others need not fail with them."""

from collections.abc import Sequence

from stanserve_common.formulas.columns import Columns
from stanserve_common.problems import StanserveError, clip
from stanserve_common.tables.cells import take
from stanserve_common.tables.table import normal_text
from stanserve_modelling.regression.preparing import Work
from stanserve_modelling.regression.stored import Stored

# Each takes about a millisecond. After so many, a stretch of rows that fails is refused whole.
_MOST_TRIALS = 10_000


def chosen(table: Columns, places: Sequence[int]) -> Columns:
    """Return some rows, which keep their names."""
    cells = {name: take(own, places) for name, own in table.cells.items()}
    return Columns(cells, [place + 1 if table.rows is None else table.rows[place] for place in places])


def sift(stored: Stored, table: Columns, work: Work) -> tuple[list[int], dict[int, str]]:
    """Return the places of the rows that can be coded, and the reason for each of the others."""
    cells, refused = table.cells, dict[int, str]()
    names = table.rows or range(1, 1 + len(next(iter(cells.values()))))
    needed = stored.formula.columns(with_outcome=False)
    for name in (name for name in cells if normal_text(name) in needed):
        for place in (place for place, cell in enumerate(cells[name]) if cell is None or cell == ""):
            refused.setdefault(place, f"Row {names[place]}, column {clip(name)} is missing.")
    waiting, trials = [[place for place in range(len(names)) if place not in refused]], 0
    while waiting and (places := waiting.pop()):
        work.tick()
        trials += 1
        try:
            stored.code(chosen(table, places), needs_outcome=False, on_size=work.on_size)
        except StanserveError as error:
            if error.problem.code != "invalid_data":
                raise
            if len(places) == 1:
                refused[places[0]] = str(error)
            elif trials > _MOST_TRIALS:
                refused |= dict.fromkeys(places, f"Too many of this part's rows are at fault to try each. {error}")
            else:
                waiting += [places[len(places) // 2 :], places[: len(places) // 2]]
    return [place for place in range(len(names)) if place not in refused], dict(sorted(refused.items()))

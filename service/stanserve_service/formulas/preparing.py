"""Makes the stored input of a job that fits a formula, or that uses such a fit."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel

from stanserve.shared.formulas import terms
from stanserve.shared.formulas.columns import Columns, read_columns
from stanserve.shared.problems import Notice, StanserveError, clip
from stanserve_core.jobs import inputs
from stanserve_core.options.base import refuse as refuse_request
from stanserve_core.options.prediction import fold_of_each_row
from stanserve_core.programs.data import Data
from stanserve_core.results.naming import Naming
from stanserve_service.formulas import families
from stanserve_service.formulas.approximation import Approximation
from stanserve_service.formulas.design import INTERCEPT, MOST_CELLS, Coder, Coding, Design
from stanserve_service.formulas.families import Family
from stanserve_service.formulas.frame import Frame, make_frame, refuse
from stanserve_service.formulas.priors import Priors, choose_priors, cor_labels, sd_labels
from stanserve_service.formulas.reduction import Rows, reduce
from stanserve_service.formulas.stated import stated_priors
from stanserve_service.items import Completed
from stanserve_service.prior_only import PRIOR_ONLY

MODEL = "formula"
Table = dict[str, list[Any]] | str | Columns
OnSize = Callable[[int], None]


class Regression(BaseModel):
    """The fields of a request that describe a formula's model."""

    formula: str
    family: Family
    priors: dict[str, str]
    prior_only: bool
    coords: dict[str, list[Any]]  # The order of some columns' levels.


class Stored(BaseModel):
    """The line of a job's input that holds what its data was made from."""

    regression: Regression
    coding: Coding
    table: Any  # The rows that were kept.
    dropped: list[int] = []  # The places, from 0, of those that were left out.
    has_own_table: bool = True  # False for a job that uses its fit's.

    @classmethod
    def of(cls, data: Data) -> "Stored":
        return cls.model_validate(json.loads(data[inputs.FORMULA]))

    def line(self) -> Data:
        return {inputs.FORMULA: orjson.dumps(self.model_dump(exclude={"table"}) | {"table": self.table})}


@dataclass(frozen=True)
class Coded:
    frame: Frame
    design: Design
    rows: Rows
    has_outcome: bool
    notices: list[Notice]
    dropped: list[int]


def as_columns(table: Table, formula: terms.Formula, by: Sequence[str] = (), *, needs_outcome: bool = True) -> Columns:
    if isinstance(table, str):
        return read_columns(table, formula, by, needs_outcome=needs_outcome)
    return table if isinstance(table, Columns) else Columns(table)


def code(
    stored: Stored, table: Table, *, needs_outcome: bool = True, drop_missing: bool = False, on_size: OnSize
) -> Coded:
    """Code a table as the fit did its own. The first table that a coding meets is the one that it learns from."""
    regression, coding = stored.regression, stored.coding
    formula, is_fitting = terms.parse(regression.formula), not coding.centres
    columns = as_columns(table, formula, needs_outcome=needs_outcome)
    outcome_cells = [columns.cells.get(node.text, [None]) for node in formula.outcome.walk() if node.kind == "name"]
    has_outcome = needs_outcome or all(None not in cells for cells in outcome_cells)
    labels = formula.label_columns() | {name for name in formula.columns() if name in coding.levels}
    frame, dropped = make_frame(columns, formula.columns(with_outcome=has_outcome), labels, drop_missing=drop_missing)
    coder = Coder(frame, coding, regression.coords if is_fitting else None)
    design = coder.design(formula, on_size)
    try:
        outcome = families.read_outcome(formula, regression.family, frame, coder, is_known=has_outcome)
    except StanserveError:
        if needs_outcome:
            raise
        has_outcome, outcome = False, families.read_outcome(formula, regression.family, frame, coder, is_known=False)
    notices = [Notice(code="table_read", message=note) for note in columns.notes]
    if dropped:
        message = f"{len(dropped):,} of {len(dropped) + len(frame):,} rows had a missing value, and were left out."
        notices.append(Notice(code="rows_dropped", message=message))
    if is_fitting:
        coding.centres = (design.x.mean(axis=0) * (design.labels[0] == INTERCEPT)).tolist()
        coding.centres[0] = 0.0
        if levels := coding.levels.get(str(formula.outcome)):
            message = f"The model is of the chance that {formula.outcome} is {levels[1]!r}, and not {levels[0]!r}."
            notices.append(Notice(code="table_read", message=message))
        if unused := sorted(regression.coords.keys() - {*formula.columns()}):
            raise refuse_request(f"With a formula, coords orders a factor's levels, but it uses no {clip(unused[0])}.")
    return Coded(frame, design, Rows.of(design, coding.centres, outcome), has_outcome, notices, dropped)


def prepare_fit(
    regression: Regression, table: Table, *, drop_missing: bool, shows_rows: bool, on_size: OnSize
) -> Completed:
    stored = Stored(regression=regression, coding=Coding(), table=None)
    coded = code(stored, table, drop_missing=drop_missing, on_size=on_size)
    for block in coded.design.blocks:
        if len(block.level_labels) == len(coded.rows) and regression.family in families.CONTINUOUS:
            raise refuse(f"Every row has a {clip(block.group)} of its own, so that cannot be told from the noise.")
    stored.table, stored.dropped, priors = coded.frame.as_json(), coded.dropped, _priors(stored, coded)
    nothing = coded.rows.take(slice(0))
    data = _fitting_data(stored, coded, priors, coded.rows, coded.rows if shows_rows else nothing)
    data |= stored.line() | _naming(coded.design, priors).line()
    data |= {} if regression.prior_only else stated_priors(coded.design, priors, regression.priors).line()
    return Completed(data, priors.texts, [PRIOR_ONLY] * regression.prior_only + coded.notices)


def prepare_prediction(
    fitted: Data, table: Table | None, *, needs_outcome: bool, drop_missing: bool, on_size: OnSize
) -> Completed:
    """Return the lines that replace the fit's, so that the outputs are for a new table or for the fit's own."""
    stored = Stored.of(fitted)
    own = stored.table if table is None else table
    coded = code(stored, own, needs_outcome=needs_outcome, drop_missing=drop_missing, on_size=on_size)
    stored.table, stored.has_own_table = coded.frame.as_json(), table is not None
    stored.dropped = stored.dropped if table is None else coded.dropped
    data = _encoded(_rows_data(stored, coded.design, coded.rows.take(slice(0)), 0, coded.rows))
    return Completed(data | stored.line(), {}, coded.notices)


def prepare_folds(fitted: Data, folds: int, seed: int, on_size: OnSize) -> Iterator[Completed]:
    """Yield each refit's data. It keeps the whole fit's priors and levels, and shows the rows that it leaves out."""
    stored = Stored.of(fitted)
    coded = code(stored, stored.table, on_size=lambda cells: on_size(cells * folds))
    if folds > len(coded.rows):
        raise refuse_request(f"options.folds is {folds}, but the fit has only {len(coded.rows)} rows.")
    if folds * (coded.rows.x.size + coded.rows.z.size) > MOST_CELLS:
        raise StanserveError(
            "too_large", f"{folds} refits would hold more than {MOST_CELLS:,} values. Use fewer folds."
        )
    priors, fold = _priors(stored, coded), fold_of_each_row(len(coded.rows), folds, seed)
    for number in range(folds):
        kept, left_out = coded.rows.take(fold != number), coded.rows.take(fold == number)
        yield Completed(_fitting_data(stored, coded, priors, kept, left_out), {}, [])


def _priors(stored: Stored, coded: Coded) -> Priors:
    outcome, regression = families.Outcome(coded.rows.y, coded.rows.trials), stored.regression
    return choose_priors(coded.design, np.array(stored.coding.centres), regression.family, outcome, regression.priors)


def _fitting_data(stored: Stored, coded: Coded, priors: Priors, fitted: Rows, shown: Rows) -> Data:
    design, family, centres = coded.design, stored.regression.family, np.array(stored.coding.centres)
    effects = sum(len(block.labels) * len(block.level_labels) for block in design.blocks)
    if effects * len(centres) > MOST_CELLS:
        raise StanserveError("too_large", f"{effects:,} group effects are too many beside {len(centres)} coefficients.")
    fitted = fitted.take(slice(0)) if stored.regression.prior_only else fitted
    reduced = reduce(fitted, family)
    try:
        with np.errstate(all="raise", under="ignore"):
            units = Approximation(design, reduced, len(fitted), family, priors, centres).stan_data()
    except (ArithmeticError, ValueError):
        raise refuse("The data or its priors span too many orders of magnitude. Rescale the columns.") from None
    model = {
        "family": families.FAMILIES.index(family) + 1,
        "K": len(centres),
        "centres": centres,
        "blocks": len(design.blocks),
        "levels": [len(block.level_labels) for block in design.blocks],
        "widths": [len(block.labels) for block in design.blocks],
        "P": len(priors.positive),
        "is_intercept_prior_centred": int(priors.is_intercept_centred),
        "lkj": [prior.arguments[0] for prior in priors.correlations],
    }
    for name, own in (("b", priors.coefficients.values()), ("positive", priors.positive.values())):
        model |= {f"{name}_prior": [prior.number for prior in own], f"{name}_given": [prior.padded for prior in own]}
    return _encoded(model | units | _rows_data(stored, design, reduced, len(fitted), shown))


def _rows_data(stored: Stored, design: Design, fitted: Rows, observed: int, shown: Rows) -> dict[str, Any]:
    rows = fitted.followed_by(shown)
    unseen = [int(block.level.max()) + 1 - len(block.level_labels) for block in design.blocks]
    return {
        "n": len(rows),
        "n_fitted": len(fitted),
        "n_observed": observed,
        "X": rows.x,
        "offsets": rows.offsets,
        "y": rows.y,
        "trials": rows.trials.astype(np.int64) if stored.regression.family in families.TRIALS else [],
        "Z": rows.z.T,
        "level": rows.level.T + 1,
        "new_levels": [max(count, 0) for count in unseen],
    }


def _encoded(values: dict[str, Any]) -> Data:
    def plain(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return np.ascontiguousarray(value) if value.size else []

    return {name: orjson.dumps(plain(value), option=orjson.OPT_SERIALIZE_NUMPY) for name, value in values.items()}


def _naming(design: Design, priors: Priors) -> Naming:
    blocks = design.blocks
    effects = [f"{label}|{b.group}[{level}]" for b in blocks for label in b.labels for level in b.level_labels]
    axes: dict[str, tuple[str, list[Any]]] = {
        "b": ("coefficient", design.labels),
        "group_sd": ("sd", [label for block in blocks for label in sd_labels(block)]),
        "group_cor": ("cor", [label for block in blocks for label in cor_labels(block)]),
        "group_effect": ("effect", effects),
        **{name: (f"{name}_dim_0", [name]) for name in ("sigma", "nu", "shape")},
    }
    helpers = {"z_b": axes["b"], "z_positive": ("positive", list(priors.positive)), "z_effect": axes["group_effect"]}
    every = axes | helpers | {"partial_cor": axes["group_cor"]}
    return Naming(dims={name: [dim] for name, (dim, _) in every.items()}, coords=dict(every.values()), plain=list(axes))

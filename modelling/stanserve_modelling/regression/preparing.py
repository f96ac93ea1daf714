"""Makes the stored input of a job that fits a formula, or that uses such a fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import orjson
from pydantic import BaseModel

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns, read_columns
from stanserve_common.problems import Notice, StanserveError, clip, invalid_data, invalid_request, listed
from stanserve_core.jobs import inputs
from stanserve_core.options.prediction import fold_of_each_row
from stanserve_modelling.diagnostics.prior_only import PRIOR_ONLY
from stanserve_modelling.outputs.naming import Naming
from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.regression import families
from stanserve_modelling.regression.approximation import sampling_units
from stanserve_modelling.regression.default_priors import default_priors
from stanserve_modelling.regression.design import MOST_CELLS, Coder, Design
from stanserve_modelling.regression.families import Family, Outcome
from stanserve_modelling.regression.frame import Frame, make_frame
from stanserve_modelling.regression.pilot import Pilot
from stanserve_modelling.regression.priors import Priors, with_given
from stanserve_modelling.regression.reduction import Rows, reduce
from stanserve_modelling.regression.variables import Coding, Variables
from stanserve_service.intake.items import Completed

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

    # Version 2 ignored the brackets in a sum of terms, and kept neither the dropped rows nor their places.
    format_version: Literal[2, 3] = 2
    regression: Regression
    coding: Coding
    table: Any
    dropped: list[int] = []  # The places, from 0, of the table's rows that were left out.
    has_own_table: bool = True  # False for a job that uses its fit's.

    @classmethod
    def of(cls, data: Data) -> "Stored":
        return cls.model_validate(read(data, inputs.FORMULA))

    def line(self) -> Data:
        return {inputs.FORMULA: orjson.dumps(self.model_dump(exclude={"table"}) | {"table": self.table})}

    @property
    def formula(self) -> terms.Formula:
        return terms.parse(self.regression.formula, ignores_brackets=self.format_version == 2)

    def kept_table(self) -> dict[str, list[Any]]:
        dropped = set(self.dropped)
        return {name: [c for row, c in enumerate(cells) if row not in dropped] for name, cells in self.table.items()}


@dataclass(frozen=True)
class Coded:
    variables: Variables
    design: Design
    outcome: Outcome
    has_outcome: bool
    notices: list[Notice]

    @property
    def frame(self) -> Frame:
        return self.variables.frame

    def rows(self) -> Rows:
        return Rows.of(self.design, np.array(self.variables.coding.centres), self.outcome)


def as_columns(table: Table, formula: terms.Formula, by: Sequence[str] = (), *, needs_outcome: bool = True) -> Columns:
    if isinstance(table, str):
        return read_columns(table, formula, by, needs_outcome=needs_outcome)
    return table if isinstance(table, Columns) else Columns(table)


def code(
    stored: Stored,
    table: Table | None = None,
    *,
    needs_outcome: bool = True,
    drop_missing: bool = False,
    shared_levels: Mapping[str, list[str]] | None = None,
    on_size: OnSize,
) -> Coded:
    """Code a table, by default the stored one, as the fit did its own. A coding learns from the first that it meets."""
    regression, coding, formula = stored.regression, stored.coding, stored.formula
    columns = as_columns(stored.table if table is None else table, formula, needs_outcome=needs_outcome)
    outcome_cells = [columns.cells.get(node.text) for node in formula.outcome.walk() if node.kind == "name"]
    if table is None:  # Its rows are dropped as they were.
        drop_missing, has_outcome = True, None not in outcome_cells
    else:
        has_outcome = needs_outcome or all(
            cells and all(c is not None and c == c for c in cells) for cells in outcome_cells
        )
    texts = {name for name, levels in coding.levels.items() if {*levels} != {"FALSE", "TRUE"}}
    labels = formula.label_columns() | texts.intersection(formula.columns())
    frame = make_frame(columns, formula.columns(with_outcome=has_outcome), labels, drop_missing=drop_missing)
    variables = Variables(frame, coding, None if coding.centres else regression.coords | dict(shared_levels or {}))
    design = Coder(variables, is_part=shared_levels is not None).design(formula, on_size)
    try:
        outcome = families.read_outcome(formula, regression.family, variables, is_known=has_outcome)
    except StanserveError:
        if needs_outcome:
            raise
        has_outcome, outcome = False, families.read_outcome(formula, regression.family, variables, is_known=False)
    notices = [Notice(code="table_read", message=note) for note in columns.notes]
    return Coded(
        variables, design, outcome, has_outcome, [*notices, *dropped_notices(frame), *variables.notices.values()]
    )


def dropped_notices(frame: Frame) -> list[Notice]:
    if not frame.dropped:
        return []
    lacking = [name for name, cells in frame.whole.columns.items() if ((cells == "") | (cells != cells)).any()]
    message = f"{len(frame.dropped):,} of {len(frame.whole):,} rows had a missing value, and were left out."
    return [Notice(code="rows_dropped", message=f"{message} The gaps are in {listed(lacking)}.")]


def prepare_fit(
    regression: Regression,
    table: Table,
    *,
    drop_missing: bool,
    shows_rows: bool,
    shared_levels: Mapping[str, list[str]] | None = None,
    on_size: OnSize,
) -> Completed:
    """`shared_levels` is given if the table is one part of a larger one, and has the levels of that."""
    stored = Stored(format_version=3, regression=regression, coding=Coding(), table=None)
    coded = code(stored, table, drop_missing=drop_missing, shared_levels=shared_levels, on_size=on_size)
    design, notices, formula = coded.design, [PRIOR_ONLY] * regression.prior_only + coded.notices, stored.formula
    _require_fittable(regression, formula, coded)
    if levels := stored.coding.levels.get(outcome := str(formula.outcome)):
        message = f"The model is of the chance that {outcome} is {levels[1]!r}, and not {levels[0]!r}."
        notices.append(Notice(code="table_read", message=message))
        if shared_levels:  # The part may have only one of the two, and its request must repeat it.
            stored.regression = regression.model_copy(update={"coords": regression.coords | {outcome: levels}})
    with _within_range():
        usual, pilot = default_priors(design, regression.family, coded.outcome)
    priors = with_given(usual, design, regression.priors, () if shared_levels is None else _absent(formula, coded))
    stored.table, stored.dropped = coded.frame.as_json(), coded.frame.dropped
    stored.coding.centres = priors.centres.tolist()
    rows = coded.rows()
    is_as_piloted = not (regression.priors or regression.prior_only)
    shown = rows if shows_rows else rows.take(slice(0))
    data = _fitting_data(stored, design, priors, rows, shown, pilot if is_as_piloted else None)
    data |= stored.line() | _with_rows(_naming(design, priors), coded.frame).line()
    data |= {} if regression.prior_only else priors.stated(design).line()
    return Completed(data, priors.texts(design), notices)


def prepare_prediction(
    fitted: Data, table: Table | None, *, needs_outcome: bool, drop_missing: bool, on_size: OnSize
) -> Completed:
    """Return the lines that replace the fit's, so that the outputs are for a new table or for the fit's own."""
    stored = Stored.of(fitted)
    coded = code(stored, table, needs_outcome=needs_outcome, drop_missing=drop_missing, on_size=on_size)
    stored.table, stored.dropped, stored.has_own_table = coded.frame.as_json(), coded.frame.dropped, table is not None
    rows = coded.rows()
    data = _encoded(_rows_data(stored, coded.design, rows.take(slice(0)), 0, rows)) | stored.line()
    if stored.dropped or Naming.of(fitted).dropped:
        data |= _with_rows(Naming.of(fitted), coded.frame).line()
    return Completed(data, {}, coded.notices)


def prepare_folds(fitted: Data, folds: int, seed: int, on_size: OnSize) -> Iterator[Completed]:
    """Yield each refit's data. It keeps the whole fit's priors and levels, and shows the rows that it leaves out."""
    stored = Stored.of(fitted)
    coded = code(stored, on_size=lambda cells: on_size(cells * folds))
    if folds > len(rows := coded.rows()):
        raise invalid_request(f"options.folds is {folds}, but the fit has only {len(rows)} rows.")
    if folds * (rows.x.size + rows.z.size) > MOST_CELLS:
        raise StanserveError(
            "too_large", f"{folds} refits would hold more than {MOST_CELLS:,} values. Use fewer folds."
        )
    priors = Priors.as_fitted(lambda name: read(fitted, name), coded.design, stored.regression.family)
    fold = fold_of_each_row(len(rows), folds, seed)
    for number in range(folds):
        kept, left_out = rows.take(fold != number), rows.take(fold == number)
        yield Completed(_fitting_data(stored, coded.design, priors, kept, left_out), {}, [])


def _require_fittable(regression: Regression, formula: terms.Formula, coded: Coded) -> None:
    design = coded.design
    if unused := sorted(regression.coords.keys() - {*formula.columns()}):
        raise invalid_request(f"With a formula, coords orders a factor's levels, but it uses no {clip(unused[0])}.")
    for block in design.blocks:
        if len(block.level_labels) == len(coded.frame) and regression.family in families.CONTINUOUS:
            raise invalid_data(
                f"Every row has a {clip(block.group)} of its own, so that cannot be told from the noise."
            )
    effects = sum(len(block.labels) * len(block.level_labels) for block in design.blocks)
    if effects * (count := len(design.labels)) > MOST_CELLS:
        raise StanserveError("too_large", f"{effects:,} group effects are too many beside {count} coefficients.")
    for label, uses in Counter(design.labels).most_common(1):
        if uses > 1:
            raise _shared_label(label)


def _shared_label(label: str) -> StanserveError:
    return invalid_data(f"Two parameters would both be labelled {clip(label)}. Rename one of their columns or levels.")


def _absent(formula: terms.Formula, coded: Coded) -> list[str]:
    """Return the levels, and the cells of interactions, that other parts of the table may have and this one lacks."""
    variables = coded.variables
    factors = [each for each in formula.predictors() if variables.is_factor(each)]
    levels = (f"{f}[{level}]" for f in factors for level in {*variables.order(f)} - {*variables.levels(f)})
    return [*levels, *(label for aliases in variables.coding.aliases.values() for label in aliases)]


@contextmanager
def _within_range() -> Iterator[None]:
    try:
        with np.errstate(all="raise", under="ignore"):
            yield
    except (ArithmeticError, ValueError):
        raise invalid_data("The data or its priors span too many orders of magnitude. Rescale the columns.") from None


def _fitting_data(
    stored: Stored, design: Design, priors: Priors, fitted: Rows, shown: Rows, pilot: Pilot | None = None
) -> Data:
    """`pilot` is a fit of these rows under these priors, if one has been made."""
    family = stored.regression.family
    fitted = fitted.take(slice(0)) if stored.regression.prior_only else fitted
    with _within_range():
        pilot = pilot or Pilot(design, reduce(fitted, family), len(fitted), family, priors)
        units = sampling_units(pilot)
    model = {
        "family": families.FAMILIES.index(family) + 1,
        "K": len(design.labels),
        "blocks": len(design.blocks),
        "levels": [len(block.level_labels) for block in design.blocks],
        "widths": [len(block.labels) for block in design.blocks],
    }
    return _encoded(model | priors.stan_data() | units | _rows_data(stored, design, pilot.rows, len(fitted), shown))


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


def _with_rows(naming: Naming, frame: Frame) -> Naming:
    """Predictions keep a place for each dropped row. A likelihood has a term for each other one, labelled by row."""
    naming.dropped, naming.by_row = frame.dropped, ["y_mean", "y_rep"] if frame.dropped else []
    naming.dims.pop("log_lik", None)
    naming.coords.pop("row", None)
    if frame.dropped:
        naming.dims["log_lik"] = ["row"]
        naming.coords["row"] = [f"row {place + 1}" for place in np.delete(np.arange(len(frame.whole)), frame.dropped)]
    return naming


def _naming(design: Design, priors: Priors) -> Naming:
    blocks = design.blocks
    axes: dict[str, tuple[str, list[Any]]] = {
        "b": ("coefficient", design.labels),
        "group_sd": ("sd", [label for block in blocks for label in block.sd_labels]),
        "group_cor": ("cor", [label for block in blocks for label in block.cor_labels]),
        "group_effect": ("effect", [label for block in blocks for label in block.effect_labels]),
        **{name: (f"{name}_dim_0", [name]) for name in ("sigma", "nu", "shape")},
    }
    label, uses = Counter(label for _, labels in axes.values() for label in labels).most_common(1)[0]
    if uses > 1:
        raise _shared_label(label)
    helpers = {"z_b": axes["b"], "z_positive": ("positive", list(priors.positive)), "z_effect": axes["group_effect"]}
    every = axes | helpers | {"partial_cor": axes["group_cor"]}
    return Naming(dims={name: [dim] for name, (dim, _) in every.items()}, coords=dict(every.values()), plain=list(axes))

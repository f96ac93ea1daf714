"""Makes the stored input of a job that fits a formula, or that uses such a fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from stanserve_common.formulas import terms
from stanserve_common.problems import Notice, StanserveError, clip, invalid_data, invalid_request
from stanserve_modelling.diagnostics.predictive import fold_of_each_row
from stanserve_modelling.diagnostics.prior_only import PRIOR_ONLY
from stanserve_modelling.outputs.naming import Naming
from stanserve_modelling.programs.data import Completed, Data, read
from stanserve_modelling.regression import families
from stanserve_modelling.regression.approximation import sampling_units
from stanserve_modelling.regression.coding.design import MOST_CELLS, Design
from stanserve_modelling.regression.coding.variables import Coding
from stanserve_modelling.regression.default_priors import default_priors
from stanserve_modelling.regression.pilot import Pilot
from stanserve_modelling.regression.priors import Priors, with_given
from stanserve_modelling.regression.reduction import Rows, reduce
from stanserve_modelling.regression.stored import Coded, Regression, Stored
from stanserve_modelling.regression.tables import Table


@dataclass(frozen=True)
class Work:
    """What the caller learns as the work goes on. Either may raise to stop it."""

    tick: Callable[[], None]
    on_size: Callable[[int], None]  # With the design's number of cells, before it is made.


def prepare_fit(
    regression: Regression,
    table: Table,
    *,
    drop_missing: bool,
    shows_rows: bool,
    shared_levels: Mapping[str, list[str]] | None = None,
    work: Work,
) -> Completed:
    """`shared_levels` is given if the table is one part of a larger one, and has the levels of that."""
    stored = Stored(format_version=3, regression=regression, coding=Coding(), table=None)
    coded = stored.code(table, drop_missing=drop_missing, shared_levels=shared_levels, on_size=work.on_size)
    design, notices, formula = coded.design, list(coded.variables.notices.values()), stored.formula
    _require_fittable(regression, coded)
    if levels := stored.coding.levels.get(outcome := str(formula.outcome)):
        message = f"The model is of the chance that {outcome} is {levels[1]!r}, and not {levels[0]!r}."
        notices.append(Notice(code="table_read", message=message))
        if shared_levels:  # The part may have only one of the two, and its request must repeat it.
            stored.regression = regression.model_copy(update={"coords": regression.coords | {outcome: levels}})
    with _within_range():
        usual, pilot = default_priors(design, regression.family, coded.outcome, work.tick)
    priors = with_given(usual, design, regression.priors, () if shared_levels is None else _absent(formula, coded))
    stored.keep(coded.frame)
    stored.coding.centres = priors.centres.tolist()
    rows = coded.rows()
    is_as_piloted = not (regression.priors or regression.prior_only)
    shown = rows if shows_rows else rows.take(slice(0))
    data = _fitting_data(stored, design, priors, rows, shown, work, pilot if is_as_piloted else None)
    data |= stored.line() | _with_rows(_naming(design, priors), stored).line()
    data |= {} if regression.prior_only else priors.stated(design).line()
    return Completed(data, priors.texts(design), notices)


def prepare_prediction(
    fitted: Data, table: Table | None, *, needs_outcome: bool, drop_missing: bool, work: Work
) -> Completed:
    """Return the fit's data, with outputs for a new table or for its own."""
    stored = Stored.of(fitted)
    coded = stored.code(table, needs_outcome=needs_outcome, drop_missing=drop_missing, on_size=work.on_size)
    stored.keep(coded.frame)
    stored.has_own_table, rows = table is not None, coded.rows()
    data = fitted | _encoded(_rows_data(stored, coded.design, rows.take(slice(0)), 0, rows)) | stored.line()
    notices = [PRIOR_ONLY] * stored.regression.prior_only + list(coded.variables.notices.values())
    return Completed(data | _with_rows(Naming.of(fitted), stored).line(), {}, notices)


def prepare_fold(fitted: Data, number: int, folds: int, seed: int, *, work: Work) -> Completed:
    """Return a refit's data. It keeps the whole fit's priors and levels, and shows the rows that it leaves out."""
    stored = Stored.of(fitted)
    coded = stored.code(on_size=work.on_size)
    if folds > len(rows := coded.rows()):
        raise invalid_request(f"options.folds is {folds}, but the fit has only {len(rows)} rows.")
    priors = Priors.as_fitted(lambda name: read(fitted, name), coded.design, stored.regression.family)
    is_out = fold_of_each_row(len(rows), folds, seed) == number
    return Completed(_fitting_data(stored, coded.design, priors, rows.take(~is_out), rows.take(is_out), work), {}, [])


def _require_fittable(regression: Regression, coded: Coded) -> None:
    design = coded.design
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
    factors = [each for each in formula.variables() if variables.is_factor(each)]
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
    stored: Stored, design: Design, priors: Priors, fitted: Rows, shown: Rows, work: Work, pilot: Pilot | None = None
) -> Data:
    """`pilot` is a fit of these rows under these priors, if one has been made."""
    family = stored.regression.family
    fitted = fitted.take(slice(0)) if stored.regression.prior_only else fitted
    with _within_range():
        pilot = pilot or Pilot(design, reduce(fitted, family), len(fitted), family, priors, work.tick)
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


def _with_rows(naming: Naming, stored: Stored) -> Naming:
    """Predictions keep a place for each dropped row. A likelihood has a term for each other one, labelled by row."""
    naming.dropped, naming.by_row = stored.dropped, ["y_mean", "y_rep"] if stored.dropped else []
    naming.dims.pop("log_lik", None)
    naming.coords.pop("row", None)
    if stored.dropped:
        naming.dims["log_lik"] = ["row"]
        naming.coords["row"] = list(stored.row_labels())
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

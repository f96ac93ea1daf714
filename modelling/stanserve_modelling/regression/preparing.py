"""Makes the stored input of a job that fits a formula, or that uses such a fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from stanserve_common.formulas import terms
from stanserve_common.formulas.columns import Columns
from stanserve_common.problems import StanserveError, clip, invalid_data, invalid_request
from stanserve_common.tables.cells import take
from stanserve_modelling.diagnostics.missed_modes import ONE_MODE
from stanserve_modelling.diagnostics.prior_only import PRIOR_ONLY
from stanserve_modelling.outputs.naming import Naming
from stanserve_modelling.programs.data import Completed, Data
from stanserve_modelling.programs.values import spelled
from stanserve_modelling.regression.coded import Coded
from stanserve_modelling.regression.coding.design import MOST_CELLS, MOST_COEFFICIENTS
from stanserve_modelling.regression.coding.variables import Coding
from stanserve_modelling.regression.fitting.earlier import upgraded_inputs
from stanserve_modelling.regression.fitting.priors import Priors
from stanserve_modelling.regression.fitting.program import model_of
from stanserve_modelling.regression.fitting.rows import rows_data
from stanserve_modelling.regression.fitting.slots import Slots
from stanserve_modelling.regression.folds import Scheme
from stanserve_modelling.regression.outcome import values_of
from stanserve_modelling.regression.request import Regression
from stanserve_modelling.regression.stored import Stored
from stanserve_modelling.regression.tables import Table


@dataclass(frozen=True)
class Work:
    """What the caller learns as the work goes on. Either may raise to stop it."""

    tick: Callable[[], None]
    on_size: Callable[[int], None]  # With the design's number of cells, before it is made.


def code_fit(
    regression: Regression,
    table: Table,
    *,
    drop_missing: bool,
    shared_levels: Mapping[str, list[str]] | None = None,
    work: Work,
) -> tuple[Stored, Coded, Priors]:
    """`shared_levels` is given if the table is one part of a larger one, and has the levels of that."""
    stored = Stored(format_version=4, regression=regression, coding=Coding(), table=None)
    coded = stored.code(table, drop_missing=drop_missing, shared_levels=shared_levels, on_size=work.on_size)
    _require_fittable(coded, slots := Slots.of(coded))
    if levels := coded.outcome.levels:
        _note_levels(coded, outcome := str(stored.formula.outcome))
        if shared_levels:  # The part may lack some, and its request must repeat it.
            stored.regression = regression.model_copy(update={"coords": regression.coords | {outcome: levels}})
    with _within_range():
        absent = () if shared_levels is None else _absent(stored.formula, coded)
        return stored, coded, Priors(coded, slots, regression.priors, absent, work.tick)


def prepare_fit(stored: Stored, coded: Coded, priors: Priors, given: Columns | None = None) -> Completed:
    """`given` is the table in the job's input."""
    stored.keep(coded.frame)
    stored.coding.centres = priors.fits[0].scales.centres.tolist()
    with _within_range():
        if stored.regression.prior_only:
            priors.forget_rows()
            rows = rows_data(coded, np.arange(0))
        else:
            for fit in priors.fits:
                fit.pilot.release_rows()
            rows = rows_data(coded, np.arange(len(coded.frame)), priors.fits[0].fewer)
        data = _encoded(coded, priors.stan_data() | rows) | stored.line(given) | _naming(coded, priors.slots).line()
    data |= {} if stored.regression.prior_only else priors.stated().line()
    data |= {ONE_MODE: b"true"} if priors.has_one_mode else {}
    return Completed(data, priors.texts(), list(coded.variables.notices.values()))


def prepare_prediction(
    fitted: Stored, table: Table | None, *, needs_outcome: bool, drop_missing: bool, has_groups: bool, work: Work
) -> Completed:
    """Check that a new table, or else the fit's own, can be coded, and keep it."""
    stored = fitted.for_new_rows(has_groups=has_groups)
    coded = stored.code(table, needs_outcome=needs_outcome, drop_missing=drop_missing, on_size=work.on_size)
    keep_new_rows(stored, coded)
    stored.has_own_table = table is not None
    return Completed(
        stored.line(table if isinstance(table, Columns) else None),
        {},
        [PRIOR_ONLY] * stored.regression.prior_only + list(coded.variables.notices.values()),
    )


def keep_new_rows(stored: Stored, coded: Coded) -> None:
    """With no predictors, an empty column says how many rows there are."""
    stored.keep(coded.frame)
    stored.table = stored.table or {"": [None] * len(coded.frame)}


def prepare_fold(fitted: Data, number: int, scheme: Scheme, *, work: Work) -> Completed:
    """Return a refit's data. It keeps the whole fit's priors, guesses and levels."""
    stored = Stored.of(fitted)
    fold = scheme.deal(stored)
    if scheme.kind == "time":  # What comes after this fold is neither fitted nor predicted.
        is_kept = fold <= number
        stored.table = {name: take(cells, np.flatnonzero(is_kept)) for name, cells in stored.kept_table().items()}
        stored.dropped, fold = [], fold[is_kept]
    coded, is_out = stored.code(on_size=work.on_size), fold == number
    stored.held_out = np.flatnonzero(is_out).tolist()
    inputs = rows_data(coded, np.flatnonzero(~is_out & (not stored.regression.prior_only)))
    if stored.format_version < 4:
        inputs |= upgraded_inputs(fitted, coded.shape)
    kept = {name: fitted[name] for name in model_of(coded.shape).inputs if name not in inputs}
    return Completed(kept | _encoded(coded, inputs) | stored.line(), {}, [])


def _require_fittable(coded: Coded, slots: Slots) -> None:
    designs = [linear.labelled for linear in coded.linears]
    for block in designs[0].blocks:
        if len(block.level_labels) == len(coded.frame) and coded.shape.has_sigma:
            raise invalid_data(
                f"Every row has a {clip(block.group)} of its own, so that cannot be told from the noise."
            )
    effects = sum(len(block.labels) * len(block.level_labels) for design in designs for block in design.blocks)
    if (count := sum(len(design.labels) for design in designs)) > 4 * MOST_COEFFICIENTS:
        raise StanserveError(
            "too_large",
            f"The predictors have {count:,} coefficients in all, but the limit is {4 * MOST_COEFFICIENTS:,}.",
        )
    if effects * count > MOST_CELLS:
        raise StanserveError("too_large", f"{effects:,} group effects are too many beside {count} coefficients.")
    varying = (label for design in designs for block in design.blocks for label in block.effect_labels)
    for label, uses in Counter([*(label for slot in slots for label in slot.labels), *varying]).most_common(1):
        if uses > 1 and label.startswith("sd("):
            raise invalid_request(f"In the formula: two terms with a bar both give {clip(label)}. Keep one.")
        if uses > 1:
            raise invalid_data(
                f"Two parameters would both be labelled {clip(label)}. Rename one of their columns or levels."
            )


def _note_levels(coded: Coded, outcome: str) -> None:
    levels, categories = coded.outcome.levels, coded.shape.family.domain.categories
    if not categories:
        coded.variables.note(f"The model is of the chance that {outcome} is {levels[1]!r}, and not {levels[0]!r}.")
    elif values_of(levels) is None:
        numbered = ", ".join(f"{place} for {clip(level)!r}" for place, level in enumerate(levels, 1))
        against = f"Each category of {outcome} is compared with {levels[0]!r}. " * (categories == "unordered")
        coded.variables.note(f"{against}A simulated {outcome} is {numbered}.")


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


def _encoded(coded: Coded, values: dict[str, Any]) -> Data:
    def plain(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return spelled(value) if value.size else []

    declared = (name for name in model_of(coded.shape).inputs if name in values)
    return {name: orjson.dumps(plain(values[name]), option=orjson.OPT_SERIALIZE_NUMPY) for name in declared}


def _naming(coded: Coded, slots: Slots) -> Naming:
    def labels(output: str) -> list[Any]:
        return [label for slot in slots.of_output(output) for label in slot.labels]

    blocks = [block for linear in coded.linears for block in linear.labelled.blocks]
    axes = {
        "threshold": ("cut", labels("threshold")),
        "b": ("coefficient", labels("b")),
        **{each.name: (f"{each.name}_dim_0", [each.name]) for each in coded.shape.constants},
        "ar": ("lag", labels("ar")),
        "smooth_sd": ("smooth", labels("smooth_sd")),
        "group_sd": ("sd", labels("group_sd")),
        "group_cor": ("cor", labels("group_cor")),
        "group_effect": ("effect", [label for block in blocks for label in block.effect_labels]),
    }
    # A warning about a parameter that only serves the sampler says what it stands for.
    helpers = {"partial_cor": axes["group_cor"], "sd_ratio": ("scale", labels("group_sd") + labels("smooth_sd"))}
    helpers |= {} if slots.thresholds else {"z_b": axes["b"]}
    helpers |= {} if coded.shape.has_smooths else {"z_effect": axes["group_effect"]}
    outputs = model_of(coded.shape).signature.outputs
    every = {name: axis for name, axis in (axes | helpers).items() if name in outputs}
    plain = [name for name in outputs if name in axes]
    return Naming(dims={name: [dim] for name, (dim, _) in every.items()}, coords=dict(every.values()), plain=plain)

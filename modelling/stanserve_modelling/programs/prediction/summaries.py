"""Keeps a prediction from re-standardising: a summary of replaced data is held at the fit's value, or refused."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from stanserve_common.problems import Notice, StanserveError, clip, listed
from stanserve_modelling.programs import origins
from stanserve_modelling.programs.compiler import Stanc
from stanserve_modelling.programs.data import Data
from stanserve_modelling.programs.models import Model, Source, Upgrade, digest
from stanserve_modelling.programs.prediction.dependence import Hold, Summary, Value, holds_of
from stanserve_modelling.programs.prediction.fixed_rows import FixedRows
from stanserve_modelling.programs.prediction.holding import TWIN, CannotHold, rewrite
from stanserve_modelling.programs.prediction.syntax import Program
from stanserve_modelling.programs.prediction.tracing import OUTPUT_BLOCKS, TooIntricate, Trace, trace

_WAY_OUT = (
    "Send another `program` beside `fit`, with the same parameters, which takes the new rows as inputs of new names "
    "and leaves the fit's data as it was."
)


@dataclass(frozen=True)
class Held:
    """The rewritten model, if any is needed, the inputs that it adds, and what the user is told."""

    model: Model | None = None
    data: Data = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


def hold_summaries(
    stanc: Stanc, model: Model, fitted: Data, replaced: frozenset[str], outputs: Collection[str]
) -> Held:
    """Make the outputs use the fit's value of each summary of the replaced inputs, or say why they cannot."""
    if not any(model.inputs[name].dimensions or isinstance(model.inputs[name].type, list) for name in replaced):
        return Held()
    try:
        traced = trace(stanc, model, replaced, lambda program: row_axes(program, fitted, replaced))
    except TooIntricate:
        detail = f"The program is too intricate to tell whether it would re-standardise the new data. {_WAY_OUT}"
        raise StanserveError("invalid_request", detail) from None

    asked = [name for name in outputs if name in model.signature.outputs and name not in model.totals]
    fixed_rows = FixedRows(traced, row_axes(traced.program, fitted, replaced))
    computed = traced.program.declarations("transformed data", *OUTPUT_BLOCKS)
    holds_in = {name: _holds(traced.values[name], fixed_rows) for name in computed}
    needs = {name: holds_in[name] for name in asked}
    unaffected = [name for name in asked if not needs[name]]
    # Only what the program applies to its rows is known to be a centre or a scale. A total or a sufficient statistic
    # may be meant to follow the new data, and holding it would be as wrong as the opposite.
    results = [traced.target, *(traced.values[name] for name in traced.program.declarations(*OUTPUT_BLOCKS))]
    applied = {summary for value in results for summary in value.applied}
    for name, holds in needs.items():
        for hold in holds:
            if hold.expression is None or not (hold.summary.is_fixed_row or hold.summary in applied):
                raise _refusal(traced, holds_in, name, hold.summary, unaffected)
    every = [(name, hold) for name, holds in needs.items() for hold in holds]
    if not every:
        return Held()

    try:
        program, twinned = rewrite(traced, replaced, {hold.expression for _, hold in every if hold.expression})
        rewritten = _as_model(stanc, model, program, twinned)
    except (CannotHold, StanserveError) as error:
        name, hold = next((each for each in every if each[1].expression is error.args[0]), every[0])
        raise _refusal(traced, holds_in, name, hold.summary, unaffected) from None
    names = listed(sorted({hold.summary.text for _, hold in every}))
    notice = Notice(code="summaries_held", message=f"These keep the values that they had in the fit: {names}.")
    return Held(rewritten, {name + TWIN: fitted[name] for name in twinned}, [notice])


def row_axes(program: Program, fitted: Data, replaced: Collection[str]) -> dict[str, int]:
    """Choose the axis of each replaced container that runs over rows.

    That is an axis whose size was replaced too; failing that, one whose size no parameter shares; then the longest.
    """
    inputs = program.declarations("data")
    shared = {node.name for each in program.declarations("parameters").values() for node in each.plain.walk()}

    def claim(name: str, axis: int) -> tuple[bool, bool, int]:
        size = inputs[name].sizes[axis]
        names = {node.name for node in size.walk() if node.form == "variable"}
        length = fitted.get(size.name, b"")
        return bool(names & set(replaced)), bool(names - shared), int(length) if length.isdigit() else 0

    containers = [name for name in replaced if inputs[name].sizes]
    return {name: max(range(len(inputs[name].sizes)), key=lambda axis: claim(name, axis)) for name in containers}


def _holds(value: Value, fixed_rows: FixedRows) -> list[Hold]:
    holds = value.holds | value.tested | holds_of(value, None) | {Hold(summary, None) for summary in value.recentred}
    return sorted(holds | fixed_rows.holds(value), key=lambda hold: (hold.summary.text, hold.expression is None))


def _as_model(stanc: Stanc, model: Model, program: str, twinned: Iterable[str]) -> Model:
    """The user's model, running the rewritten program, with errors still pointing at the user's lines."""
    stanc.analyse(Source(program=program))
    inputs = model.signature.inputs | {name + TWIN: model.inputs[name] for name in twinned}
    changes = {
        "id": digest(model.id, program),
        "signature": model.signature.model_copy(update={"inputs": inputs}),
        "upgrade": Upgrade(program=program, origins=origins.trace(model.source, program)),
    }
    return model.model_copy(update=changes)


def _refusal(
    traced: Trace, holds_in: Mapping[str, list[Hold]], output: str, summary: Summary, unaffected: list[str]
) -> StanserveError:
    carriers = [name for name, holds in holds_in.items() if summary in {hold.summary for hold in holds}]
    kind = "fixed row" if summary.is_fixed_row else "summary"
    through = [name for name in carriers[: carriers.index(output)] if name != summary.text]
    inputs = [name for name in sorted(summary.inputs) if traced.values[name].row_axes] or sorted(summary.inputs)
    detail = (
        f"{output} depends on {clip(summary.text, 100)}, a {kind} of {listed(inputs)}"
        + (f", which also reaches {listed(through)}" if through else "")
        + f". The new data would change it, and it cannot safely be held at the fit's value. {_WAY_OUT}"
        + (f" Or ask only for outputs that do not depend on it: {listed(unaffected)}." if unaffected else "")
    )
    return StanserveError("invalid_data", detail, variable=inputs[0])

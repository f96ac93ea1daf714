"""What a `generate` or `evaluate` request starts from: the fit's program or another, and the fit's data."""

from collections.abc import Mapping, Sequence
from typing import Any

from stanserve_common.problems import StanserveError, listed, nearest
from stanserve_modelling.programs.data import Data, check_inputs, read
from stanserve_modelling.programs.models import Model


def require_same_parameters(model: Model, fitted_model: Model) -> None:
    ours, theirs = model.signature.parameters, fitted_model.signature.parameters
    faults = {
        "lacks": [name for name in theirs if name not in ours],
        "adds": [name for name in ours if name not in theirs],
        "changes the type of": [name for name in ours if theirs.get(name, ours[name]) != ours[name]],
    }
    if any(faults.values()):
        found = " and ".join(f"{verb} {listed(names)}" for verb, names in faults.items() if names)
        detail = f"The program must declare the fit's parameters ({listed(theirs, 20)}), but it {found}."
        raise StanserveError("invalid_request", detail)


def data_for_program(model: Model, fitted_model: Model, fitted: Data, sent: Mapping[str, Any]) -> Data:
    """The part of a fit's data that another program can take. An input of another type is checked again."""
    declared = {name: value for name, value in fitted.items() if name in model.inputs}
    retyped = [name for name in declared if model.inputs[name] != fitted_model.inputs.get(name)]
    converted = check_inputs(model, {name: read(declared, name) for name in retyped if name not in sent}).data
    return {name: value for name, value in declared.items() if name not in retyped} | converted


def replaced_inputs(
    model: Model, fitted: Data, common: Mapping[str, Any], items: Sequence[Mapping[str, Any]]
) -> frozenset[str]:
    """The fit's inputs to which a request, or any item of a batch, gives another value.

    Data that has unknown names and changes nothing is refused, since the results would be for the fit's own rows.
    """
    old = {name: read(fitted, name) for name in fitted.keys() & {name for data in (common, *items) for name in data}}

    def changed(data: Mapping[str, Any]) -> set[str]:
        return {name for name in data.keys() & model.inputs.keys() if name not in old or data[name] != old[name]}

    in_common = replaced = changed(common)
    for number, data in enumerate(items or [common]):
        own = changed(data) if items else replaced
        unknown = [name for name in data or common if name not in model.inputs]
        if unknown and not own and (data or not in_common):
            raise _unused(model, f"The data of item {number}" if items else "The new data", unknown)
        replaced = replaced | own
    return frozenset(replaced & fitted.keys())


def _unused(model: Model, subject: str, unknown: list[str]) -> StanserveError:
    meant = nearest(unknown[0], model.inputs, 0.75)
    detail = (
        f"{subject} changes none of the model's inputs, so the results would be for the fit's own rows. The model has "
        f"no input {listed(unknown)}. "
        + (f"Did you mean {meant}?" if meant else f"It takes {listed(model.inputs, 20) or 'none'}.")
    )
    return StanserveError("invalid_data", detail)

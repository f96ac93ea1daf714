"""Checks a request's `dims` and `coords`, and works out which of a fit's a prediction keeps."""

from stanserve_common.problems import clip, invalid_request, suggestion
from stanserve_core.requests import JobRequest
from stanserve_modelling.outputs.naming import Naming
from stanserve_modelling.programs.models import Model


def inherited(fitted: Naming, model: Model, *, has_new_data: bool) -> Naming:
    """Return what still holds of a fit's naming. With new data, that is only the axes that a parameter has."""
    outputs = model.signature.outputs
    dims = {name: own for name, own in fitted.dims.items() if name in outputs and outputs[name].dimensions == len(own)}
    if has_new_data:
        fixed = {dim for name in model.signature.parameters for dim in dims.get(name, ())}
        dims = {name: own for name, own in dims.items() if fixed.issuperset(own)}
    used = {dim for own in dims.values() for dim in own}
    return Naming(dims=dims, coords={dim: values for dim, values in fitted.coords.items() if dim in used})


def check_naming(request: JobRequest, model: Model, earlier: Naming) -> Naming:
    """Return the request's naming, laid over an earlier one and over the model's own axes."""
    declared = model.inputs | model.signature.outputs
    for name, own in request.dims.items():
        if name not in declared:
            raise invalid_request(
                f"dims names {clip(name)}, which the model lacks. {suggestion(name, model.signature.outputs)}"
            )
        if len(own) != declared[name].dimensions:
            raise invalid_request(f"dims.{name} names {len(own)} axes, but {name} has {declared[name].dimensions}.")
    replicates = {
        f"{name}_rep": own for name, own in request.dims.items() if declared.get(f"{name}_rep") == declared[name]
    }
    usual = {name: own for name, own in model.dims.items() if request.coords.keys() & own}
    dims = earlier.dims | usual | replicates | request.dims
    used = {dim for own in dims.values() for dim in own}
    for dim, values in request.coords.items():
        if dim not in used:
            raise invalid_request(
                f"coords has {clip(dim)}, but no entry of `dims` uses it. {suggestion(dim, sorted(used))}"
            )
        if len(set(map(str, values))) < len(values):
            raise invalid_request(f"coords.{clip(dim)} repeats a value, so two elements would have one label.")
    return Naming(dims=dims, coords=earlier.coords | request.coords)

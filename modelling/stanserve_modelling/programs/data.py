"""Checks a job's data and initial values against a model, before anything is queued."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import orjson

from stanserve_common.problems import Notice, StanserveError, clip, listed, nearest, suggestion
from stanserve_modelling.programs.models import Model
from stanserve_modelling.programs.values import conform

# Each input as JSON text, so that data sets can be laid over one another without being parsed again.
Data = dict[str, bytes]
_SLIP = 0.75
_MOST_SUSPECTS = 1000


@dataclass(frozen=True)
class Checked:
    data: Data
    unused: list[str]


@dataclass(frozen=True)
class Completed:
    """What one job adds to the data that it has so far, and what its user is told of that."""

    data: Data
    priors: dict[str, str]
    warnings: list[Notice]


def read(data: Mapping[str, bytes], name: str) -> Any:
    """Return the value of one input."""
    # Not orjson, which reserves twelve times the text's size at once, and reports a lack of memory as bad JSON.
    return json.loads(data[name])


def _encode(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def check_inputs(model: Model, sent: Mapping[str, Any]) -> Checked:
    declared = model.inputs
    data = {name: _encode(conform(name, sent[name], declared[name])) for name in sent if name in declared}
    return Checked(data, [name for name in sent if name not in declared])


def check_complete(model: Model, defaults: Collection[str], given: Collection[str], unused: list[str]) -> list[Notice]:
    """Refuse data that lacks an input, or in which a slip would leave a default in force unnoticed."""
    absent = [name for name in model.inputs if name not in given]
    suspects = list(islice(unused, _MOST_SUSPECTS))
    if missing := [name for name in absent if name not in defaults and name not in model.derived]:
        slip = nearest(missing[0], suspects, _SLIP)
        advice = f"Is {clip(slip)} meant to be {missing[0]}?" if slip else "Add it to `data`."
        detail = f"The data lacks {listed(missing)}, which the model declares. {advice}"
        raise StanserveError("invalid_data", detail, variable=missing[0])
    for name in suspects:
        if meant := nearest(name, absent, _SLIP):
            detail = f"The model has no input {clip(name)}. Did you mean {meant}? If not, leave it out."
            raise StanserveError("invalid_data", detail, variable=meant)
    if not unused:
        return []
    return [Notice(code="unused_data", message=f"The model does not declare {listed(unused)}; it was ignored.")]


def check_parameters(model: Model, sent: Mapping[str, Any], field: str) -> dict[str, Any]:
    """Values for some of a model's parameters, as plain JSON."""
    parameters = model.signature.parameters
    values = {}
    try:
        for name, value in sent.items():
            if name not in parameters:
                whole = " Give a container whole, as a list." if "[" in name else ""
                detail = f"{clip(name)} is not a parameter. {suggestion(name, parameters)}{whole}"
                raise StanserveError("invalid_data", detail)
            values[name] = orjson.loads(_encode(conform(name, value, parameters[name])))
    except StanserveError as error:
        raise StanserveError("invalid_data", f"In {field}: {error}", variable=error.problem.variable) from None
    return values


def to_json(data: Data, apart: Collection[str] = ()) -> bytes:
    """The values of the inputs that are `apart` get lines of their own."""
    pieces = []
    for name, value in data.items():
        around = b"\n" * (name in apart)
        pieces += [b",", b'"%s":' % name.encode(), around, value, around]
    return b"".join([b"{", *pieces[1:], b"}"])  # A large value is copied only once.

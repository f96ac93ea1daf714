"""Writes a request as JSON, with NumPy's and pandas's values as Stan's JSON has them."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from stanserve.errors import InvalidData
from stanserve_common.tables.cells import is_packed
from stanserve_common.tables.table import is_time, time_refusal


class _Unsendable(Exception):
    """A value that has no form in Stan's JSON."""

    def __init__(self, value: Any, holds_times: bool) -> None:
        super().__init__()
        self.type_name = type(value).__name__
        self.holds_times = holds_times


def as_duration(value: float | str | timedelta) -> float | str:
    """Return a duration as the service reads it: seconds, or text such as "30d"."""
    return value.total_seconds() if isinstance(value, timedelta) else value


def to_json(request: Any) -> str:
    """Return the request's JSON, or raise InvalidData naming the variable that cannot be sent."""
    try:
        return _dump(request)
    except _Unsendable as error:
        name = _culprit(request, "The request")
        other = f"{name} holds a {error.type_name}, which cannot be sent as Stan data."
        detail = time_refusal(name) if error.holds_times else other
        raise InvalidData({"code": "invalid_data", "detail": detail, "variable": name}) from None


def _dump(value: Any) -> str:
    return json.dumps(value, default=_plain, separators=(",", ":"))


def _plain(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    # This comes first because NumPy turns nanoseconds, months and years into plain integers.
    if is_time(value) or getattr(dtype, "kind", None) in ("m", "M"):
        raise _Unsendable(value, holds_times=True)
    if isinstance(value, complex):
        return [value.real, value.imag]
    if fields := getattr(dtype, "names", None):  # A structured array holds tuples.
        return list(value) if value.ndim else {str(number): value[name] for number, name in enumerate(fields, 1)}
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range) or is_packed(value):
        return list(value)
    if type(value).__name__ == "NAType":
        return None
    raise _Unsendable(value, holds_times=False)


def _culprit(value: Any, name: str) -> str:
    """Return the innermost name above the first value that cannot be sent. A tuple's slots are not names."""
    parts = value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        try:
            _dump(part)
        except _Unsendable:
            return _culprit(part, name if str(key).isdigit() else str(key))
    return name

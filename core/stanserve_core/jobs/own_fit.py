"""The line by which an item of a batch names a fit of its own, where the batch's task has none."""

from pydantic import TypeAdapter

from stanserve_core.jobs.records import Record
from stanserve_modelling.programs.data import Data

_LINE = ".fit"
_RECORD = TypeAdapter(Record)


def fit_line(fit: Record) -> Data:
    return {_LINE: _RECORD.dump_json(fit, exclude={"job": {"progress": {"chains"}, "priors": True}})}


def fit_in(data: Data) -> Record | None:
    return _RECORD.validate_json(data[_LINE]) if _LINE in data else None

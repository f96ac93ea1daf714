"""Decides what a row that is taken by its position means: an origin to hold, or a series' own value to follow."""

from collections.abc import Mapping

from stanserve_modelling.programs.prediction.dependence import FixedRow, Hold, Meeting, Summary, Value
from stanserve_modelling.programs.prediction.tracing import OUTPUT_BLOCKS, Trace


class FixedRows:
    """An origin is a row of a predictor that the program applies to that same predictor's rows, as in `t - t[1]`."""

    def __init__(self, traced: Trace, row_axes: Mapping[str, int]) -> None:
        results = [traced.target, *(traced.values[name] for name in traced.program.declarations(*OUTPUT_BLOCKS))]
        self._outcomes = {name for value in results for name in value.outcomes}
        inputs = traced.program.declarations("data")
        self._lengths = {name: str(each.sizes[row_axes.get(name, 0)]) for name, each in inputs.items() if each.sizes}
        self._origins = {
            _identity(each.row)
            for value in results
            for each in value.meetings
            if each.rows_of in each.row.inputs and not self._is_state(each.row)
        }

    def holds(self, value: Value) -> set[Hold]:
        """The origins that a value depends on and, without an expression, the rows that could be meant either way."""
        rows = value.fixed_rows | {each.row for each in value.meetings}
        origins = {row for row in rows if _identity(row) in self._origins and not row.varies}
        doubtful = {
            each.row for each in value.meetings if each.row not in origins and self._is_doubtful(each, bool(origins))
        }
        return {Hold(_summary(row), row.expression) for row in origins} | {
            Hold(_summary(row), None) for row in doubtful
        }

    def _is_state(self, row: FixedRow) -> bool:
        """Whether it is a value of the series that is modelled, or of the model's own course."""
        return row.varies or bool(row.inputs & self._outcomes)

    def _is_doubtful(self, meeting: Meeting, has_origin: bool) -> bool:
        row = meeting.row
        if self._is_state(row):
            # In y[1] * exp(r * (t - t[1])), the new y[1] with the fit's t[1] would be neither old nor new.
            return has_origin or (meeting.is_centring and meeting.rows_of in row.inputs)
        # `stop - start[1]` needs the fit's value, and `dose[1] * exp(-k * t)` the new one. An input of another
        # length is a list of settings, or a history that is forecast from.
        return self._lengths[meeting.rows_of] in {self._lengths[name] for name in row.inputs}


def _identity(row: FixedRow) -> tuple[frozenset[str], str]:
    return row.inputs, row.position


def _summary(row: FixedRow) -> Summary:
    return Summary(row.text, row.inputs, is_fixed_row=True)

"""What a value depends on, and how each of Stan's operations passes that on.

A *summary* is a value computed across the rows of replaced data, such as a mean. A *statistic* is a value made only of
summaries and constants. Where a statistic meets anything else, that use of it is a *hold*: a place where the program
can be made to use the value that it had in the fit.

A *fixed row* is one that is taken by its position, such as the first or the last, and not by a loop's turn. An
operation that joins it to all the rows of some input is a *meeting*. `fixed_rows` decides what each meeting means.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from stanserve_modelling.programs.prediction.syntax import Expression, Kind, Statement

_SIZES = {"size": 0, "rows": 0, "cols": 1, "dims": 0}
_WINDOWS = ("head", "tail", "segment", "sub_col")
_JOINING = ("append_row", "append_col", "append_array")
_ALONG = {"columns_dot_product": 0, "columns_dot_self": 0, "rows_dot_product": 1, "rows_dot_self": 1, "crossprod": 0}
# Each part of these functions' results depends on all the rows of their argument, and none is a centre or a scale.
_MIXING = "qr qr_Q qr_R qr_thin qr_thin_Q qr_thin_R svd svd_U svd_V sort_asc sort_desc softmax log_softmax".split()
_SUMMARISING = ("quantile", "singular_values", "quad_form", "quad_form_sym")
_DENSITIES = ("_lpdf", "_lupdf", "_lpmf", "_lupmf", "_lcdf", "_lccdf")


@dataclass(frozen=True)
class Summary:
    text: str  # The expression, or the variable that a loop adds up.
    inputs: frozenset[str]
    # A whole number that counts rows. As a size, an index or a condition it is bookkeeping, and must follow the data.
    is_tally: bool = field(default=False, compare=False)
    is_fixed_row: bool = False


@dataclass(frozen=True)
class Hold:
    """One use of a statistic. Without an expression, there is no way to give it the fit's value."""

    summary: Summary
    expression: Expression | None


@dataclass(frozen=True)
class FixedRow:
    text: str
    inputs: frozenset[str]
    position: str  # The same wherever the program takes this row of these inputs, under whatever name.
    varies: bool
    expression: Expression | None


@dataclass(frozen=True)
class Meeting:
    row: FixedRow
    rows_of: str  # The input whose rows it meets.
    is_centring: bool  # Whether they are measured from it by `-` or `/`, with no parameter added to it.


@dataclass(frozen=True)
class Value:
    inputs: frozenset[str] = frozenset()  # The replaced inputs that it depends on.
    row_axes: frozenset[int] = frozenset()  # Those of its axes that run over rows.
    of_one_row: bool = False
    counts_rows: bool = False
    varies: bool = False  # From draw to draw.
    summaries: frozenset[Summary] = frozenset()  # Those that it is a statistic of.
    holds: frozenset[Hold] = frozenset()
    tested: frozenset[Hold] = frozenset()  # The statistics in the conditions under which it was computed.
    # The summaries that have been applied to rows, as a centre or a scale is.
    applied: frozenset[Summary] = frozenset()
    # Means and sds, over rows, of something that varies; and those that its rows have been centred or scaled by.
    moments: frozenset[Summary] = frozenset()
    recentred: frozenset[Summary] = frozenset()
    outcomes: frozenset[str] = frozenset()  # The inputs whose density it holds.
    measures: frozenset[str] = frozenset()  # Whether that is a "density" or a "probability".
    trials: frozenset[str] = frozenset()  # The inputs that give a binomial's trials.
    rows_of: frozenset[str] = frozenset()  # The inputs whose rows it runs over, along an axis or turn by turn.
    moves: frozenset[Statement] = frozenset()  # The loops with whose turns it changes.
    fixed_rows: frozenset[FixedRow] = frozenset()  # Those that have not met any rows yet.
    meetings: frozenset[Meeting] = frozenset()
    # The variables whose value from a loop's previous turn it depends on, and the loops that have been adding to it.
    carried: frozenset[tuple[Statement, str]] = frozenset()
    growing: frozenset[Statement] = frozenset()

    @property
    def has_rows(self) -> bool:
        return self.of_one_row or bool(self.row_axes)

    @property
    def is_constant(self) -> bool:
        """Whether it is the same for all rows and draws, as a statistic is."""
        return not (self.has_rows or self.varies or self.holds)


_FIELDS = [each.name for each in fields(Value)]


def combine(values: Sequence[Value], expressions: Sequence[Expression | None] = (), **changes: Any) -> Value:
    """The value of an operation on some values, each given by an expression. `changes` overrule what they pass on."""
    merged = {name: getattr(Value, name) for name in _FIELDS}
    for value in values:
        for name in _FIELDS:
            merged[name] |= getattr(value, name)
    result = Value(**merged | changes)
    if result.fixed_rows and result.rows_of:
        # Put among its own input's rows, as at the start of a lagged series, it is just one of them.
        apart = frozenset(row for row in result.fixed_rows if not row.inputs & result.rows_of)
        result = replace(result, fixed_rows=apart)
    if result.is_constant:
        return result
    holds = set(result.holds)
    for index, value in enumerate(values):
        holds |= holds_of(value, expressions[index] if index < len(expressions) else None)
    counts_rows = result.counts_rows and not result.summaries
    if result.has_rows and any(value.counts_rows and not value.summaries for value in values):
        # As in x * n / sum(x): the fit's sum with the new n would be neither old nor new.
        holds |= {Hold(hold.summary, None) for hold in holds}
    met = result.summaries | {hold.summary for hold in result.tested}
    applied = result.applied | met if result.has_rows else result.applied
    return replace(result, summaries=frozenset(), holds=frozenset(holds), applied=applied, counts_rows=counts_rows)


def meet(values: Sequence[Value], *, is_centring: bool = False) -> list[Value]:
    """The operands of an operation, once the fixed rows of each have met the rows of the others."""
    met = list(values)
    for place, value in enumerate(values):
        others = [*values[:place], *values[place + 1 :]] if value.fixed_rows else []
        if names := {name for other in others for name in other.rows_of}:
            meetings = {
                Meeting(row, name, is_centring and row.varies == value.varies)
                for row in value.fixed_rows
                for name in names
            }
            is_spread = not value.moves and any(other.row_axes for other in others)
            of_one_row = value.of_one_row and not is_spread
            met[place] = replace(
                value, fixed_rows=frozenset(), meetings=value.meetings | meetings, of_one_row=of_one_row
            )
    return met


def as_fixed_row(value: Value, whole: Value, text: str, position: str, expression: Expression | None) -> Value:
    """Mark a value that was taken from the rows of `whole` as no longer running over them."""
    value = replace(value, rows_of=frozenset())
    if not (inputs := whole.rows_of & whole.inputs):
        return value
    # The first of `t - t[1]` is not the first of `t`.
    position = text if whole.meetings or whole.holds else position
    return replace(value, fixed_rows=value.fixed_rows | {FixedRow(text, inputs, position, whole.varies, expression)})


def as_own_row(value: Value) -> Value:
    """A fixed row that starts a series is that series' own, and stands for no others."""
    inputs = {name for row in value.fixed_rows for name in row.inputs}
    return replace(value, fixed_rows=frozenset(), rows_of=value.rows_of | inputs)


def _taken(node: Expression, result: Value, whole: Value, places: Sequence[tuple[Expression, Value]]) -> Value:
    """Finish a value that takes one row, or a few, at these places."""
    moves = frozenset().union(whole.moves if whole.of_one_row else (), *(value.moves for _, value in places))
    if moves or result.row_axes or any(value.varies for _, value in places):
        return replace(result, moves=moves)
    position = ", ".join("end" if value.counts_rows else str(part) for part, value in places)
    return as_fixed_row(replace(result, moves=moves), whole, str(node), position, node)


def holds_of(value: Value, expression: Expression | None) -> frozenset[Hold]:
    is_whole = expression is not None and expression.kind.base == "int"
    return frozenset(Hold(each, None if each.is_tally and is_whole else expression) for each in value.summaries)


def settle(value: Value, expression: Expression | None) -> Value:
    """The value with its statistic, if it is one, marked as held at this expression."""
    if not value.summaries:
        return value
    return replace(value, summaries=frozenset(), holds=value.holds | holds_of(value, expression), counts_rows=False)


def as_bookkeeping(value: Value) -> Value:
    """What an index or a condition passes on."""
    return replace(
        value,
        counts_rows=False,
        summaries=frozenset(each for each in value.summaries if not each.is_tally),
        holds=frozenset(hold for hold in value.holds if not hold.summary.is_tally),
    )


def as_condition(value: Value, expression: Expression) -> Value:
    """What the statements that run under a condition take from it."""
    value = as_bookkeeping(value)
    tested = value.tested | holds_of(value, expression)
    return replace(
        value, summaries=frozenset(), tested=tested, row_axes=frozenset(), rows_of=frozenset(), moves=frozenset()
    )


def across_rows(value: Value, text: str, is_tally: bool = False) -> Value:
    """The result of reducing a value's rows to something that has none."""
    if value.varies or not value.inputs:
        # A total of predictions is meant to cover the new rows.
        total = replace(value, row_axes=frozenset(), rows_of=frozenset(), recentred=frozenset())
        return replace(total, counts_rows=is_tally and not value.varies)
    summary = Summary(text, value.inputs, is_tally)
    kept = Value(value.inputs, counts_rows=is_tally, carried=value.carried, growing=value.growing)
    if value.of_one_row:
        return replace(kept, of_one_row=True, holds=frozenset({Hold(summary, None)}))
    return replace(kept, summaries=frozenset({summary}))


def index(node: Expression, whole: Value, indices: Sequence[Value]) -> Value:
    axes, kept, of_one_row = set(), 0, whole.of_one_row
    places = []
    for axis, (part, value) in enumerate(zip(node.parts[1:], indices, strict=True)):
        # A window of a few rows, such as the latest, counts as one row.
        is_window = part.form == "range" and not value.row_axes
        picks_by_row = part.form != "range" and value.row_axes
        if part.kind.rank and (picks_by_row or (axis in whole.row_axes and not is_window)):
            axes.add(kept)
        elif axis in whole.row_axes:
            of_one_row = True
            places.append((part, value))
        of_one_row |= value.of_one_row
        kept += part.kind.rank
    axes |= {axis - len(indices) + kept for axis in whole.row_axes if axis >= len(indices)}
    values = [whole, *map(as_bookkeeping, indices)]
    result = combine(values, node.parts, row_axes=frozenset(axes), of_one_row=of_one_row)
    return _taken(node, result, whole, places) if places else result


def index_range(node: Expression, bounds: Sequence[Value], sizes: frozenset[str]) -> Value:
    """A range has a row axis unless it is a window, which moves with a loop or with the end of the data."""
    none: frozenset[Any] = frozenset()
    value = combine([replace(bound, summaries=none, holds=none, fixed_rows=none, rows_of=none) for bound in bounds])
    moves = value.of_one_row or (node.name.startswith("{}") and bounds[0].counts_rows)
    is_single = len(bounds) == 2 and str(node.parts[0]) == str(node.parts[1])
    is_window = is_single or (moves and value.inputs <= sizes)
    return replace(value, row_axes=frozenset() if is_window else frozenset({0}))


def operate(node: Expression, values: Sequence[Value]) -> Value:
    kinds = [part.kind for part in node.parts]
    if node.name == "'" and node.kind.rank == 2:
        return replace(values[0], row_axes=frozenset(1 - axis for axis in values[0].row_axes))
    if node.name == "?":
        return combine([as_bookkeeping(values[0]), *values[1:]], node.parts)
    values = meet(values, is_centring=node.name in ("-", "/", "./"))
    if node.name == "*" and all(kind.rank for kind in kinds):
        return _matrix_product(node, *values)
    result = combine(values, node.parts)
    if node.name in ("-", "/", "./") and values[0].has_rows:
        return replace(result, recentred=result.recentred | values[1].moments)
    return result


def _matrix_product(node: Expression, left: Value, right: Value) -> Value:
    first, second = (part.kind for part in node.parts)
    # Vectors are seen as matrices of one column or row.
    left_axes = {axis + first.base.endswith("row_vector") for axis in left.row_axes}
    right_axes = {axis + second.base.endswith("row_vector") for axis in right.row_axes}
    axes = ({0} & left_axes) | {node.kind.rank - 1 for _ in {1} & right_axes}
    result = combine([left, right], node.parts)
    if not axes and (1 in left_axes or 0 in right_axes):
        return across_rows(result, str(node))
    return replace(result, row_axes=frozenset(axes))


def call_builtin(node: Expression, values: Sequence[Value], sizes: frozenset[str]) -> Value:
    name, rank = node.name, node.kind.rank
    if name in _SIZES or name == "num_elements":
        axes = values[0].row_axes
        along_rows = _SIZES.get(name) in axes or (axes and (node.parts[0].kind.rank == 1 or name == "num_elements"))
        return Value(inputs=values[0].inputs & sizes, counts_rows=True) if along_rows else Value()
    if name in ("col", "row"):
        return _slice(node, *values)

    axes, whole = _result_axes(node, values), values[0] if values else Value()
    window = _window(node, values, sizes)
    # A whole number that goes into making a container is a size or a place, unless it is what is repeated.
    values = [
        replace(value, fixed_rows=frozenset()) if rank and _is_whole(part) and (place or name[:4] != "rep_") else value
        for place, (part, value) in enumerate(zip(node.parts, values, strict=True))
    ]
    if name not in _JOINING:
        values = meet(values, is_centring=name in ("subtract", "divide", "elt_divide"))
    if rank:  # A count of rows that goes into making a container is its size.
        values = [
            _as_size(value) if value.counts_rows and _is_whole(part) else value
            for part, value in zip(node.parts, values, strict=True)
        ]
    result = with_outcome(node, values, combine(values, node.parts, row_axes=axes))
    if name.endswith("_rng") or name == "target":
        return combine([result, Value(varies=True)], [node])
    if not axes:
        return result
    if window:
        return _taken(node, replace(result, row_axes=frozenset(), of_one_row=True), whole, window)
    if name in _MIXING and result.inputs and not result.varies:
        return replace(result, holds=result.holds | {Hold(Summary(str(node), result.inputs), None)})
    if name in _ALONG and _ALONG[name] + node.parts[0].kind.rank - 2 not in values[0].row_axes | values[-1].row_axes:
        return result
    if rank and name not in _ALONG and name not in _SUMMARISING:
        return result
    reduced = across_rows(result, str(node), is_tally=node.kind.base == "int" and name == "sum")
    if name in ("mean", "sd") and result.varies and result.inputs:
        return replace(reduced, moments=frozenset({Summary(str(node), result.inputs)}))
    return reduced


def _window(node: Expression, values: Sequence[Value], sizes: frozenset[str]) -> list[tuple[Expression, Value]]:
    """The arguments that place a window, if the call takes only a few of the rows."""
    arguments = list(zip(node.parts, values, strict=True))
    if node.name == "sub_row" and values[0].row_axes == {0}:
        return arguments[1:2]
    if node.name == "block" and len(values[0].row_axes) == 1:
        places = arguments[1 + min(values[0].row_axes) :: 2]
    elif node.name in _WINDOWS:
        places = arguments[1::2] if node.name == "sub_col" else arguments[1:]
    else:
        return []
    length = places[-1][1]
    if length.inputs - sizes or length.counts_rows:
        return []
    return [(places[0][0], replace(length, counts_rows=True))] if node.name == "tail" else places


def _slice(node: Expression, matrix: Value, position: Value) -> Value:
    """Treat `col(m, k)` as `m[ : , k]`, and `row(m, i)` as `m[i]`."""
    if node.name == "row":
        return index(node, matrix, [position])
    every = Expression("range", ":", ":", kind=Kind("int", 1))
    written = replace(node, parts=[node.parts[0], every, node.parts[1]])
    return index(written, matrix, [Value(row_axes=frozenset({0})), position])


def _is_whole(node: Expression) -> bool:
    return node.kind == Kind("int")


def _as_size(value: Value) -> Value:
    return Value(inputs=value.inputs, of_one_row=value.of_one_row, varies=value.varies, moves=value.moves)


def _result_axes(node: Expression, values: Sequence[Value]) -> frozenset[int]:
    axes: set[int] = set()
    for number, (part, value) in enumerate(zip(node.parts, values, strict=True)):
        if part.kind.rank == node.kind.rank:
            axes |= value.row_axes
        elif value.row_axes:
            axes.add(int(node.kind.rank == 2 and part.kind.base == "row_vector"))
        elif value.counts_rows and node.kind.rank and _is_whole(part) and node.name not in _WINDOWS:
            is_columns = node.name == "rep_matrix" and (number == 2 or node.parts[0].kind.base == "vector")
            axes.add(int(is_columns))
    return frozenset(axes)


def with_outcome(node: Expression, values: Sequence[Value], result: Value) -> Value:
    """Note the inputs that a call gives the density of, if it is a density of data."""
    if not node.name.endswith(_DENSITIES) or values[0].varies or not values[0].inputs:
        return result
    if node.name.endswith("pmf"):
        result = replace(result, measures=frozenset({"probability"}))
    elif node.name.endswith("pdf") and not (node.form == "function" and result.measures):
        # A function of reals must be named _lpdf, even if all that it calls is a probability.
        result = replace(result, measures=frozenset({"density"}))
    if node.form == "builtin" and node.name.startswith(("binomial_", "beta_binomial_")):
        result = replace(result, trials=result.trials | values[1].inputs)
    return replace(result, outcomes=result.outcomes | values[0].inputs)

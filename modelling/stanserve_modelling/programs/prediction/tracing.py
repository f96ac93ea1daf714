"""Follows replaced data through a program, statement by statement, to find what each output depends on."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stanserve_modelling.programs.compiler import Stanc
from stanserve_modelling.programs.models import Model
from stanserve_modelling.programs.prediction import dependence
from stanserve_modelling.programs.prediction.dependence import (
    Value,
    across_rows,
    as_bookkeeping,
    as_condition,
    combine,
    settle,
)
from stanserve_modelling.programs.prediction.syntax import (
    BLOCKS,
    Expression,
    Function,
    Program,
    Statement,
    read_program,
)

OUTPUT_BLOCKS = ("parameters", "transformed parameters", "generated quantities")
# About two seconds' work. Loops within loops, and functions that call others, can multiply it without end.
_MOST_STEPS = 150_000
_LARGEST_TREE = 15_000_000
RowChooser = Callable[[Program], Mapping[str, int]]


class TooIntricate(Exception):
    """The program is too large, or takes too long to follow."""


def trace(stanc: Stanc, model: Model, replaced: frozenset[str], rows: RowChooser) -> "Trace":
    """Follow the replaced inputs through a model's program."""
    printed = stanc.syntax_tree(model.current_source)
    if printed is None or len(printed) > _LARGEST_TREE:
        raise TooIntricate
    try:
        program = read_program(printed)
        return Trace(program, replaced, rows(program))
    except RecursionError:
        raise TooIntricate from None


@dataclass
class _Scope:
    """The variables of the program's blocks, or of one call of a function."""

    values: dict[str, Value] = field(default_factory=dict)
    returned: Value = field(default_factory=Value)


class Trace:
    """What each variable depends on at the program's end, given the inputs that were replaced.

    `row_axes` has the axis that runs over rows for each replaced container.
    """

    def __init__(self, program: Program, replaced: frozenset[str], row_axes: Mapping[str, int]) -> None:
        self.program = program
        self.target = Value(varies=True)
        # Each call has a copy of its function, since what must be held in it depends on the arguments.
        self.callees: dict[Expression, Function] = {}
        # The loops and branches that take another course with the new data than with the fit's.
        self.diverging: set[Statement] = set()
        self._scope = _Scope()
        self._calling: list[Function] = []
        self._outputs = program.declarations(*OUTPUT_BLOCKS).keys()
        self._steps = 0
        inputs = program.declarations("data")
        row_counts = [inputs[name].sizes[axis] for name, axis in row_axes.items()]
        self._sizes = frozenset(node.name for size in row_counts for node in size.walk() if node.name in inputs)
        self._sizes -= {name for name in self._sizes if inputs[name].sizes}

        for name, declared in inputs.items():
            own = frozenset({name} & replaced)
            axes = self._row_axes(declared.sizes) | ({row_axes[name]} if name in row_axes else set())
            is_count = name in self._sizes
            self.values[name] = Value(
                own,
                axes,
                of_one_row=bool(own) and not axes and not is_count,
                counts_rows=is_count,
                rows_of=frozenset({name} if axes else ()),
            )
        for block in BLOCKS[1:]:
            self._run(program.blocks[block], Value())
            if block == "parameters":
                self.values.update(
                    {name: replace(self.values[name], varies=True) for name in program.declarations(block)}
                )

    @property
    def values(self) -> dict[str, Value]:
        return self._scope.values

    def _row_axes(self, sizes: Sequence[Expression]) -> frozenset[int]:
        return frozenset(axis for axis, size in enumerate(sizes) if self._evaluate(size).counts_rows)

    def _evaluate(self, node: Expression) -> Value:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooIntricate
        parts = [self._evaluate(part) for part in node.parts]
        match node.form:
            case "variable" | "counter":
                return self.values.get(node.name, Value())  # A function that is passed by name has none.
            case "operator":
                return dependence.operate(node, parts)
            case "index":
                return dependence.index(node, parts[0], parts[1:])
            case "range":
                return dependence.index_range(node, parts, self._sizes)
            case "builtin":
                return dependence.call_builtin(node, parts, self._sizes)
            case "function":
                return dependence.with_outcome(node, parts, self._call(node, parts))
        if node.name == "slot" and not node.kind.rank and parts[0].row_axes:
            return replace(parts[0], row_axes=frozenset(), of_one_row=True)
        value = combine(dependence.meet(parts), node.parts)
        is_list = node.name != "slot" and node.kind.rank
        return replace(value, row_axes=frozenset(axis + 1 for axis in value.row_axes)) if is_list else value

    def _call(self, node: Expression, arguments: list[Value]) -> Value:
        together = combine(dependence.meet(arguments), node.parts)
        function = self._overload(node)
        if function in self._calling or not (together.inputs or together.has_rows or together.counts_rows):
            return combine([together, Value(varies=node.name.endswith("_rng"))], [node])
        if node not in self.callees:
            self.callees[node] = copy.deepcopy(function)
        if not together.is_constant:
            arguments = list(map(settle, arguments, node.parts))
        outer, self._scope = self._scope, _Scope(dict(zip(function.arguments, arguments, strict=True)))
        self._calling.append(function)
        self._run(self.callees[node].body, Value())
        result, self._scope = self._scope.returned, outer
        self._calling.pop()
        if together.is_constant and together.summaries and not result.is_constant:
            # The statistic goes in whole, and comes out spread over rows or draws.
            return replace(result, holds=frozenset().union(*map(dependence.holds_of, arguments, node.parts)))
        return result if result.is_constant else replace(result, applied=result.applied | together.applied)

    def _overload(self, node: Expression) -> Function:
        name = node.name.replace("_lupdf", "_lpdf").replace("_lupmf", "_lpmf")
        named = [
            each for each in self.program.functions if each.name == name and len(each.arguments) == len(node.parts)
        ]

        def fit(function: Function) -> list[int]:
            pairs = list(zip(function.arguments.values(), (part.kind for part in node.parts), strict=True))
            return [sum(kind.rank == given.rank for kind, given in pairs), sum(kind == given for kind, given in pairs)]

        return max(named, key=fit)

    def _run(self, statements: Sequence[Statement], control: Value) -> Value:
        """`control` is what decides whether the statements run. Return it, with the conditions of any jumps."""
        for statement in statements:
            values = [self._evaluate(part) for part in statement.parts]
            match statement.form:
                case "declare":
                    assert statement.declared
                    self.values[statement.name] = Value(row_axes=self._row_axes(statement.declared.sizes))
                case "assign":
                    for target in statement.targets:
                        self._assign(statement, target, values[1], control)
                case "block":
                    control = self._run(statement.bodies[0], control)
                case "if":
                    control = self._branch(statement, values[0], control)
                case "for" | "foreach" | "while":
                    self._loop(statement, values, control)
                case "return" if values:
                    returned = combine([values[0], control], statement.parts)
                    self._scope.returned = combine([returned, self._scope.returned], statement.parts)
                case "target":
                    self.target = combine([values[0], self.target, control], statement.parts)
        return control

    def _assign(self, statement: Statement, target: Expression, value: Value, control: Value) -> None:
        name, source = target.root, statement.parts[1]
        old = self.values[name]
        is_copy = source.form in ("variable", "index")
        carried = control.carried if is_copy else control.carried | value.carried
        is_one_row = not value.row_axes
        value = combine([value, control], [source])
        if not old.row_axes:
            value = replace(value, growing=value.growing | {loop for loop, variable in carried if variable == name})
        if target.form == "variable":
            value = combine([value], [source], row_axes=value.row_axes | old.row_axes)
        else:
            indices = [
                self._evaluate(part) for node in target.walk() if node.form == "index" for part in node.parts[1:]
            ]
            where = combine([as_bookkeeping(replace(each, row_axes=frozenset())) for each in indices])
            if old.row_axes and is_one_row and not where.moves:
                value = dependence.as_own_row(value)
            value = combine([value, where, old], [source], row_axes=old.row_axes or value.row_axes)
            if old.row_axes:  # Rows that are filled one by one make a whole again.
                value = replace(value, of_one_row=False, counts_rows=False, moves=frozenset())
        is_output = name in self._outputs and not self._calling
        self.values[name] = settle(value, source) if is_output and not value.growing else value

    def _branch(self, statement: Statement, condition: Value, control: Value) -> Value:
        if condition.inputs or not condition.is_constant:
            self.diverging.add(statement)
        within = combine([as_condition(condition, statement.parts[0]), control])
        before = dict(self.values)
        self._run(statement.bodies[0], within)
        for name in self._set_in_one_turn(statement) & before.keys():
            value = replace(self.values[name], moves=frozenset())
            self.values[name] = dependence.as_fixed_row(value, value, name, name, None)
        taken, self._scope.values = self.values, before
        for otherwise in statement.bodies[1:]:
            self._run(otherwise, within)
        self._merge(taken)
        return within if any(each.form in ("return", "jump") for each in statement.walk()) else control

    def _set_in_one_turn(self, branch: Statement) -> set[str]:
        """The variables that a loop sets only in a branch such as `if (i == 1)`."""
        condition = branch.parts[0]
        loops = [self._evaluate(side).moves for side in condition.parts] if condition.name == "==" else []
        if sum(map(bool, loops)) != 1 or not any(side.form == "counter" for side in condition.parts):
            return set()
        own = {step for each in branch.bodies[0] for step in each.walk() if step.form == "assign"}
        every = {step for moves in loops for loop in moves for step in loop.walk() if step.form == "assign"}
        names = {target.name for step in own for target in step.targets if target.form == "variable"}
        return names - {target.root for step in every - own for target in step.targets}

    def _loop(self, statement: Statement, bounds: list[Value], control: Value) -> None:
        extent = combine(bounds)
        over_rows = _runs_over_rows(statement, bounds)
        if extent.inputs or extent.has_rows or extent.varies or any(each.form == "jump" for each in statement.walk()):
            self.diverging.add(statement)
        # How many turns a loop takes is bookkeeping, like a size.
        turn = Value(extent.inputs, of_one_row=extent.has_rows or extent.counts_rows, varies=extent.varies)
        within = combine([control, Value(turn.inputs & self._sizes, of_one_row=over_rows)])
        if statement.form == "foreach":
            turn = replace(bounds[0], row_axes=frozenset(), of_one_row=bounds[0].has_rows)
        turn = replace(turn, moves=extent.moves | {statement})
        targets = [target for each in statement.walk() if each.form == "assign" for target in each.targets]
        changed = {target.root for target in targets}
        changed = (changed & self.values.keys()) - {each.name for each in statement.walk()}
        # What each turn replaces whole is the state of a recursion, as in `previous = t[i]`.
        replaced = {target.name: target.kind for target in targets if target.form == "variable"}
        states = {name for name in changed & replaced.keys() if not self.values[name].row_axes}
        stepped = states if over_rows else {name for name in states if name not in _only_added_to(statement)}

        before = None
        while before != {name: self.values[name] for name in changed}:
            before = {name: self.values[name] for name in changed}
            for name in changed if over_rows else ():
                self.values[name] = replace(before[name], carried=before[name].carried | {(statement, name)})
            for name in states:
                state = dependence.as_own_row(self.values[name]) if name in stepped else self.values[name]
                self.values[name] = replace(state, moves=state.moves | {statement})
            self.values[statement.name] = turn
            if statement.form == "while":
                within = combine([as_condition(self._evaluate(statement.parts[0]), statement.parts[0]), within])
            within = self._run(statement.bodies[0], within)
            self._merge(before)
        for name in changed:
            value = self._after_loop(statement, name, control)
            if name in states and not replaced[name].rank and not value.moves:
                value = dependence.as_fixed_row(value, value, name, name, None)  # It is left with its last turn's.
            self.values[name] = value

    def _after_loop(self, loop: Statement, name: str, control: Value) -> Value:
        """A variable that a loop has added its rows to is a summary of them."""
        value = self.values[name]
        is_total = loop in value.growing and not value.row_axes
        carried = frozenset(each for each in value.carried if each[0] is not loop)
        value = replace(value, carried=carried, growing=value.growing - {loop}, moves=value.moves - {loop})
        if not is_total:
            return value
        targets = [target for each in loop.walk() if each.form == "assign" for target in each.targets]
        steps = [each.parts[1].name for each in loop.walk() if each.form == "assign" and each.targets[0].root == name]
        is_tally = "+" in steps and all(target.kind.base == "int" for target in targets if target.root == name)
        return across_rows(replace(value, of_one_row=control.of_one_row), name, is_tally)

    def _merge(self, other: Mapping[str, Value]) -> None:
        """Let each variable depend on all that it did along either of two paths."""
        for name, value in other.items():
            if self.values.get(name, value) != value:
                self.values[name] = combine([self.values[name], value], counts_rows=False)


def _only_added_to(loop: Statement) -> set[str]:
    """The variables whose every new value in a loop is made from their last."""
    steps = [each for each in loop.walk() if each.form == "assign"]
    fresh = {
        each.targets[0].root for each in steps if each.targets[0].root not in {n.name for n in each.parts[1].walk()}
    }
    return {each.targets[0].root for each in steps} - fresh


def _runs_over_rows(loop: Statement, bounds: Sequence[Value]) -> bool:
    if loop.form == "foreach":
        return bool(bounds[0].row_axes)
    if loop.form == "while":
        return bounds[0].counts_rows
    return bounds[1].counts_rows and not bounds[0].counts_rows

"""Rewrites a program so that chosen statistics take the values that they had in the fit.

The new program also reads the fit's own values of the replaced inputs. Each variable that a held statistic needs gets a
twin, which is computed from those values, in step with the original, and the statistic reads the twins.
"""

from collections.abc import Collection, Iterator, Sequence

from stanserve_modelling.programs.prediction.syntax import Expression, Function, Statement
from stanserve_modelling.programs.prediction.tracing import Trace

TWIN = "__in_fit"


class CannotHold(Exception):
    """The statistic in `args[0]` has no twin that would be right."""


def rewrite(trace: Trace, replaced: Collection[str], held: Collection[Expression]) -> tuple[str, list[str]]:
    """Return the new program, and the inputs whose twins it reads."""
    program = trace.program
    # Prediction never runs the model block, and reads parameters exactly if they have no constraints to undo.
    blocks = {name: statements for name, statements in program.blocks.items() if name != "model"}
    functions = [_Writer(trace, (), [], each.body, ()).function(each, each.name) for each in program.functions]
    writer = _Writer(trace, held, functions, [each for block in blocks.values() for each in block], replaced)
    parameters = [f"{declared.plain} {name};" for name, declared in program.declarations("parameters").items()]
    texts = {name: parameters if name == "parameters" else writer.lines(block) for name, block in blocks.items()}
    lines = [line for name, text in ({"functions": functions} | texts).items() for line in (f"{name} {{", *text, "}")]
    return "\n".join(lines), [name for name in program.declarations("data") if name in writer.twinned]


def _assigned(statements: Sequence[Statement]) -> set[str]:
    every = (each for statement in statements for each in statement.walk())
    return {target.root for each in every if each.form == "assign" for target in each.targets}


def _read(*expressions: Expression) -> set[str]:
    return {node.name for expression in expressions for node in expression.walk() if node.form == "variable"}


def _braced(head: str, bodies: Sequence[Sequence[str]]) -> list[str]:
    lines = [f"{head} {{", *bodies[0]]
    for otherwise in bodies[1:]:
        lines += ["} else {", *otherwise]
    return [*lines, "}"]


class _Writer:
    """Writes the statements of one scope: the program's blocks, or one call of a function.

    `given` are the variables that come from outside it and can have twins. It adds to `functions` a version of each
    function that has something held inside.
    """

    def __init__(
        self,
        trace: Trace,
        held: Collection[Expression],
        functions: list[str],
        statements: Sequence[Statement],
        given: Collection[str],
    ) -> None:
        self._trace = trace
        self._held = held
        self._functions = functions
        self._versions: dict[Expression, tuple[str, list[Expression]]] = {}
        statistics = [each for statement in statements for each in self._statistics(statement)]
        self.holds_any = bool(statistics or self._versions)
        self.twinned: set[str] = set()
        possible = _assigned(statements) | set(given)
        for statistic in statistics:
            needed = _read(statistic) & possible
            while needed - self.twinned:
                self.twinned |= needed
                sources = [part for each in statements for part in self._twin_parts(each)]
                if any(node.name.endswith("_rng") for source in sources for node in source.walk()):
                    raise CannotHold(statistic)
                needed = _read(*sources) & possible

    def _statistics(self, statement: Statement) -> Iterator[Expression]:
        """The expressions in a statement that are computed from twins."""
        for node in (node for each in statement.walk() for part in each.parts for node in part.walk()):
            if node in self._held:
                yield node
            elif callee := self._trace.callees.get(node):
                inner = _Writer(self._trace, self._held, self._functions, callee.body, callee.arguments)
                if inner.holds_any:
                    name = f"held{len(self._functions)}_{callee.name}"
                    self._functions.append(inner.function(callee, name))
                    pairs = zip(callee.arguments, node.parts, strict=True)
                    self._versions[node] = name, [part for argument, part in pairs if argument in inner.twinned]
                    yield from self._versions[node][1]

    def function(self, function: Function, name: str) -> str:
        def declare(argument: str, suffix: str = "") -> str:
            return f"{'data ' * (argument in function.data_only)}{function.arguments[argument]} {argument}{suffix}"

        twins = [declare(argument, TWIN) for argument in function.arguments if argument in self.twinned]
        arguments = ", ".join([*map(declare, function.arguments), *twins])
        return "\n".join([f"{function.returns} {name}({arguments}) {{", *self.lines(function.body), "}"])

    def lines(self, statements: Sequence[Statement], behind: set[str] | None = None) -> list[str]:
        """Write statements, each followed by its twin.

        A loop or a branch that diverges is written whole before its twin. Inside it, the twins of the variables that
        it assigns are `behind`.
        """
        lines = []
        for statement in statements:
            in_step = behind is None and statement not in self._trace.diverging
            head = statement.template.format(*(self._original(part, behind or set()) for part in statement.parts))
            if statement.bodies:
                inner = None if in_step else (behind or set()) | _assigned([statement])
                lines += _braced(head, [self.lines(body, inner) for body in statement.bodies])
            else:
                lines.append(head)
            if behind is None and not (in_step and statement.bodies) and statement.form != "jump":
                lines += self._twin_lines(statement)
        return lines

    def _original(self, node: Expression, behind: set[str]) -> str:
        def twin(statistic: Expression) -> str:
            if _read(statistic) & behind:
                raise CannotHold(statistic)
            return self._twin(statistic)

        if node in self._held:
            return twin(node)
        parts = [self._original(part, behind) for part in node.parts]
        if node not in self._versions:
            return node.template.format(*parts)
        name, twinned = self._versions[node]
        first, *rest = [*parts, *map(twin, twinned)]
        return (
            f"{name}({first}{' | ' if '|' in node.template else ', '}{', '.join(rest)})" if rest else f"{name}({first})"
        )

    def _twin(self, node: Expression) -> str:
        if node.form == "variable" and node.name in self.twinned:
            return node.name + TWIN
        return node.template.format(*map(self._twin, node.parts))

    def _has_twin(self, statement: Statement) -> bool:
        declared = {each.name for each in statement.walk() if each.declared}
        return bool((declared | _assigned([statement])) & self.twinned)

    def _twin_parts(self, statement: Statement) -> list[Expression]:
        """The expressions that a statement's twin evaluates."""
        if not self._has_twin(statement):
            return []
        own = [statement.declared.plain] if statement.declared else list(statement.parts)
        inner = [each for body in statement.bodies for each in body]
        jumps = [part for each in inner if _jumps(each) for step in each.walk() if step.bodies for part in step.parts]
        return own + jumps + [part for each in inner for part in self._twin_parts(each)]

    def _twin_lines(self, statement: Statement, in_loop: bool = False) -> list[str]:
        if not self._has_twin(statement) and not (in_loop and _jumps(statement)):
            return []
        if statement.declared:
            return [f"{self._twin(statement.declared.plain)} {statement.name}{TWIN};"]
        head = statement.template.format(*map(self._twin, statement.parts))
        in_loop |= statement.form in ("for", "foreach", "while")
        bodies = [[line for each in body for line in self._twin_lines(each, in_loop)] for body in statement.bodies]
        return _braced(head, bodies) if bodies else [head]


def _jumps(statement: Statement) -> bool:
    return any(each.form == "jump" for each in statement.walk())

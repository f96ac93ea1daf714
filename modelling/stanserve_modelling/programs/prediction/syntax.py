"""A Stan program as a small typed tree, read from the syntax tree that stanc prints.

Each node carries a template that writes it as Stan again, with a `{}` for each of its expressions.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[()]|[^\s()]+', re.S)
_ESCAPE = re.compile(rb"\\(\d{3}|\n *|.)")
_OPERATORS = {
    **{"Plus": "+", "PPlus": "+", "Minus": "-", "PMinus": "-", "Times": "*", "Divide": "/", "IntDivide": "%/%"},
    **{"Modulo": "%", "LDivide": "\\", "EltTimes": ".*", "EltDivide": "./", "Pow": "^", "EltPow": ".^", "Or": "||"},
    **{"And": "&&", "Equals": "==", "NEquals": "!=", "Less": "<", "Leq": "<=", "Greater": ">", "Geq": ">="},
    "PNot": "!",
}
_RANGES = {"All": ":", "Upfrom": "{}:", "Downfrom": ":{}", "Between": "{}:{}"}
_BRACKETS = {"ArrayExpr": ("{{", "}}"), "RowVectorExpr": ("[", "]"), "TupleExpr": ("(", ")")}
_BOUNDS = {
    **{"Lower": "<lower={}>", "Upper": "<upper={}>", "LowerUpper": "<lower={}, upper={}>", "Offset": "<offset={}>"},
    **{"Multiplier": "<multiplier={}>", "OffsetMultiplier": "<offset={}, multiplier={}>"},
}
_SQUARE_TYPES = {"CholeskyCorr": "cholesky_factor_corr", "Correlation": "corr_matrix", "Covariance": "cov_matrix"}
_CONSTRAINED_TYPES = _SQUARE_TYPES | {
    **{"Ordered": "ordered", "PositiveOrdered": "positive_ordered", "Simplex": "simplex", "UnitVector": "unit_vector"},
    **{"CholeskyCov": "cholesky_factor_cov", "SumToZero": "sum_to_zero_{}"},
    **{"StochasticRow": "row_stochastic_matrix", "StochasticColumn": "column_stochastic_matrix"},
}
BLOCKS = ("data", "transformed data", "parameters", "transformed parameters", "model", "generated quantities")


@dataclass(frozen=True)
class Kind:
    """A type without its sizes: `base` is Stan's name for it, under so many array dimensions."""

    base: str = "int"
    arrays: int = 0

    @property
    def rank(self) -> int:
        return self.arrays + (2 if self.base.endswith("matrix") else self.base.endswith("vector"))

    def __str__(self) -> str:
        return f"array[{',' * (self.arrays - 1)}] {self.base}" if self.arrays else self.base


@dataclass(eq=False)
class Expression:
    """`name` is the variable, the function, the operator's sign or the range. A `counter` is a loop's variable."""

    form: Literal["variable", "counter", "builtin", "function", "operator", "index", "range", "other"]
    name: str
    template: str
    parts: list["Expression"] = field(default_factory=list)
    kind: Kind = Kind()

    def __str__(self) -> str:
        return self.template.format(*self.parts)

    def walk(self) -> Iterator["Expression"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def root(self) -> str:
        """The variable that an assignment to this expression changes."""
        return self.name if self.form == "variable" else self.parts[0].root


@dataclass(eq=False)
class Statement:
    """`parts` are an assignment's target and value, a loop's bounds, a condition, or whatever else is evaluated."""

    form: Literal["declare", "assign", "for", "foreach", "while", "if", "block", "return", "jump", "target", "effect"]
    template: str
    parts: list[Expression] = field(default_factory=list)
    bodies: list[list["Statement"]] = field(default_factory=list)
    name: str = ""  # The variable that is declared, or that a loop runs with.
    declared: "Declared | None" = None

    def walk(self) -> Iterator["Statement"]:
        yield self
        for body in self.bodies:
            for statement in body:
                yield from statement.walk()

    @property
    def targets(self) -> list[Expression]:
        """What an assignment writes to: several things, if it unpacks a tuple."""
        target = self.parts[0]
        return target.parts if target.name == "unpack" and target.form == "other" else [target]


@dataclass(frozen=True)
class Declared:
    """A declaration's type, with and without its constraints, and its size along each axis."""

    constrained: Expression
    plain: Expression
    sizes: list[Expression]


@dataclass(eq=False)
class Function:
    returns: str
    name: str
    arguments: dict[str, Kind]
    data_only: set[str]  # The arguments with the qualifier `data`.
    body: list[Statement]


@dataclass(frozen=True)
class Program:
    functions: list[Function]
    blocks: dict[str, list[Statement]]

    def declarations(self, *blocks: str) -> dict[str, Declared]:
        return {each.name: each.declared for block in blocks for each in self.blocks[block] if each.declared}


def read_program(printed: str) -> Program:
    """Read the output of `stanc --debug-decorated-ast`."""
    blocks = dict(_read_lists(printed))

    def content(block: str) -> list[Any]:
        found = blocks[block.replace(" ", "") + "block"]
        return list(dict(found[0])["stmts"]) if found else []

    functions = [dict(dict(each)["stmt"][1:]) for each in content("function")]
    defined = [
        _function(each) for each in functions if dict(each["body"])["stmt"] != "Skip"
    ]  # Not those only declared.
    return Program(defined, {block: _statements(*content(block)) for block in BLOCKS})


def _read_lists(printed: str) -> Any:
    stack: list[list[Any]] = [[]]
    for token in _TOKEN.findall(printed):
        if token == "(":
            stack.append([])
        elif token == ")":
            stack[-2].append(stack.pop())
        else:
            stack[-1].append(token)
    ((whole,),) = stack
    return whole


def _name(identifier: Any) -> str:
    return str(dict(identifier)["name"])


def _slots(parts: list[Any]) -> str:
    return ", ".join("{}" for _ in parts)


def _members(parts: list[Any]) -> str:
    """A tuple of one needs a comma, or its brackets would only group."""
    return _slots(parts) + "," * (len(parts) == 1)


def _stan_name(constructor: str) -> str:
    """Turn a name such as `URowVector` into `row_vector`."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", constructor[1:]).lower()


def _kind(node: Any) -> Kind:
    match node:
        case ["UArray", element]:
            inner = _kind(element)
            return Kind(inner.base, inner.arrays + 1)
        case ["UTuple", slots]:
            return Kind(f"tuple({_members(slots).format(*map(_kind, slots))})")
    return Kind(_stan_name(node) if isinstance(node, str) else "function")


def _expression(node: Any) -> Expression:
    fields = dict(node)
    kind = _kind(dict(fields.get("emeta") or fields["lmeta"])["type_"])
    match fields.get("expr") or fields["lval"]:
        case ["Variable" | "LVariable", name]:
            return Expression("variable", _name(name), _name(name), [], kind)
        case ["IntNumeral" | "RealNumeral" | "ImagNumeral" as numeral, digits]:
            return Expression("other", "", digits + "i" * (numeral == "ImagNumeral"), [], kind)
        case "GetTarget":
            return Expression("builtin", "target", "target()", [], kind)
        case ["Promotion", inner, *_]:
            return _expression(inner)
        case ["Paren", inner]:
            return Expression("operator", "()", "({})", [_expression(inner)], kind)
        case ["BinOp", left, operator, right]:
            sign = _OPERATORS[operator]
            return Expression("operator", sign, f"{{}} {sign} {{}}", [_expression(left), _expression(right)], kind)
        case ["PrefixOp", operator, inner]:
            return Expression("operator", "prefix", _OPERATORS[operator] + "{}", [_expression(inner)], kind)
        case ["PostfixOp", inner, _]:
            return Expression("operator", "'", "{}'", [_expression(inner)], kind)
        case ["TernaryIf", *parts]:
            return Expression("operator", "?", "{} ? {} : {}", list(map(_expression, parts)), kind)
        case ["FunApp" | "CondDistApp" as call, origin, name, arguments]:
            return _call(origin, _name(name), arguments, kind, has_bar=call == "CondDistApp")
        case ["Indexed" | "LIndexed", whole, indices]:
            return Expression(
                "index", "", f"{{}}[{_slots(indices)}]", [_expression(whole), *map(_index, indices)], kind
            )
        case ["TupleProjection" | "LTupleProjection", whole, slot]:
            return Expression("other", "slot", f"{{}}.{slot}", [_expression(whole)], kind)
        case [container, elements]:
            opening, closing = _BRACKETS[container]
            slots = _members(elements) if container == "TupleExpr" else _slots(elements)
            return Expression("other", "", opening + slots + closing, list(map(_expression, elements)), kind)
    raise ValueError("stanc printed an unknown kind of expression")


def _call(origin: Any, name: str, arguments: list[Any], kind: Kind, has_bar: bool = False) -> Expression:
    slots = "{} | " + _slots(arguments[1:]) if has_bar else _slots(arguments)
    form: Literal["builtin", "function"] = "builtin" if origin[0] == "StanLib" else "function"
    return Expression(form, name, f"{name}({slots})", list(map(_expression, arguments)), kind)


def _index(node: Any) -> Expression:
    form, *bounds = [node] if isinstance(node, str) else node
    if form == "Single":
        return _expression(bounds[0])
    return Expression("range", _RANGES[form], _RANGES[form], list(map(_expression, bounds)), Kind("int", 1))


def _target(node: Any) -> Expression:
    if node[0] == "LValue":
        return _expression(node[1])
    slots = list(map(_target, dict(node[1:])["lvals"]))
    return Expression("other", "unpack", f"({_members(slots)})", slots)


def _printed(node: Any) -> Expression:
    """One argument of `print` or `reject`. stanc escapes a string's bytes as OCaml does."""
    if node[0] == "PExpr":
        return _expression(node[1])

    def unescape(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1])]) if found[1].isdigit() else b"" if found[1].isspace() else found[1]

    text = _ESCAPE.sub(unescape, node[1][1:-1].encode()).decode(errors="replace")
    return Expression("other", "", text.replace("{", "{{").replace("}", "}}"))


def _type(node: Any, constraint: Any) -> tuple[Expression, list[Expression]]:
    """A sized type as it is written, and its size along each axis."""
    arrays = []
    while node[0] == "SArray":
        arrays.append(_expression(node[2]))
        node = node[1]
    prefix = f"array[{_slots(arrays)}] " if arrays else ""
    base, *rest = [node] if isinstance(node, str) else node
    if base == "STuple":
        constraints = constraint[1] if isinstance(constraint, list) else ["Identity"] * len(rest[0])
        slots, inner = zip(*map(_type, rest[0], constraints), strict=True)
        # A tuple's slots are not told apart, so it counts as having the axes of the first slot that has any.
        sizes = arrays + next(filter(None, inner), [])
        return Expression("other", "", f"{prefix}tuple({_members(list(slots))})", [*arrays, *slots]), sizes
    sizes = [_expression(size) for size in rest if isinstance(size, list)]
    label, *bounds = [constraint] if isinstance(constraint, str) else constraint
    written = sizes[:1] if label in _SQUARE_TYPES else sizes
    name = _CONSTRAINED_TYPES.get(label, "{}").format(_stan_name(base))
    template = prefix + name + _BOUNDS.get(label, "") + (f"[{_slots(written)}]" if written else "")
    return Expression("other", "", template, [*arrays, *map(_expression, bounds), *written]), arrays + sizes


def _declarations(fields: dict[str, Any]) -> Iterator[Statement]:
    """A declaration of each variable, followed by the assignment of its initial value."""
    constrained, sizes = _type(fields["decl_type"], fields["transformation"])
    declared = Declared(constrained, _type(fields["decl_type"], "Identity")[0], sizes)
    for variable in map(dict, fields["variables"]):
        name = _name(variable["identifier"])
        yield Statement("declare", f"{{}} {name};", [constrained], name=name, declared=declared)
        for value in map(_expression, variable["initial_value"]):
            yield Statement("assign", "{} = {};", [Expression("variable", name, name, [], value.kind), value])


def _assignment(fields: dict[str, Any]) -> Statement:
    target, value = _target(fields["assign_lhs"]), _expression(fields["assign_rhs"])
    if fields["assign_op"] != "Assign":
        sign = _OPERATORS[fields["assign_op"][1]]
        value = Expression("operator", sign, f"{{}} {sign} ({{}})", [_target(fields["assign_lhs"]), value], target.kind)
    return Statement("assign", "{} = {};", [target, value])


def _statements(*nodes: Any) -> list[Statement]:
    found: list[Statement] = []
    for node in nodes:
        match dict(node)["stmt"]:
            case ["VarDecl", *fields]:
                found += _declarations(dict(fields))
            case "Skip":
                pass
            case other:
                found.append(_statement(other))
    return found


def _body(node: Any) -> list[Statement]:
    statements = _statements(node)
    return statements[0].bodies[0] if [each.form for each in statements] == ["block"] else statements


def _loop_body(node: Any, counter: str) -> list[Statement]:
    body = _body(node)
    for part in (part for statement in body for each in statement.walk() for part in _all_parts(each)):
        for expression in part.walk():
            if (expression.form, expression.name) == ("variable", counter):
                expression.form = "counter"
    return body


def _all_parts(statement: Statement) -> list[Expression]:
    return statement.parts + ([statement.declared.plain] if statement.declared else [])


def _statement(node: Any) -> Statement:
    match node:
        case ["Assignment", *fields]:
            return _assignment(dict(fields))
        case ["Block", statements] | ["Profile", _, statements]:
            return Statement("block", "", bodies=[_statements(*statements)])
        case ["For", [_, variable], [_, lower], [_, upper], [_, body]]:
            bounds, name = [_expression(lower), _expression(upper)], _name(variable)
            return Statement("for", f"for ({name} in ({{}}) : ({{}}))", bounds, [_loop_body(body, name)], name)
        case ["ForEach", variable, whole, body]:
            name = _name(variable)
            return Statement("foreach", f"for ({name} in {{}})", [_expression(whole)], [_loop_body(body, name)], name)
        case ["While", condition, body]:
            return Statement("while", "while ({})", [_expression(condition)], [_body(body)])
        case ["IfThenElse", condition, body, otherwise]:
            return Statement("if", "if ({})", [_expression(condition)], [_body(body), *map(_body, otherwise)])
        case ["Return", value]:
            return Statement("return", "return {};", [_expression(value)])
        case "ReturnVoid":
            return Statement("return", "return;")
        case "Break" | "Continue":
            return Statement("jump", f"{node.lower()};")
        case ["TargetPE" | "JacobianPE" as total, value]:
            return Statement("target", f"{total.removesuffix('PE').lower()} += {{}};", [_expression(value)])
        case ["Tilde", [_, outcome], [_, name], origin, [_, arguments], _]:
            # Truncation is left out: it changes only the target, which prediction does not compute.
            parts = [_expression(outcome), *map(_expression, arguments)]
            suffix = "_lpmf" if "FnLpmf" in str(origin) else "_lpdf"
            density = Expression("builtin", _name(name) + suffix, f"{{}} ~ {_name(name)}({_slots(arguments)})", parts)
            return Statement("target", "{};", [density])
        case ["NRFunApp", origin, name, arguments]:
            return Statement("effect", "{};", [_call(origin, _name(name), arguments, Kind())])
        case [verb, arguments]:
            return Statement(
                "effect", f"{_stan_name(' ' + verb)}({_slots(arguments)});", list(map(_printed, arguments))
            )
    raise ValueError("stanc printed an unknown kind of statement")


def _function(fields: dict[str, Any]) -> Function:
    returns = "void" if fields["returntype"] == "Void" else str(_kind(fields["returntype"][1]))
    arguments = {_name(name): _kind(kind) for _, kind, name in fields["arguments"]}
    data_only = {_name(name) for level, _, name in fields["arguments"] if "DataOnly" in str(level)}
    return Function(returns, _name(fields["funname"]), arguments, data_only, _body(fields["body"]))

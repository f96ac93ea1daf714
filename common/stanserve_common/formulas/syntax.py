"""Parses a formula's text into a tree, with R's precedence."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

from stanserve_common.problems import StanserveError, clip

LONGEST = 10_000
_DEEPEST = 40
_TOKEN = re.compile(
    r"""\s*(?: (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?) | (?P<name>(?:[^\W\d]|\.)[\w.]*)
    | `(?P<quoted>[^`\x00-\x1f]+)` | (?P<sign>\|\||\*\*|[-+*/:^~|(),]) | (?P<other>\S) )""",
    re.VERBOSE,
)
_BINDING = {"~": 1, "|": 2, "||": 2, "+": 3, "-": 3, "*": 4, "/": 4, ":": 5, "^": 7}
_UNARY_BINDING = 6
_SPELLING = {"*": " * ", "|": " | ", "||": " || ", "~": " ~ "}


def invalid_formula(detail: str) -> StanserveError:
    return StanserveError("invalid_request", f"In the formula: {detail}")


@dataclass(frozen=True)
class Node:
    """`kind` is name, number, call, (), sum, negative, or an operator. A sum has any number of parts."""

    kind: str
    text: str = ""
    parts: tuple["Node", ...] = ()
    depth: int = field(default=0, compare=False)

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def __str__(self) -> str:
        """Spell it as R does, but without backticks."""
        parts = list(map(str, self.parts))
        match self.kind:
            case "name" | "number":
                return self.text
            case "call" | "()":
                return f"{self.text}({', '.join(parts)})"
            case "negative":
                return f"-{parts[0]}"
            case "sum":
                return parts[0] + "".join(f" - {part[1:]}" if part[0] == "-" else f" + {part}" for part in parts[1:])
        return _SPELLING.get(self.kind, self.kind).join(parts)


def _node(kind: str, text: str, *parts: Node) -> Node:
    if (depth := 1 + max(part.depth for part in parts)) > _DEEPEST:
        raise invalid_formula(f"it nests more than {_DEEPEST} levels deep.")
    return Node(kind, text, parts, depth)


@dataclass(frozen=True)
class _Token:
    kind: str  # number, name, end, or the sign itself.
    text: str
    place: int


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text.rstrip()):
        kind = found.lastgroup or ""
        word, place = found[kind], found.start(kind)
        if kind == "other":
            advice = "A column's name that holds other characters goes between `backticks`."
            raise invalid_formula(f"{word!r} at character {place + 1} has no meaning. {advice}")
        if kind == "name" and word == ".":
            raise invalid_formula("a dot for all the other columns is not understood. Name each column.")
        yield _Token({"quoted": "name", "sign": word.replace("**", "^")}.get(kind, kind), word.strip(), place)
    yield _Token("end", "", len(text))


class _Parser:
    def __init__(self, text: str) -> None:
        self._waiting = list(_tokens(text))[::-1]
        self._level = 0

    def take(self, *kinds: str) -> _Token:
        token = self._waiting.pop()
        if token.kind in kinds:
            return token
        if token.kind == "end":
            raise invalid_formula("it lacks a closing bracket." if kinds == (")",) else "it ends too soon.")
        advice = " A column's name with spaces goes between `backticks`." if token.kind == "name" else ""
        raise invalid_formula(f"{clip(token.text)!r} at character {token.place + 1} is out of place.{advice}")

    def _is_next(self, *kinds: str) -> bool:
        return self._waiting[-1].kind in kinds

    def expression(self, tighter_than: int = 0) -> Node:
        self._level += 1
        if self._level > 2 * _DEEPEST:
            raise invalid_formula(f"it nests more than {_DEEPEST} levels deep.")
        left = self._operand()
        while (binding := _BINDING.get(self._waiting[-1].kind, 0)) > tighter_than:
            if self._is_next("+", "-"):
                parts = [left]
                while self._is_next("+", "-"):
                    sign, part = self._waiting.pop().kind, self.expression(binding)
                    parts.append(part if sign == "+" else _node("negative", "", part))
                left = _node("sum", "", *parts)
            else:
                sign = self._waiting.pop().kind
                left = _node(sign, "", left, self.expression(binding - (sign == "^")))
        self._level -= 1
        return left

    def _operand(self) -> Node:
        token = self.take("name", "number", "(", "-", "+")
        if token.kind in "-+":
            operand = self.expression(_UNARY_BINDING)
            return operand if token.kind == "+" else _node("negative", "", operand)
        if token.kind == "(":
            found = _node("()", "", self.expression())
        elif token.kind == "name" and self._is_next("("):
            found = self._call(token.text)
        else:
            return Node(token.kind, token.text)
        self.take(")")
        return found

    def _call(self, name: str) -> Node:
        arguments: list[Node] = []
        while self._is_next("," if arguments else "("):
            self._waiting.pop()
            if self._is_next(")"):
                raise invalid_formula(f"{clip(name)}() has nothing in its brackets.")
            arguments.append(self.expression())
        return _node("call", name, *arguments)


def parse_tree(text: str) -> Node:
    if len(text) > LONGEST:
        raise StanserveError("too_large", f"A formula may have at most {LONGEST:,} characters.")
    if "~" not in text:
        raise invalid_formula("there is no ~ between the outcome and the predictors, as in y ~ x.")
    parser = _Parser(unicodedata.normalize("NFC", text.removeprefix("\ufeff")).replace("\u2212", "-"))
    tree = parser.expression()
    parser.take("end")
    return tree

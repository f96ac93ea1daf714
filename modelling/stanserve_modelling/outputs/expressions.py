"""Parses an expression over a fit's outputs. It is only ever a tree of the kinds below, and never run as code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from stanserve_common.problems import StanserveError, clip, invalid_request, suggestion

LONGEST = 2000
_DEEPEST = 100
_TOKEN = re.compile(
    r"""\ *(?: (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<sign>&&|\|\||\*\*|[<>=!]=|[-+*/^(),<>!&|]|(?:and|or|not)(?![\w.\[]))
    | (?P<name>[^\W\d][\w.]*(?:\[[^]]*\])?) | `(?P<quoted>(?:[^`]|``)+)` | (?P<other>[^ ]) )""",
    re.VERBOSE,
)
_SPELLINGS = {"&&": "and", "&": "and", "||": "or", "|": "or", "!": "not", "**": "^"}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_BINDING = {"or": 1, "and": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6, "^": 8}
_PREFIX_BINDING = {"not": 3, "-": 7, "+": 7}
ELEMENTWISE = ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "square", "abs", "logit", "inv_logit", "Phi")
REDUCTIONS = ("sum", "mean", "min", "max")
_QUOTE = "A label with other signs goes between `backticks`."


@dataclass(frozen=True, eq=False)
class Expression:
    """An operator with one part is a prefix."""

    kind: Literal["number", "name", "operator", "call"]
    text: str
    parts: tuple["Expression", ...] = ()
    depth: int = 0

    def walk(self) -> Iterator["Expression"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def invalid_expression(text: str, detail: str) -> StanserveError:
    return invalid_request(f"In derive {clip(text)!r}: {detail}")


def parse(text: str) -> Expression:
    if len(text) > LONGEST:
        raise invalid_expression(text, f"it may have at most {LONGEST:,} characters.")
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise invalid_expression(text, "it must be one line, without control characters.")
    parser = _Parser(text)
    found = parser.expression(0, 0)
    parser.expect("end")
    return found


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        tokens = [(str(found.lastgroup), found[str(found.lastgroup)]) for found in _TOKEN.finditer(text.rstrip(" "))]
        # A sign's kind is the sign itself. The next token is last.
        self._tokens = [(_SPELLINGS.get(word, word) if kind == "sign" else kind, word) for kind, word in tokens]
        self._tokens = [("end", ""), *reversed(self._tokens)]

    @property
    def _next(self) -> str:
        return self._tokens[-1][0]

    def expect(self, kind: str) -> None:
        if self._next != kind:
            raise self._unexpected()
        self._tokens.pop()

    def _unexpected(self) -> StanserveError:
        kind, word = self._tokens[-1]
        if kind == "end":
            return invalid_expression(self._text, "it ends too soon.")
        advice = "In a URL, write + as %2B. " * (kind in ("name", "quoted", "number"))
        return invalid_expression(self._text, f"{clip(word)!r} cannot stand there. {advice}{_QUOTE}")

    def _joined(self, kind: Literal["operator", "call"], text: str, *parts: Expression) -> Expression:
        self._require_shallow(depth := 1 + max(part.depth for part in parts))
        return Expression(kind, text, parts, depth)

    def _require_shallow(self, depth: int) -> None:
        if depth > _DEEPEST:
            raise invalid_expression(self._text, f"it may nest or chain at most {_DEEPEST} operations.")

    def expression(self, binding: int, depth: int) -> Expression:
        self._require_shallow(depth)
        left = self._operand(depth + 1)
        while (own := _BINDING.get(self._next, 0)) > binding:
            sign = self._tokens.pop()[0]
            left = self._joined("operator", sign, left, self.expression(own - (sign == "^"), depth + 1))
            if sign in COMPARISONS and self._next in COMPARISONS:
                raise invalid_expression(self._text, "comparisons do not chain. Write a < b and b < c.")
        return left

    def _operand(self, depth: int) -> Expression:
        if self._next not in ("number", "name", "quoted", "(", *_PREFIX_BINDING):
            raise self._unexpected()
        kind, word = self._tokens.pop()
        if kind in _PREFIX_BINDING:
            return self._joined("operator", kind, self.expression(_PREFIX_BINDING[kind], depth))
        if kind == "(":
            inner = self.expression(0, depth)
            self.expect(")")
            return inner
        if kind == "name" and self._next == "(":
            return self._call(word, depth)
        if kind == "number":
            return Expression("number", word)
        return Expression("name", word.replace("``", "`") if kind == "quoted" else word)

    def _call(self, function: str, depth: int) -> Expression:
        if function not in (known := (*ELEMENTWISE, *REDUCTIONS)):
            detail = f"there is no function {clip(function)}. {suggestion(function, known)} {_QUOTE}"
            raise invalid_expression(self._text, detail)
        parts: list[Expression] = []
        while self._next == ("," if parts else "("):
            self._tokens.pop()
            parts.append(self.expression(0, depth))
        self.expect(")")
        if len(parts) > 1 and function in ELEMENTWISE:
            raise invalid_expression(self._text, f"{function}() takes one argument.")
        return self._joined("call", function, *parts)

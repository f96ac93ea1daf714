"""Parses a formula's text into a tree, with R's precedence."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from stanserve_common.problems import StanserveError, clip

LONGEST = 10_000
_DEEPEST = 40
_TOKEN = re.compile(
    r"""\s*(?: (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?) | (?P<name>(?:[^\W\d]|\.)[\w.]*)
    | `(?P<quoted>[^`\x00-\x1f]+)` | "(?P<string>[^"\\\x00-\x1f]*)" | '(?P<single>[^'\\\x00-\x1f]*)'
    | (?P<sign>\|\||\*\*|[<>=!]=|[-+*/:^~|(),;<>=!&]) | (?P<other>\S) )""",
    re.VERBOSE,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_BINDING = {"~": 1, "|": 2, "||": 2, "&": 3, **dict.fromkeys(COMPARISONS, 5), "+": 6, "-": 6, "*": 7, "/": 7, ":": 8}
_BINDING["^"] = 10
_NOT_BINDING, _UNARY_BINDING = 4, 9
_SPELLING = {sign: f" {sign} " for sign in ("*", "|", "||", "~", "&", *COMPARISONS)}
_WORDS = {".": "dot", "TRUE": "truth", "FALSE": "truth", "pi": "pi"}
_LEAVES = ("name", "number", "string", *_WORDS.values())


def invalid_formula(detail: str) -> StanserveError:
    return StanserveError("invalid_request", f"In the formula: {detail}")


@dataclass(frozen=True)
class Node:
    """`kind` is name, number, string, truth, pi, dot, call, =, (), sum, negative, plus, or an operator.

    A sum has any number of parts. A named argument has the kind =, and its name as its text.
    """

    kind: str
    text: str = ""
    parts: tuple["Node", ...] = ()
    depth: int = field(default=0, compare=False)

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def calls(self, *functions: str) -> bool:
        return self.kind == "call" and self.text in functions

    def __str__(self) -> str:
        """Spell it as R does, but without backticks."""
        parts = list(map(str, self.parts))
        match self.kind:
            case "name" | "number" | "truth" | "pi" | "dot":
                return self.text
            case "string":
                return f"'{self.text}'" if '"' in self.text else f'"{self.text}"'
            case "=":
                return f"{self.text} = {parts[0]}"
            case "plus":
                return parts[0]
            case "!":
                return f"!{parts[0]}"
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
    kind: str  # That of a leaf, end, or the sign itself.
    text: str
    place: int


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text.rstrip()):
        kind = found.lastgroup or ""
        word, place = found[kind], found.start(kind)
        if kind == "other" and word in "\"'":
            raise invalid_formula(f"the quote at character {place + 1} is not closed, or holds a backslash.")
        if kind == "other":
            advice = "A column's name that holds other characters goes between `backticks`."
            raise invalid_formula(f"{word!r} at character {place + 1} has no meaning. {advice}")
        kinds = {
            "name": _WORDS.get(word, "name"),
            "quoted": "name",
            "single": "string",
            "sign": word.replace("**", "^"),
        }
        yield _Token(kinds.get(kind, kind), word.strip(), place)
    yield _Token("end", "", len(text))


class _Parser:
    def __init__(self, text: str, is_old: bool) -> None:
        self._waiting = list(_tokens(text))[::-1]
        self._is_old = is_old
        self._level = 0

    def take(self, *kinds: str) -> _Token:
        token = self._waiting.pop()
        if token.kind in kinds:
            return token
        if token.kind == "end":
            raise invalid_formula("it lacks a closing bracket." if kinds == (")",) else "it ends too soon.")
        advice = " A column's name with spaces goes between `backticks`." if token.kind == "name" else ""
        advice += " To compare, write ==." * (token.kind == "=")
        advice += " Name a function without its package." * (token.kind == ":")
        raise invalid_formula(f"{clip(token.text)!r} at character {token.place + 1} is out of place.{advice}")

    def _is_next(self, *kinds: str) -> bool:
        return self._waiting[-1].kind in kinds

    def formulas(self) -> list[Node]:
        trees = [self.expression()]
        while self.take(";", "end").kind == ";" and not self._is_next("end"):
            trees.append(self.expression())
        return trees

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
                    if sign == "+" and part.kind == "negative" and not self._is_old:
                        part = _node("plus", "", part)  # In R, a + -b removes nothing from a.
                    parts.append(part if sign == "+" else _node("negative", "", part))
                left = _node("sum", "", *parts)
            else:
                sign = self._waiting.pop().kind
                left = _node(sign, "", left, self.expression(binding - (sign == "^")))
        self._level -= 1
        return left

    def _operand(self) -> Node:
        token = self.take(*_LEAVES, "(", "-", "+", "!")
        if token.kind == "!":
            return _node("!", "", self.expression(_NOT_BINDING))
        if token.kind in ("pi", "truth") and self._is_old:
            return Node("name", token.text)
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
                fault = "is not supported. It needs a Stan program" if name == "mi" else "has nothing in its brackets"
                raise invalid_formula(f"{clip(name)}() {fault}.")
            arguments.append(self._argument())
        return _node("call", name, *arguments)

    def _argument(self) -> Node:
        if not (self._is_next("name") and self._waiting[-2].kind == "="):
            return self.expression()
        name, _ = self._waiting.pop(), self._waiting.pop()
        return _node("=", name.text, self.expression())


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff")).replace("\u2212", "-")


def spelled_name(name: str) -> str:
    is_plain = name not in _WORDS and re.fullmatch(r"(?:[^\W\d]|\.(?!\d))[\w.]*", name)
    return name if is_plain else f"`{name}`"


def with_words_replaced(text: str, replacements: Mapping[str, str]) -> str:
    """Replace each dot or pi, by its kind. A sum is put in brackets, unless it only starts another sum."""
    text = _normal(text)
    tokens = list(_tokens(text))
    for before, token, after in reversed(list(zip([tokens[-1], *tokens], tokens, tokens[1:], strict=False))):
        if (new := replacements.get(token.kind)) is not None:
            is_bare = before.kind in ("~", "+", "(") and after.kind in ("+", "-", ")", ";", "end")
            new = new if is_bare or " + " not in new else f"({new})"
            text = text[: token.place] + new + text[token.place + len(token.text) :]
    return text


def parse_trees(text: str, *, is_old: bool = False) -> list[Node]:
    """Return a tree for each of the formulas that semicolons part."""
    if len(text) > LONGEST:
        raise StanserveError("too_large", f"A formula may have at most {LONGEST:,} characters.")
    if "~" not in text:
        raise invalid_formula("there is no ~ between the outcome and the predictors, as in y ~ x.")
    return list(map(_with_pi_as_column, _Parser(_normal(text), is_old).formulas()))


def _with_pi_as_column(node: Node) -> Node:
    """Outside arithmetic, as in y ~ pi or log(pi), a constant would mean nothing."""
    if node.kind == "pi":
        return Node("name", node.text)
    if node.kind == "call" and (node.text == "trunc" or any(each.kind == "name" for each in node.walk())):
        return node
    return replace(node, parts=tuple(map(_with_pi_as_column, node.parts)))

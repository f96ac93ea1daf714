"""Finds the `#include` directives of a Stan program, by the rules of stanc's lexer."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

# stanc takes the longest match, so quotes or brackets end a name early only if they enclose a space.
# The bounds keep a long line of unclosed brackets from taking quadratic time.
_NAME = r"""
    "[^"\ \t\f\r\n]{0,255}+[\ \t\f][^"\r\n]{0,255}+"
  | <[^>\ \t\f\r\n]{0,255}+[\ \t\f][^>\r\n]{0,255}+>
  | [^\ \t\f\r\n]*
"""
# A directive, or else a comment or a string, inside which nothing is a directive. In old syntax, # starts a comment.
DIRECTIVE_COMMENT_OR_STRING = re.compile(
    rf"""\#include[\ \t\f\r\n]+(?P<name>{_NAME}) | (?://|\#)[^\r\n]* | /\*.*?(?:\*/|\Z) | "[^"\r\n]*" """, re.S | re.X
)
_ENCLOSED = re.compile(r'"[^"]*"|<[^>]*>')
_PLAIN_NAME = re.compile(r"[\w+-][\w .+-]{0,99}(/[\w+-][\w .+-]{0,99}){0,7}", re.ASCII)


@dataclass(frozen=True)
class Directive:
    """One `#include`, with the path as it is written and the directive's place in the text."""

    path: str
    start: int
    end: int

    @property
    def name(self) -> str:
        return include_name(self.path)


def include_name(path: str) -> str:
    """Return the key in `includes` that a path stands for. To stanc, `/f` and `./f` are both the folder's `f`."""
    return posixpath.normpath(path.lstrip("/"))


def is_plain_name(name: str) -> bool:
    """Return whether the service takes this as the name of an include. Such a name cannot leave its folder."""
    return bool(_PLAIN_NAME.fullmatch(name))


def directives(text: str) -> Iterator[Directive]:
    """Yield the directives that stanc would obey in one file's text."""
    for found in DIRECTIVE_COMMENT_OR_STRING.finditer(text):
        if (path := found["name"]) is not None:
            yield Directive(path[1:-1] if _ENCLOSED.fullmatch(path) else path, *found.span())


def expanded_code(program: str, includes: Mapping[str, str], most: int) -> str:
    """Return the program with its includes in place and without comments or strings, cut at `most` characters."""
    pieces, length = [], 0
    # For each file that is being read, its text and how far it has been read.
    open_files = [(program, 0)]
    while open_files and length < most:
        text, start = open_files.pop()
        found = DIRECTIVE_COMMENT_OR_STRING.search(text, start)
        pieces.append(text[start : found.start() if found else None])
        # What is left out counts too, so that the work is bounded even where it yields no code.
        length += (found.end() if found else len(text)) - start + 1
        if found:
            open_files.append((text, found.end()))
            open_files += [(includes.get(directive.name, ""), 0) for directive in directives(found[0])]
    return " ".join(pieces)[:most]

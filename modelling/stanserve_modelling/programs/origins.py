"""Finds the line that a user wrote behind each line of an upgraded program."""

import difflib
import re
from collections.abc import Iterator
from itertools import islice

from stanserve_common.includes import directives
from stanserve_modelling.programs.models import MAIN_FILE, Source

_TOKEN = re.compile(r"\w+|\S")
# Matching is quadratic at worst, and includes can multiply a program's length.
_MOST_TOKENS = 20_000
_MOST_LINES = 100_000


def _lines(source: Source, within: tuple[str, ...] = ()) -> Iterator[tuple[str, int, str]]:
    """File, line number and text, in the order that stanc reads them."""
    name, text = (within[-1], source.includes[within[-1]]) if within else (MAIN_FILE, source.program)
    included_on: dict[int, list[str]] = {}
    number, counted = 1, 0
    for directive in directives(text):
        number, counted = number + text.count("\n", counted, directive.end), directive.end
        included_on.setdefault(number, []).append(directive.name)
    for number, line in enumerate(text.split("\n"), 1):
        yield name, number, line
        for included in included_on.get(number, ()):
            if included in source.includes and included not in within and len(within) < 32:
                yield from _lines(source, (*within, included))


def expanded_size(source: Source) -> int:
    """Count the characters that stanc would read, which includes that include others twice can make astronomical."""
    sizes: dict[str, int] = {}

    def size(text: str) -> int:
        names = [directive.name for directive in directives(text) if directive.name in source.includes]
        for name in names:
            if name not in sizes:
                sizes[name] = 0  # stanc reports a cycle itself.
                sizes[name] = size(source.includes[name])
        return len(text) + sum(sizes[name] for name in names)

    return size(source.program)


def position(source: Source, file: str, line: int) -> int:
    """How many lines stanc has read when it reaches this one."""
    read = enumerate(islice(_lines(source), _MOST_LINES))
    return next((count for count, (name, number, _) in read if (name, number) == (file, line)), _MOST_LINES)


def trace(source: Source, upgraded: str) -> list[tuple[str, int]]:
    """Align the two texts token by token, since upgrading moves line breaks but keeps most tokens."""

    def tokens(source: Source) -> list[tuple[str, tuple[str, int]]]:
        lines = islice(_lines(source), _MOST_LINES)
        found = ((token, (name, number)) for name, number, line in lines for token in _TOKEN.findall(line))
        return list(islice(found, _MOST_TOKENS))

    old, new = tokens(source), tokens(Source(program=upgraded))
    if _MOST_TOKENS in (len(old), len(new)):
        return []
    matcher = difflib.SequenceMatcher(None, [t for t, _ in old], [t for t, _ in new], autojunk=len(new) > 2000)
    origin_of: dict[int, tuple[str, int]] = {}
    for start_old, start_new, length in matcher.get_matching_blocks():
        for offset in range(length):
            origin_of.setdefault(new[start_new + offset][1][1], old[start_old + offset][1])
    origins = [(MAIN_FILE, 1)]
    for line in range(1, upgraded.count("\n") + 2):
        origins.append(origin_of.get(line, origins[-1]))
    return origins[1:]

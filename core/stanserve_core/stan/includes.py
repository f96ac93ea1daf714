"""Finds the files that a Stan program includes."""

import re

INCLUDE = re.compile(r"""#include\s+["<]?(?:\./)*([^\s">]+)[">]?""")


def included_by(line: str) -> str | None:
    found = INCLUDE.match(line.lstrip())
    return found and found[1]

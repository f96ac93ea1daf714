"""Turns a model's name, its source text or its file into a request's fields."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from stanserve.errors import invalid_request
from stanserve_common.includes import Directive, directives, is_plain_name

ModelSource = str | os.PathLike[str]


def model_fields(model: ModelSource) -> dict[str, Any]:
    """Return the fields for a name or an id, for Stan source text, or for the path of a .stan file."""
    if isinstance(model, str) and "{" not in model and not model.endswith(".stan"):
        return {"model": model}
    return program_fields(model)


def program_fields(program: ModelSource) -> dict[str, Any]:
    """Return the fields for Stan source text, or for the path of a file, whose includes go with it."""
    if isinstance(program, str) and "{" in program:
        return {"program": program}
    includes = _Includes(Path(program).parent)
    return {"program": includes.gather(_text(Path(program))), "includes": includes.texts}


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise invalid_request(f"{path} is not UTF-8 text.") from None


class _Includes:
    """The files that a program includes, under names that the service takes.

    The service takes only plain names inside one folder. A file with any other path, such as ../common/f.stan,
    is sent under a plain name, and the directives that name it are rewritten.
    """

    def __init__(self, folder: Path) -> None:
        self.texts: dict[str, str] = {}
        self._folder = folder
        self._names: dict[str, str] = {}

    def gather(self, text: str) -> str:
        """Read what this text includes, at any depth, and return the text as it is to be sent."""
        pieces, copied = [], 0
        for directive in directives(text):
            # stanc looks in the program's folder, even for a path with a leading slash or from within an include.
            path = self._folder / directive.path.lstrip("/")
            if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises for a name that is too long.
                continue  # The service reports it, with its line.
            name = self._add(directive, path)
            if name != directive.name or ".." in PurePosixPath(directive.path).parts:
                line_breaks = "\n" * text.count("\n", directive.start, directive.end)
                pieces += [text[copied : directive.start], f'#include {line_breaks}"{name}" ']
                copied = directive.end
        return "".join([*pieces, text[copied:]])

    def _add(self, directive: Directive, path: Path) -> str:
        """Read the file if it is new, and return the name that it is sent under."""
        if str(path) not in self._names:
            name = directive.name if is_plain_name(directive.name) else _plain_name(directive.name)
            if name in self._names.values():
                name = f"{len(self._names)}-{_plain_name(name)}"
            self._names[str(path)] = name
            self.texts[name] = self.gather(_text(path))
        return self._names[str(path)]


def _plain_name(name: str) -> str:
    """Return a name that its owner will recognise in a message: up-common-f.stan for ../common/f.stan."""
    flat = "-".join("up" if part == ".." else part for part in name.split("/"))
    return re.sub(r"^\W|[^\w .+-]", "_", flat[-90:], flags=re.ASCII)

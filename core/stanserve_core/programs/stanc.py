"""Runs stanc on a source, confined, and reads what it says."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from stanserve_common.includes import directives, include_name, is_plain_name
from stanserve_common.problems import StanserveError, clip
from stanserve_core import scratch
from stanserve_core.settings import GIB, MIB
from stanserve_core.toolchain.confinement import Confinement, Finished, Limits
from stanserve_modelling.programs.models import MAIN_FILE, Source

_LIMITS = Limits(memory=2 * GIB, file_size=256 * MIB, seconds=30)
_PLACE = re.compile(r"(Syntax|Semantic) error in '([^']*)', line (-?\d+), column (-?\d+)")
INCLUDE_FOLDER = "includes/"


def check_includes(source: Source) -> None:
    """Refuse a source that would make stanc open anything but its own includes. stanc follows `..` anywhere."""
    _check_names(source)
    unread, seen = [(MAIN_FILE, source.program)], set()
    while unread:
        file, text = unread.pop()
        for directive in directives(text):
            if directive.name not in source.includes:
                line = text.count("\n", 0, directive.start) + 1
                column = directive.start - text.rfind("\n", 0, directive.start) - 1
                detail = (
                    f"Error in '{file}', line {line}: could not find the include file {clip(directive.path, 200)!r} "
                    "among the files sent as `includes`. The clients look for it in the program's folder."
                )
                raise Complaint(detail, file=file, line=line, column=column).error()
            if directive.name not in seen:
                seen.add(directive.name)
                unread.append((directive.name, source.includes[directive.name]))


def _check_names(source: Source) -> None:
    folders = {str(folder) for name in source.includes for folder in PurePosixPath(name).parents}
    for name in source.includes:
        if not is_plain_name(name) or name in folders:
            raise StanserveError(
                "invalid_program",
                f"{clip(name)!r} cannot name an include. Use a relative path of letters, digits, dots, "
                "dashes and underscores, without '..', such as lib/priors.stan.",
            )


def run_stanc(
    confinement: Confinement, stanc: Path, source: Source, *flags: str, tick: Callable[[], None] = lambda: None
) -> Finished:
    with scratch.folder(confinement.scratch_dir) as folder:
        files = {INCLUDE_FOLDER + name: text for name, text in source.includes.items()}
        for name, text in {MAIN_FILE: source.program, **files}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # An #include on the last line is only seen if that line ends.
            (folder / name).write_text(text + "\n", encoding="utf-8")
        # No Stan identifier may end in two underscores, so none can clash with this name.
        fixed = ["--name=program__", f"--include-paths={INCLUDE_FOLDER.rstrip('/')}"]
        try:
            done = confinement.run([str(stanc), *fixed, *flags, MAIN_FILE], folder, _LIMITS, tick=tick)
        except TimeoutError:
            detail = f"stanc could not read the program within {_LIMITS.seconds:.0f} s. Make it smaller."
            raise StanserveError("invalid_program", detail) from None
    return Finished(done.status, done.output, done.messages.replace(f"'{INCLUDE_FOLDER}", "'"))


@dataclass(frozen=True)
class Complaint:
    """stanc's reason for refusing a program."""

    text: str
    parsed: bool = False
    file: str = MAIN_FILE
    line: int | None = None
    column: int | None = None

    @classmethod
    def read(cls, done: Finished) -> Self:
        if place := _PLACE.search(done.messages):
            lines = [clip(line, 300) for line in done.messages[place.start() :].strip().splitlines()]
            text = "\n".join(line for line in lines if not line.startswith("Current include paths"))
            text = text.replace("in specified include paths.", "among the files sent as `includes`.")
            return cls(clip(text, 4000), place[1] == "Semantic", include_name(place[2]), int(place[3]), int(place[4]))
        return cls("stanc could not read the program, which may be too large or too deeply nested.")

    def error(self) -> StanserveError:
        file = None if self.file == MAIN_FILE else self.file
        return StanserveError("invalid_program", self.text, file=file, line=self.line, column=self.column)

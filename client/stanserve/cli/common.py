"""What the client commands share: flags, the connection, and exit codes."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stanserve.cli.server import hook
from stanserve.errors import Error, InvalidRequest, NotFound, StanWarning, Unauthorized, Unavailable

if TYPE_CHECKING:
    from stanserve.client import Client

Url = Annotated[str | None, typer.Option(envvar="STANSERVE_URL", help="The service. Its key is STANSERVE_API_KEY.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Exit(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    NOT_CONVERGED = 3
    UNAVAILABLE = 4
    MISFIT = 5
    INTERRUPTED = 130


def say(message: object) -> None:
    print(printable(str(message)), file=sys.stderr)


def printable(text: str) -> str:
    """Labels and logs come from users, and must not drive the terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else "\ufffd" for each in text)


def print_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[printable(cell).replace("\n", " ") for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def pairs(texts: list[str] | None, flag: str) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise typer.BadParameter(f"{text!r} is not name=value", param_hint=flag)
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts or ())}


@contextmanager
def connected(url: str | None, as_json: bool, *, or_private: bool = False) -> Iterator["Client"]:
    """Errors raised within become a message and an exit code."""
    import json

    from stanserve.client import DEFAULT_URL, Client

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        say(f"Warning: {message}")

    try:
        with ExitStack() as stack, warnings.catch_warnings(action="always", category=StanWarning):
            warnings.showwarning = show
            key = os.environ.get("STANSERVE_API_KEY")
            if url is None and or_private and (stand_in := hook("private_service")):
                url, key = stack.enter_context(stand_in(DEFAULT_URL)) or (url, key)
            yield stack.enter_context(Client(url, key))
    except KeyboardInterrupt:
        say("Interrupted.")
        raise typer.Exit(Exit.INTERRUPTED) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        say(f"stanserve: {error.filename}: {error.strerror}")
        raise typer.Exit(Exit.BAD_INPUT) from None
    except Error as error:
        print(json.dumps({"error": error.problem})) if as_json else say(f"stanserve: {error}")
        if isinstance(error, Unavailable | Unauthorized):
            raise typer.Exit(Exit.UNAVAILABLE) from None
        raise typer.Exit(Exit.BAD_INPUT if isinstance(error, InvalidRequest | NotFound) else Exit.FAILED) from None

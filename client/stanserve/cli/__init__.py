"""The `stanserve` command."""

import io
import sys
from typing import cast

import typer

from stanserve.cli import checking, fitting, inspecting, operator

app = typer.Typer(
    help="A REST sampling service for Stan.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for use in (
    *(fitting.fit, fitting.batch, checking.predict, checking.compare),
    *(inspecting.jobs, inspecting.show, inspecting.cancel, inspecting.retry, inspecting.models),
):
    app.command(rich_help_panel="Using it")(use)
for command in (
    operator.serve,
    operator.api,
    operator.worker,
    operator.setup,
    operator.health,
    operator.backup,
    operator.restore,
):
    app.command(rich_help_panel="Running the service")(command)


def main() -> None:
    # Labels may be in any script, which the system's own encoding, such as cp1252 on Windows, cannot hold.
    for stream in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    app()

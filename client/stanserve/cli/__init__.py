"""The `stanserve` command."""

import functools
import io
import sys
from typing import cast

import typer

from stanserve.cli import checking, datasets, deleting, fitting, inspecting, previewing, reporting, server

app = typer.Typer(
    help="A REST sampling service for Stan.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
_OWN = (
    *(fitting.fit, fitting.batch, checking.effects, checking.predict, checking.compare),
    *(reporting.check, reporting.report),
    *(inspecting.jobs, inspecting.show, inspecting.cancel, inspecting.retry, deleting.delete, inspecting.models),
    *(datasets.upload, datasets.datasets),
    *(previewing.families, previewing.priors),
    *(reporting.check, reporting.report),
)
for use in _OWN:
    app.command(rich_help_panel="Using it")(use)


def _add_server_commands() -> None:
    add = functools.partial(app.command, rich_help_panel="Running the service")
    for command in (offered := server.commands()):
        add()(command)
    if not offered:
        add("serve", context_settings={"ignore_unknown_options": True, "allow_extra_args": True})(
            server.explain_absence
        )


def main() -> None:
    # Labels may be in any script, which the system's own encoding, such as cp1252 on Windows, cannot hold.
    for stream in (sys.stdout, sys.stderr):
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    if not any(sys.argv[1:2] == [command.__name__] for command in _OWN):
        _add_server_commands()
    app()

"""What the server, if it is installed, adds to the command through its entry points."""

from collections.abc import Callable
from typing import Any

import typer


def _load(group: str, name: str | None = None) -> list[Any]:
    from importlib.metadata import entry_points  # It is slow to load.

    return [entry.load() for entry in entry_points(group=group) if name in (None, entry.name)]


def commands() -> list[Callable[..., None]]:
    return [command for offered in _load("stanserve.commands") for command in offered]


def hook(name: str) -> Any:
    """Return a function of the server's, or None without the server."""
    return next(iter(_load("stanserve.hooks", name)), None)


def explain_absence() -> None:
    """Needs the server, which is not installed."""
    typer.echo(
        "stanserve: Only the client is installed. The server needs Linux: there, `pip uninstall stanserve-client`, "
        "then `pip install` the root of the repository. To use a server elsewhere, set STANSERVE_URL.",
        err=True,
    )
    raise typer.Exit(2)

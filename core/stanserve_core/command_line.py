"""What the commands that run the service share. `stanserve --help` loads it, so heavy imports wait."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from stanserve_core.settings import Settings

Host = Annotated[str | None, typer.Option(help="Address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, typer.Option(help="Port to listen on.", show_default="8000")]
DataDir = Annotated[Path | None, typer.Option(help="Folder for jobs and results.")]
CacheDir = Annotated[Path | None, typer.Option(help="Folder for the toolchain and executables.")]
ModelsDir = Annotated[Path | None, typer.Option(help="Folder of your own models, served by name.")]
RedisUrl = Annotated[str | None, typer.Option(help="Such as redis://host:6379/0.")]
Slots = Annotated[int | None, typer.Option(help="Chains to run at once.", show_default="usable cores")]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def configured(**flags: object) -> Iterator["Settings"]:
    """Flags become environment variables, which is how child processes learn of them too."""
    os.environ.update({f"STANSERVE_{name.upper()}": str(v) for name, v in flags.items() if v is not None})
    # Cores are handed out as slots, so no library may start a thread for each.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    # Arrow's own allocator holds on to what it has freed.
    os.environ.update(ARROW_DEFAULT_MEMORY_POOL="system")
    os.umask(0o077)

    from pydantic import ValidationError

    from stanserve_common.problems import StanserveError
    from stanserve_core import logs
    from stanserve_core.settings import Settings

    try:
        settings = Settings()
    except ValidationError as failure:
        error = failure.errors()[0]
        say(f"stanserve: STANSERVE_{str(error['loc'][0]).upper()}: {error['msg']}")
        raise typer.Exit(2) from None
    logs.configure()
    try:
        yield settings
    except (StanserveError, OSError) as error:
        say(f"stanserve: {error}")
        raise typer.Exit(1) from None

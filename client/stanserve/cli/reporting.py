"""The commands that check a fit against its data, and write its report."""

from pathlib import Path
from typing import Annotated

import typer

from stanserve.cli.common import Exit, Json, Url, connected, printable, say
from stanserve.cli.fitting import check_outputs

FitId = Annotated[str, typer.Argument(help="A fit's id.")]


def check(
    id: FitId,
    outcome: Annotated[str | None, typer.Option(help="Which to check, if the model replicates several.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Save the predictive plot here: .png or .svg.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Say where a model misses its data. If it does, the exit code is 5."""
    with connected(url, as_json) as client:
        check_outputs(None, plot)
        found = (fit := client.fit(id)).checks(outcome)
        if plot:
            fit.save_plot(plot, "ppc", outcome or ())
    print(found.model_dump_json() if as_json else printable(str(found)))
    if not found.passed:
        raise typer.Exit(Exit.MISFIT)


def report(
    id: FitId,
    path: Annotated[Path | None, typer.Argument(help="The file to write; by default, <id>.html.")] = None,
    url: Url = None,
) -> None:
    """Save a fit's report, as one HTML file to send to a colleague."""
    with connected(url, False) as client:
        fit = client.fit(id)
        fit.save_report(path := path or Path(f"{fit.id}.html"))
    say(f"Saved {path}.")

"""The commands that look at, and cancel, what is on a service."""

import json
import warnings
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stanserve.cli import batches
from stanserve.cli.common import Json, Url, connected, print_table, printable
from stanserve.cli.fitting import Above, Derive, Draws, Kind, Label, Plot, Quantile, Timeout, check_outputs, present
from stanserve.errors import NotFound, StanWarning, invalid_request
from stanserve_common.problems import clip

if TYPE_CHECKING:
    from stanserve.batch import Batch
    from stanserve.client import Client
    from stanserve.fit import Fit
    from stanserve_common.jobs import Job

Id = Annotated[str, typer.Argument(help="A job's or a batch's id.")]


def find(client: "Client", id: str) -> "Fit | Batch":
    try:
        return client.fit(id)
    except NotFound as no_job:
        try:
            return client.batch(id)
        except NotFound:
            raise no_job from None


def _state(found: "Fit | Batch", as_json: bool) -> None:
    from stanserve.fit import Fit

    if isinstance(found, Fit):
        job = found.job
        state = f"{job.phase}, {job.progress.fraction:.0%}" if job.phase else job.status
        print(json.dumps({"job": job.model_dump(mode="json")}) if as_json else f"Job {job.id}: {state}")
    else:
        counts = ", ".join(f"{count} {status}" for status, count in found.record.counts.items() if count)
        counts += f"; {found.record.not_converged} not converged" if found.record.not_converged else ""
        print(found.record.model_dump_json() if as_json else f"Batch {found.id}: {found.record.status} ({counts})")


def _standing(job: "Job") -> str:
    status = "not converged" if job.converged is False else job.status
    return f"{status}, priors only" if any(notice.code == "prior_only" for notice in job.warnings) else status


def jobs(
    status: str | None = None,
    model: str | None = None,
    batch: str | None = None,
    label: Label = None,
    converged: Annotated[bool | None, typer.Option("--converged/--not-converged", help="By verdict.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List jobs, newest first."""
    with connected(url, as_json) as client:
        fits = client.jobs(status=status, model=model, batch=batch, label=label, converged=converged)
        found = [fit.job for fit in islice(fits, limit)]
    if as_json:
        print(json.dumps([job.model_dump(mode="json") for job in found]))
        return
    rows = [
        (
            job.id,
            f"{job.created_at.astimezone():%Y-%m-%d %H:%M}",
            clip(job.formula or job.model or job.model_id[:12], 40),
            job.method,
            _standing(job),
            " ".join(f"{name}={value}" for name, value in job.labels.items()),
        )
        for job in found
    ]
    print_table(("id", "created", "model", "method", "status", "labels"), rows)


def show(
    id: Id,
    logs: Annotated[bool, typer.Option("--logs", help="Print the chains' logs instead.")] = False,
    variables: Annotated[str, typer.Option(help="Only these variables or labels, separated by commas.")] = "",
    quantile: Quantile = None,
    above: Above = None,
    output: batches.Output = None,
    derive: Derive = None,
    draws: Draws = None,
    plot: Plot = None,
    kind: Kind = "trace",
    save_program: Annotated[Path | None, typer.Option(help="Save the Stan program, to edit.")] = None,
    save_data: Annotated[Path | None, typer.Option(help="Save that program's data, as JSON.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print a job's summary, or the state of a batch or of a job that has not ended."""
    from stanserve.fit import Fit

    with connected(url, as_json) as client:
        check_outputs(draws, plot)
        found = find(client, id)
        if (save_program or save_data) and not isinstance(found, Fit):
            raise invalid_request("Each of a batch's jobs has its own data. Give a job's id.")
        if isinstance(found, Fit) and save_program:
            found.save_program(save_program)
        if isinstance(found, Fit) and save_data:
            with warnings.catch_warnings(action="ignore", category=StanWarning):  # The summary ends with them.
                found.save_data(save_data)
        if isinstance(found, Fit):
            batches.refuse_flags("a job", output=output)
        if not isinstance(found, Fit) and (variables or quantile or above is not None or output):
            batches.check_output(output)
            asked = {"variables": variables, "quantiles": quantile or [], "above": above}
            batches.write_table(client, found, "summary", output, as_json, **asked)
        elif isinstance(found, Fit) and logs:
            print(printable(found.logs()), end="")
        elif isinstance(found, Fit) and (found.refresh() or draws or plot):
            questions = {"variables": variables, "quantiles": quantile or [], "above": above, "derive": derive}
            present(found, as_json, draws, plot, kind, **questions)
        else:
            _state(found, as_json)


def cancel(id: Id, url: Url = None, as_json: Json = False) -> None:
    """Cancel a job or a batch."""
    with connected(url, as_json) as client:
        found = find(client, id)
        found.cancel()
        _state(found, as_json)


def retry(id: Id, timeout: Timeout = None, url: Url = None, as_json: Json = False) -> None:
    """Queue a failed job again, or the failed and canceled items of a batch."""
    with connected(url, as_json) as client:
        _state(find(client, id).retry(timeout), as_json)


def models(
    model: Annotated[str | None, typer.Argument(help="Describe this one.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List the models, or one model's inputs."""
    with connected(url, as_json, or_private=True) as client:
        found = [client.model(model)] if model else list(client.models())
    if as_json:
        print(found[0].model_dump_json() if model else json.dumps([each.model_dump(mode="json") for each in found]))
    elif model:
        (one,) = found
        rows = [
            (
                name,
                kind.type if isinstance(kind.type, str) else "tuple",
                str(kind.dimensions),
                str(one.defaults.get(name, "")),
            )
            for name, kind in one.inputs.items()
        ]
        print_table(("input", "type", "dimensions", "default"), rows)
        print(f"\nOutputs: {', '.join(one.outputs)}")
    else:
        print_table(
            ("model", "status", "description"), [(m.name or m.id, m.status, m.description or "") for m in found]
        )

"""The commands that run models."""

import csv
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stanserve.cli import batches
from stanserve.cli.common import Exit, Json, Url, connected, pairs, printable, say
from stanserve.errors import InvalidData, StanWarning
from stanserve_common import plot_kinds

if TYPE_CHECKING:
    from stanserve.fit import Fit
    from stanserve.sources import DataSource

Model = Annotated[
    str, typer.Argument(help="A formula such as 'y ~ x + (1 | group)', a model's name or id, or a .stan file.")
]
Family = Annotated[
    str | None,
    typer.Option(help="A formula's kind of outcome. `stanserve families` lists them.", show_default="gaussian"),
]
Link = Annotated[str | None, typer.Option(help="In place of the family's usual link, such as probit.")]
Levels = Annotated[
    list[str] | None, typer.Option(help="The order of a column's levels, as rating=low,mid,high. Repeatable.")
]
Prior = Annotated[list[str] | None, typer.Option(help="A formula's prior, as 'x=normal(0, 1)'. Repeatable.")]
PriorOnly = Annotated[bool, typer.Option("--prior-only", help="Draw from a formula's priors, to check them.")]
DropMissing = Annotated[bool, typer.Option("--drop-missing", help="For a formula: leave out rows with missing values.")]
Set = Annotated[list[str] | None, typer.Option("--set", help="An input, as name=value. Repeatable.")]
Column = Annotated[list[str] | None, typer.Option(help="Fill an input from columns, as x=age,height. Repeatable.")]
Decimal = Annotated[str | None, typer.Option(help="A table's decimal mark, where it is ambiguous.")]
Encoding = Annotated[str | None, typer.Option(help="A text file's encoding, such as cp1250.", show_default="detected")]
Method = Annotated[str, typer.Option(help="sample, optimize, laplace, pathfinder, variational or log_prob.")]
Option = Annotated[list[str] | None, typer.Option("--option", "-o", help="Such as adapt_delta=0.95. Repeatable.")]
Seed = Annotated[int | None, typer.Option(show_default="random")]
Chains = Annotated[int | None, typer.Option(show_default="4")]
Variables = Annotated[str | None, typer.Option(help="The outputs to keep, separated by commas.")]
Label = Annotated[list[str] | None, typer.Option(help="As name=value. Repeatable.")]
Timeout = Annotated[float | None, typer.Option(help="Seconds.")]
Retention = Annotated[str | None, typer.Option(help="How long the service keeps it once ended, such as 7d.")]
Draws = Annotated[Path | None, typer.Option(help="Save the draws, as .csv, .parquet, .nc, .json or CmdStan's .zip.")]
Derive = Annotated[list[str] | None, typer.Option(help="Add a row for an expression, as 'a - b'. Repeatable.")]
Quantile = Annotated[list[float] | None, typer.Option(help="Add this quantile, such as 0.05. Repeatable.")]
Above = Annotated[float | None, typer.Option(help="Add the probability of exceeding this.")]
Plot = Annotated[Path | None, typer.Option(help="Save a plot, as .png or .svg.")]
Kind = Annotated[plot_kinds.Kind, typer.Option(help="The kind of plot.")]
_PLAIN_FLAGS = (
    "family",
    "link",
    "prior_only",
    "drop_missing",
    "decimal",
    "encoding",
    "method",
    "seed",
    "chains",
    "timeout",
    "retention",
)
_DATA_SUFFIXES = (".json", ".csv", ".tsv", ".txt", ".xlsx")


def named_lists(texts: list[str] | None, flag: str) -> dict[str, list[str]]:
    """An entry that holds a comma is quoted, as in a CSV file."""
    rows = {name: next(csv.reader([text], skipinitialspace=True), []) for name, text in pairs(texts, flag).items()}
    return {name: [entry.strip() for entry in row] for name, row in rows.items()}


def prior_pairs(texts: list[str] | None) -> dict[str, str]:
    """A label may hold an equals sign, as `I(x >= 2)[TRUE]` does, but a prior never has one."""
    pairs(texts, "--prior")
    return {name.strip(): prior.strip() for name, _, prior in (text.rpartition("=") for text in texts or ())}


def _arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that `fit` and `batch` share, as the client's keyword arguments."""
    from stanserve.sources import setting

    return {
        "inputs": {name: setting(text) for name, text in pairs(flags["inputs"], "--set").items()},
        "columns": named_lists(flags["column"], "--column"),
        "coords": named_lists(flags["levels"], "--levels"),
        "priors": prior_pairs(flags["prior"]),
        "labels": pairs(flags["label"], "--label"),
        "variables": flags["variables"] and [name.strip() for name in flags["variables"].split(",")],
        **{name: flags[name] for name in _PLAIN_FLAGS if flags[name] is not None},
        **{name: setting(text) for name, text in pairs(flags["option"], "--option").items()},
    }


def _check_target(path: Path | None, format_of: Callable[[Path], str]) -> None:
    """Before the work, so that a slip in a name does not cost a fit."""
    if path:
        format_of(path)
        path.parent.stat()


def check_outputs(draws: Path | None, plot: Path | None) -> None:
    from stanserve.fit import draws_format, plot_format

    _check_target(draws, draws_format)
    _check_target(plot, plot_format)


def present(fit: "Fit", as_json: bool, draws: Path | None, plot: Path | None, kind: str, **questions: Any) -> None:
    with warnings.catch_warnings(action="ignore", category=StanWarning):  # The table ends with them.
        fit.wait()
    if as_json:
        print(json.dumps({"job": fit.job.model_dump(mode="json"), "summary": fit.summary_document(**questions)}))
    else:
        print(printable(fit.summary_text(**questions)), end="")
    if draws:
        fit.save_draws(draws)
    if plot:
        fit.save_plot(plot, kind, questions.get("variables", ()))
    if fit.job.converged is False:
        raise typer.Exit(Exit.NOT_CONVERGED)


def fit(
    model: Model,
    data: Annotated[Path | None, typer.Option(help="A CSV, .xlsx or JSON file.")] = None,
    family: Family = None,
    link: Link = None,
    levels: Levels = None,
    prior: Prior = None,
    prior_only: PriorOnly = False,
    drop_missing: DropMissing = False,
    inputs: Set = None,
    column: Column = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    method: Method = "sample",
    option: Option = None,
    seed: Seed = None,
    chains: Chains = None,
    variables: Variables = None,
    label: Label = None,
    timeout: Timeout = None,
    retention: Retention = None,
    derive: Derive = None,
    draws: Draws = None,
    plot: Plot = None,
    kind: Kind = "trace",
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Fit a model, and print its summary and verdict. Ctrl-C cancels the job."""
    arguments = _arguments(locals())
    from stanserve.waiting import canceled_on_interrupt

    with connected(url, as_json, or_private=True) as client:
        check_outputs(draws, plot)
        started = client.submit(model, data, **arguments)
        with canceled_on_interrupt(started.cancel):
            say(f"Job {started.id}")
            present(started, as_json, draws, plot, kind, derive=derive)


def _items(data: Path) -> list[tuple["DataSource", dict[str, str]]]:
    from stanserve.sources import json_object

    if data.is_dir():
        # While a workbook is open, Excel keeps a lock file beside it, whose name starts with ~$.
        files = sorted(path for path in data.iterdir() if path.is_file() and not path.name.startswith((".", "~$")))
        for path in files:
            if path.suffix.lower() not in _DATA_SUFFIXES:
                say(f"Warning: {path} does not end in {' or '.join(_DATA_SUFFIXES)}, and was left out.")
        return [(path, {"file": path.name}) for path in files if path.suffix.lower() in _DATA_SUFFIXES]
    if data.suffix.lower() not in (".jsonl", ".ndjson"):
        detail = "Give a folder of data files, a .jsonl file, or a table with --by COLUMN."
        raise InvalidData({"code": "invalid_data", "detail": detail})
    items: list[tuple[DataSource, dict[str, str]]] = []
    for number, line in enumerate(data.read_bytes().splitlines(), 1):
        if line.strip():
            item = json_object(line, Path(f"{data}:{number}"))
            wrapped = isinstance(item.get("data"), dict)  # `data` is a keyword, so no input has that name.
            items.append((item["data"], item.get("labels") or {}) if wrapped else (item, {"line": str(number)}))
    return items


def batch(
    model: Model,
    data: Annotated[Path, typer.Option(help="A folder of data files, a .jsonl file, or a table with --by.")],
    by: Annotated[list[str] | None, typer.Option(help="Make an item for each value of these columns, as a,b.")] = None,
    family: Family = None,
    link: Link = None,
    levels: Levels = None,
    prior: Prior = None,
    prior_only: PriorOnly = False,
    drop_missing: DropMissing = False,
    inputs: Set = None,
    column: Column = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    method: Method = "sample",
    option: Option = None,
    seed: Seed = None,
    chains: Chains = None,
    variables: Variables = None,
    label: Label = None,
    timeout: Timeout = None,
    retention: Retention = None,
    keep_draws: Annotated[bool, typer.Option(help="Keep each item's draws on the service.")] = True,
    quantile: Quantile = None,
    above: Above = None,
    predict: Annotated[
        Path | None, typer.Option(help="For a formula: give predictions for these rows instead.")
    ] = None,
    level: batches.Level = None,
    output: batches.Output = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Fit a model to many data sets, and print one table of summaries as CSV. Ctrl-C cancels them."""
    arguments = _arguments(locals())
    arguments["keep_draws"] = keep_draws

    with connected(url, as_json, or_private=True) as client:
        batches.check_output(output)
        if predict:
            predict.stat()
            batches.refuse_flags(
                "--predict", quantile=quantile, above=above, **{"no-keep-draws": None if keep_draws else 1}
            )
        else:
            batches.refuse_flags("a table of summaries", level=level)
        if not keep_draws:
            batches.refuse_flags("--no-keep-draws", quantile=quantile, above=above)
        if by:
            started = client.submit_batch(
                model, data, by=[name.strip() for names in by for name in names.split(",")], **arguments
            )
        else:
            items = _items(data)
            started = client.submit_batch(model, [d for d, _ in items], item_labels=[n for _, n in items], **arguments)
        batches.follow(started)
        if not (predict and started.record.counts["succeeded"]):
            batches.write_table(client, started, "summary", output, as_json, quantiles=quantile or [], above=above)
            batches.report(started)
            return
        predicted = started.submit(
            predict, method="generate", level=level, variables=[], decimal=decimal, encoding=encoding
        )
        batches.follow(predicted)
        batches.write_table(client, predicted, "predictions", output, as_json)
        batches.report(started, predicted)

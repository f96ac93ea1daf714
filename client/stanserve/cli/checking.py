"""The commands that work on finished fits."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from stanserve.cli import batches
from stanserve.cli.common import Json, Url, connected, print_table
from stanserve.cli.fitting import (
    Decimal,
    Derive,
    Draws,
    DropMissing,
    Encoding,
    Variables,
    check_outputs,
    named_lists,
    present,
)
from stanserve.cli.inspecting import find

FitId = Annotated[str, typer.Argument(help="A fit's id.")]
FitsId = Annotated[str, typer.Argument(help="The id of a fit, or of a batch of fits of a formula.")]
Groups = Annotated[Literal["known", "none"], typer.Option(help="For a formula: none leaves out the terms with a bar.")]


def _names(texts: list[str]) -> list[str]:
    return [name for text in texts for name in named_lists([f"names={text}"], "")["names"]]


def effects(
    id: FitsId,
    of: Annotated[list[str] | None, typer.Option(help="The columns to change, as a,b.", show_default="all")] = None,
    kind: Annotated[Literal["difference", "ratio", "mean"], typer.Option(help="What to report.")] = "difference",
    by: Annotated[list[str] | None, typer.Option(help="Split the rows by these columns, as a,b.")] = None,
    at: Annotated[list[str] | None, typer.Option(help="Values to compare, as age=30,60. Repeatable.")] = None,
    weights: Annotated[str | None, typer.Option(help="A column that says how much each row counts.")] = None,
    groups: Groups = "known",
    data: Annotated[Path | None, typer.Option(help="The rows to average over; by default, the fit's own.")] = None,
    drop_missing: DropMissing = False,
    decimal: Decimal = None,
    encoding: Encoding = None,
    above: Annotated[float | None, typer.Option(help="Add the probability of exceeding this.")] = None,
    derive: Derive = None,
    draws: Draws = None,
    output: batches.Output = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print a formula's average effects on the outcome's scale. Ctrl-C cancels the job."""
    from stanserve.batch import Batch
    from stanserve.waiting import canceled_on_interrupt

    question: dict[str, Any] = {"of": of and _names(of), "kind": kind, "by": _names(by or []), "weights": weights}
    question |= {"at": named_lists(at, "--at"), "groups": groups}
    with connected(url, as_json) as client:
        check_outputs(draws, None)
        reading: dict[str, Any] = {"decimal": decimal, "encoding": encoding, "drop_missing": drop_missing}
        if isinstance(fitted := find(client, id), Batch):
            batches.refuse_flags("a batch", derive=derive, draws=draws)
            batches.check_output(output)
            batches.follow(each := fitted.submit(data, method="effects", **question, **reading))
            batches.write_table(client, each, "summary", output, as_json, above=above)
            batches.report(each)
            return
        batches.refuse_flags("one fit", output=output)
        started = client.submit(fitted.wait(), data, method="effects", **question, **reading)
        with canceled_on_interrupt(started.cancel):
            present(started, as_json, draws, None, "trace", above=above, derive=derive)


def predict(
    id: FitsId,
    data: Annotated[Path | None, typer.Option(help="New rows; by default, the fit's own.")] = None,
    groups: Groups = "known",
    drop_missing: DropMissing = False,
    decimal: Decimal = None,
    encoding: Encoding = None,
    variables: Variables = None,
    derive: Derive = None,
    draws: Draws = None,
    level: batches.Level = None,
    output: batches.Output = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print a fit's predictions. For a formula, y_mean is the expected value and y_rep a new observation.

    For a batch, print the rows of --data as CSV, each with the prediction of its own part's fit.
    """
    from stanserve.batch import Batch

    with connected(url, as_json) as client:
        check_outputs(draws, None)
        names = variables and [name.strip() for name in variables.split(",")]
        reading: dict[str, Any] = {"decimal": decimal, "encoding": encoding, "drop_missing": drop_missing}
        if isinstance(fitted := find(client, id), Batch):
            batches.refuse_flags("a batch", variables=variables, derive=derive, draws=draws)
            if data is None:
                raise typer.BadParameter("a batch predicts for the rows of a table", param_hint="--data")
            batches.check_output(output)
            each = fitted.submit(data, method="generate", groups=groups, level=level, variables=[], **reading)
            batches.follow(each)
            batches.write_table(client, each, "predictions", output, as_json)
            batches.report(each)
            return
        batches.refuse_flags("one fit", level=level, output=output)
        predicted = client.submit(fitted.wait(), data, method="generate", variables=names, groups=groups, **reading)
        present(predicted, as_json, draws, None, "trace", derive=derive)


def compare(
    ids: Annotated[list[str], typer.Argument(help="The ids of fits of the same observations.")],
    folds: Annotated[int | None, typer.Option(help="For formulas: refit without each of so many folds.")] = None,
    group: Annotated[str | None, typer.Option(help="Leave out whole groups of this column of the formulas.")] = None,
    time: Annotated[str | None, typer.Option(help="Predict forward along this column of the formulas.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Cross-validate fits, and rank them by how well they predict."""
    with connected(url, as_json) as client:
        evaluations = [
            client.submit(client.fit(id).wait(), method="evaluate", folds=folds, group=group, time=time) for id in ids
        ]
        found = client.transport.json("GET", "/v1/compare", jobs=",".join(each.wait().id for each in evaluations))
    if as_json:
        print(json.dumps(found))
        return
    numbers = ("elpd", "elpd_se", "elpd_diff", "elpd_diff_se", "weight")
    rows = [
        (row["fit"], *(f"{row[name]:z.2f}" for name in numbers), row.get("family", ""), row.get("formula", ""))
        for row in found["ranking"]
    ]
    print_table(("fit", *numbers, "family", "formula"), rows)

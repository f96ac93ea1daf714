"""The commands that work on finished fits."""

import json
from pathlib import Path
from typing import Annotated

import typer

from stanserve.cli.common import Json, Url, connected, print_table
from stanserve.cli.fitting import Decimal, Draws, DropMissing, Encoding, Variables, check_outputs, present


def predict(
    id: Annotated[str, typer.Argument(help="A fit's id.")],
    data: Annotated[Path | None, typer.Option(help="New rows; by default, the fit's own.")] = None,
    drop_missing: DropMissing = False,
    decimal: Decimal = None,
    encoding: Encoding = None,
    variables: Variables = None,
    draws: Draws = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print a fit's predictions. For a formula, y_mean is the expected value and y_rep a new observation."""
    with connected(url, as_json) as client:
        check_outputs(draws, None)
        names = variables and [name.strip() for name in variables.split(",")]
        reading = {"decimal": decimal, "encoding": encoding, "drop_missing": drop_missing}
        predicted = client.submit(client.fit(id).wait(), data, method="generate", variables=names, **reading)  # type: ignore[arg-type]
        present(predicted, as_json, draws, None, "trace")


def compare(
    ids: Annotated[list[str], typer.Argument(help="The ids of fits of the same observations.")],
    folds: Annotated[int | None, typer.Option(help="For formulas: refit without each of so many folds.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Cross-validate fits, and rank them by how well they predict."""
    with connected(url, as_json) as client:
        evaluations = [client.submit(client.fit(id).wait(), method="evaluate", folds=folds) for id in ids]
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

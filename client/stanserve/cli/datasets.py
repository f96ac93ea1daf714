"""The commands that send and list data sets."""

import json
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from stanserve.cli.common import Json, Url, connected, pairs, print_table, say
from stanserve.cli.fitting import Decimal, Encoding, Label
from stanserve_common.problems import listed


def upload(
    file: Annotated[Path, typer.Argument(help="A CSV, Parquet or .xlsx file.")],
    label: Label = None,
    retention: Annotated[str | None, typer.Option(help="How long to keep it, such as 12h or 30d.")] = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Store a table, and print its id, which --data takes in place of a file."""
    labels = pairs(label, "--label")
    with connected(url, as_json) as client:
        dataset = client.upload(file, labels=labels, retention=retention, decimal=decimal, encoding=encoding)
    print(dataset.model_dump_json() if as_json else dataset.id)
    if not as_json:
        say(f"{dataset.rows:,} rows of {listed(column.name for column in dataset.columns)}")


def datasets(
    label: Label = None, limit: Annotated[int, typer.Option(min=1)] = 20, url: Url = None, as_json: Json = False
) -> None:
    """List data sets, newest first."""
    with connected(url, as_json) as client:
        found = list(islice(client.datasets(label=label), limit))
    if as_json:
        print(json.dumps([dataset.model_dump(mode="json") for dataset in found]))
        return
    rows = [
        (
            dataset.id,
            f"{dataset.created_at.astimezone():%Y-%m-%d %H:%M}",
            f"{dataset.rows:,}",
            listed((column.name for column in dataset.columns), 4),
            " ".join(f"{name}={value}" for name, value in dataset.labels.items()),
        )
        for dataset in found
    ]
    print_table(("id", "created", "rows", "columns", "labels"), rows)

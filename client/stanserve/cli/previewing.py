"""The commands that help to write a formula's model before it is fitted."""

import json
from pathlib import Path
from typing import Annotated

import typer

from stanserve.cli.common import Json, Url, connected, print_table
from stanserve.cli.fitting import Decimal, DropMissing, Encoding, Family, Levels, Link, Prior, named_lists, prior_pairs


def families(url: Url = None, as_json: Json = False) -> None:
    """List a formula's families, with their links and parameters."""
    with connected(url, as_json, or_private=True) as client:
        found = list(client.families())
    if as_json:
        print(json.dumps([family.model_dump() for family in found]))
        return
    rows = [(each.name, each.suits, " ".join(each.parameters), " ".join(each.links)) for each in found]
    print_table(("family", "outcome", "parameters", "links, the default first"), rows)


def priors(
    formula: Annotated[str, typer.Argument(help="Such as 'y ~ x + (1 | group)'.")],
    data: Annotated[Path, typer.Option(help="A CSV, .xlsx or JSON file.")],
    family: Family = None,
    link: Link = None,
    levels: Levels = None,
    prior: Prior = None,
    drop_missing: DropMissing = False,
    decimal: Decimal = None,
    encoding: Encoding = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show a formula's terms and the priors that a fit would have, without fitting it."""
    stated, coords = prior_pairs(prior), named_lists(levels, "--levels")
    with connected(url, as_json, or_private=True) as client:
        found = client.priors(
            formula,
            data,
            family=family,
            link=link,
            priors=stated,
            coords=coords,
            drop_missing=drop_missing,
            decimal=decimal,
            encoding=encoding,
        )
    if as_json:
        print(json.dumps(found))
    else:
        print_table(("parameter", "prior"), list(found.items()))

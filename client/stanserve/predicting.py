"""A formula's predictions as a DataFrame, from a job's summary or from the route that answers at once."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_EXPECTED, _NEW = ("mean", "mean_lower", "mean_upper"), ("lower", "upper")


def without_outputs(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Summarising y_mean and y_rep takes twice as long as the predictions do, so they are left out unless asked for."""
    return ({} if arguments.get("keep_draws") else {"variables": []}) | dict(arguments)


def as_frame(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    """For an outcome with categories, each statistic has a column for each of them."""
    import pandas as pd

    categories = next((list(row["mean"]) for row in rows if isinstance(row["mean"], dict)), None)
    if categories is None:
        return pd.DataFrame(list(rows), columns=[*_EXPECTED, *_NEW]).astype(float)
    columns = pd.MultiIndex.from_product([_EXPECTED, categories])
    cells = [[(row[name] or {}).get(category) for name, category in columns] for row in rows]
    return pd.DataFrame(cells, columns=columns).astype(float)

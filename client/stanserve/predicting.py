"""A formula's predictions as a DataFrame, from a job's summary or from the route that answers at once."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_EXPECTED, _NEW = ("mean", "mean_lower", "mean_upper"), ("lower", "upper")


def tail_shares(level: float) -> list[float]:
    return [(1 - level) / 2, (1 + level) / 2]


def rows_of_summary(summary: Sequence[Mapping[str, Any]], level: float) -> list[dict[str, Any]]:
    """Return the rows of y_mean and y_rep in the form of predictions at once."""
    ends = [f"q{round(100 * share, 10):.10g}" for share in tail_shares(level)]
    rows: dict[str, dict[str, Any]] = {}
    for each in summary:
        variable, _, place = (each.get("label") or each["name"])[:-1].partition("[")
        number, _, category = place.partition(",")
        row, values = rows.setdefault(number, {}), [each[name] for name in ("mean", *ends)]
        if category:
            for name, value in zip(_EXPECTED, values, strict=True):
                row.setdefault(name, {})[category] = value
        elif variable == "y_mean":
            row.update(zip(_EXPECTED, values, strict=True))
        else:
            row.update(zip(_NEW, values[1:], strict=True))
    return list(rows.values())


def as_frame(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    """For an outcome with categories, each statistic has a column for each of them."""
    import pandas as pd

    categories = next((list(row["mean"]) for row in rows if isinstance(row["mean"], dict)), None)
    if categories is None:
        return pd.DataFrame(list(rows), columns=[*_EXPECTED, *_NEW]).astype(float)
    columns = pd.MultiIndex.from_product([_EXPECTED, categories])
    cells = [[(row[name] or {}).get(category) for name, category in columns] for row in rows]
    return pd.DataFrame(cells, columns=columns).astype(float)

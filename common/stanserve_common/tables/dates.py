"""Dates as numbers: days since 1970-01-01, in UTC unless they name no zone."""

import datetime
import re
from collections.abc import Callable, Sequence

from stanserve_common.problems import StanserveError, clip, invalid_data

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d.*)?", re.ASCII)
ISO_MONTH = re.compile(r"\d{4}-\d\d", re.ASCII)
OTHER_DATE = re.compile(r"(\d\d?([./])\d\d?\2\d\d(\d\d)?|\d\d?-\d\d?-\d{4}|\d{4}([./])\d\d?\4\d\d?)( \d.*)?", re.ASCII)
_EPOCH, _DAY = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC), datetime.timedelta(days=1)


def as_days(text: str) -> float | None:
    """Return the days of an ISO date, time or month, or None for any other text. A month is its first day."""
    text += "-01" * bool(ISO_MONTH.fullmatch(text))
    if not ISO_DATE.fullmatch(text):
        return None
    try:
        moment = datetime.datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        return None
    return (moment - (_EPOCH if moment.tzinfo else _EPOCH.replace(tzinfo=None))) / _DAY


def mostly(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    """Say whether most cells have a form, so that a slip in one cannot make a factor of a column of dates."""
    return is_majority(pattern.fullmatch, [cell for cell in cells[:: 1 + len(cells) // 1000] if cell])


def is_majority(holds: Callable[[str], object], cells: Sequence[str]) -> bool:
    """The first half of the cells and one more usually decide."""
    half = len(cells) // 2 + 1
    count = sum(map(bool, map(holds, cells[:half])))
    if 2 * count <= len(cells) < 2 * (count + len(cells[half:])):
        count += sum(map(bool, map(holds, cells[half:])))
    return 2 * count > len(cells)


def unclear_dates(column: str, cells: Sequence[str]) -> StanserveError:
    example = next(filter(OTHER_DATE.fullmatch, cells))
    return invalid_data(
        f"Column {clip(column)} holds dates such as {clip(example)}, a form that does not say which is the day and "
        f"which the month. Write them as YYYY-MM-DD. For a level a date, write factor({clip(column)}).",
        column,
    )

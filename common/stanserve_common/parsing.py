"""Reads a request body as JSON, allowing what Stan's data allows and nothing ambiguous."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any

from stanserve_common.problems import StanserveError, clip


def _unreadable(detail: str) -> StanserveError:
    return StanserveError("invalid_request", detail, status=400)


class _Ambiguous(dict[str, Any]):
    """An object in which a key came twice."""

    repeated: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) == len(pairs):
        return found
    ambiguous = _Ambiguous(found)
    ambiguous.repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
    return ambiguous


def parse(body: bytes, max_nesting: int) -> Any:
    too_deep = _unreadable(f"The body nests more than {max_nesting} levels deep.")
    try:
        document = json.loads(body, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise _unreadable(f"The body is not JSON. At {place}: {error.msg}.") from None
    except UnicodeDecodeError as error:
        raise _unreadable(f"The body is not UTF-8 text, from byte {error.start} on.") from None
    except ValueError:
        raise _unreadable("The body holds a number with thousands of digits.") from None
    except RecursionError:
        raise too_deep from None

    level: list[Any] = [[document]]
    for _ in range(max_nesting + 1):
        if not (level := _containers_within(level, document)):
            return document
    raise too_deep


def _containers_within(level: list[Any], document: Any) -> list[Any]:
    def members() -> Iterable[Any]:
        return chain.from_iterable(each if type(each) is list else chain(each, each.values()) for each in level)

    kinds = set(map(type, members()))
    if str in kinds:
        try:
            "".join(member for member in members() if type(member) is str).encode()
        except UnicodeEncodeError:
            raise _unreadable("The body holds a string with half of a UTF-16 surrogate pair.") from None
    if _Ambiguous in kinds:
        culprit = next(member for member in members() if type(member) is _Ambiguous)
        path = [clip(step) for step in (*_path(document, culprit, 40), culprit.repeated)]
        detail = f"{'.'.join(path).replace('.[', '[')} is given twice. Keep one."
        raise StanserveError(
            "invalid_data" if "data" in path else "invalid_request", detail.encode(errors="replace").decode()
        )
    return [member for member in members() if isinstance(member, list | dict)] if kinds & {list, dict} else []


def _path(within: Any, target: Any, depth: int) -> list[str]:
    steps = within.items() if isinstance(within, dict) else enumerate(within)
    for step, member in steps:
        if depth and isinstance(member, list | dict):
            rest = [] if member is target else _path(member, target, depth - 1)
            if rest or member is target:
                return [step if isinstance(step, str) else f"[{step}]", *rest]
    return []

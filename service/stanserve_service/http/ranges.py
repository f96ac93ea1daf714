"""Reads a request's Range and If-Range, as RFC 9110 defines them."""

import re

from starlette.datastructures import Headers

_ONE_RANGE = re.compile(r"bytes=(?:([0-9]{1,30})-([0-9]{0,30})|-([0-9]{1,30}))", re.IGNORECASE)


def asks_for_part(headers: Headers) -> bool:
    return bool(_ONE_RANGE.fullmatch(headers.get("range", "")))


def requested_part(headers: Headers, length: int, etag: str) -> range | None:
    """Return the bytes to send, which are empty if they lie beyond the end, or None to send the whole.

    The whole is the answer to several ranges, to a malformed one, and to one for other content than this.
    """
    match = _ONE_RANGE.fullmatch(headers.get("range", ""))
    if not match or headers.get("if-range", etag) != etag or not length:
        return None
    first, last, suffix = match.groups()
    if suffix:
        return range(max(0, length - int(suffix)), length)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last or length) + 1, length))

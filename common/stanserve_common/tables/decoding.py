"""Turns the bytes of a text file into text."""

import codecs
import io
from itertools import islice

import chardetng_py

from stanserve_common.problems import clip, invalid_data

# Browsers use these names for Windows's code pages, where Python means the narrower standards.
_WINDOWS_NAMES = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950"}
_NOT_TEXT = "The file is not CSV, text or an .xlsx workbook. Save it as one of those; an old .xls workbook is not read."
_AT_ONCE = 2**20
_MOST_EXAMINED = 2000


def as_utf8(content: bytes, encoding: str | None) -> tuple[bytes, str | None]:
    """Return the text in UTF-8, and the name of its code page if that had to be guessed."""
    if encoding is None and b"\0" not in content and b"\x1b" not in content and _is_utf8(content):
        return content.removeprefix(codecs.BOM_UTF8), None
    text, guess = decode(content, encoding)
    return text.encode(errors="replace"), guess


def _is_utf8(content: bytes) -> bool:
    pieces = (content[start : start + _AT_ONCE] for start in range(0, len(content), _AT_ONCE))
    try:
        return content.isascii() or all(text is not None for text in codecs.iterdecode(pieces, "utf-8"))
    except UnicodeError:
        return False


def _telling_part(content: bytes) -> bytes:
    """The detector is slow, so of a long file it is shown only the first lines that are not ASCII."""
    if len(content) <= _AT_ONCE:
        return content
    lines = islice((line for line in io.BytesIO(content) if not line.isascii()), _MOST_EXAMINED)
    return b"".join(lines) or content[:_AT_ONCE]


def decode(content: bytes, encoding: str | None) -> tuple[str, str | None]:
    """Return the text, and the name of its code page if that had to be guessed."""
    guess = None
    if encoding is None and content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif encoding is None:
        # Firefox's detector. Those that model whole sentences misread a few Western names among numbers.
        encoding = guess = chardetng_py.detect(_telling_part(content), allow_utf8=True)
    try:
        text = content.decode(_WINDOWS_NAMES.get(encoding, encoding))
    except UnicodeError:
        raise invalid_data(_NOT_TEXT if guess and b"\0" in content else _wrong_encoding(encoding)) from None
    except (LookupError, ValueError):
        raise invalid_data(f"There is no encoding {clip(encoding)!r}. Examples are utf-8, cp1250 and cp1252.") from None
    if "\0" in text:
        raise invalid_data(_NOT_TEXT)
    return text.removeprefix("\ufeff"), None if guess == "UTF-8" else guess


def _wrong_encoding(encoding: str) -> str:
    return f'The file is not {encoding} text. Give its `encoding`, or save it as "CSV UTF-8".'

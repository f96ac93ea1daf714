"""Turns the bytes of a text file into text."""

import codecs

import chardetng_py

from stanserve_common.problems import clip, invalid_data

# Browsers use these names for Windows's code pages, where Python means the narrower standards.
_WINDOWS_NAMES = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950"}
_NOT_TEXT = "The file is not CSV, text or an .xlsx workbook. Save it as one of those; an old .xls workbook is not read."


def decode(content: bytes, encoding: str | None) -> tuple[str, str | None]:
    """Return the text, and the name of its code page if that had to be guessed."""
    guess = None
    if encoding is None and content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif encoding is None:
        # Firefox's detector. Those that model whole sentences misread a few Western names among numbers.
        encoding = guess = chardetng_py.detect(content, allow_utf8=True)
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

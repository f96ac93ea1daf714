"""Turns a model's name, its source text or its file into a request's fields."""

import os
from pathlib import Path
from typing import Any

from stanserve.errors import InvalidRequest
from stanserve_core.stan.includes import included_by

ModelSource = str | os.PathLike[str]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequest({"code": "invalid_request", "detail": f"{path} is not UTF-8 text."}) from None


def model_fields(model: ModelSource) -> dict[str, Any]:
    """A name or id; Stan source text; or the path of a .stan file, whose includes go with it."""
    if isinstance(model, str) and "{" in model:
        return {"program": model}
    if isinstance(model, str) and not model.endswith(".stan"):
        return {"model": model}
    path, includes = Path(model), {}
    unread = [program := _text(path)]
    while unread:
        for name in filter(None, map(included_by, unread.pop().splitlines())):
            if name not in includes and (path.parent / name).is_file():
                includes[name] = _text(path.parent / name)
                unread.append(includes[name])
    return {"program": program, "includes": includes}

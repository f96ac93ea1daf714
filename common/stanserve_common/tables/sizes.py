"""Reads the sizes with which a program declares its inputs. stanc reports their types, but not these."""

import re

from stanserve_common.includes import expanded_code
from stanserve_common.models import ModelDocument

# Several times the default limit on a program with its includes. Sizes declared later must be given.
_MOST_CHARACTERS = 2**23
_DATA_BLOCK = re.compile(r"(?:^|\})\s*data\s*\{(.*?;)\s*\}", re.S)
_BOUNDS = re.compile(r"<\s*(?:lower|upper|offset|multiplier)\b[^>]*>")


def declared_sizes(model: ModelDocument) -> dict[str, list[str]]:
    """Return each input's size expressions, as they are written."""
    block = _DATA_BLOCK.search(expanded_code(model.upgraded_program or model.program, model.includes, _MOST_CHARACTERS))
    sizes = {}
    for declaration in _BOUNDS.sub("", block[1] if block else "").split(";"):
        brackets = ",".join(re.findall(r"\[([^\[\]]*)\]", declaration))
        for name in re.findall(r"\w+", declaration.rpartition("]")[2]):
            if name in model.inputs and brackets.count(",") + 1 == model.inputs[name].dimensions:
                sizes[name] = [size.strip() for size in brackets.split(",")]
    return sizes

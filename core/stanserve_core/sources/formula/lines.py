"""The lines of a formula's input, which the API writes and a worker prepares the job from."""

import json
from typing import Any

from stanserve_modelling.programs.data import Data

REGRESSION, DROP_MISSING, LEVELS, FOLD, SCHEME = ".regression", ".drop_missing", ".levels", ".fold", ".scheme"


def lines_of(**values: Any) -> Data:
    return {f".{name}": json.dumps(value, separators=(",", ":")).encode() for name, value in values.items()}

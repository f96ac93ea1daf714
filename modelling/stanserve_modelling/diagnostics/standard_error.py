"""The uncertainty of a sum of pointwise predictive measures."""

import math

from stanserve_modelling.outputs.layout import Floats


def standard_error(terms: Floats) -> float:
    """Return the standard error of the sum of the pointwise values, dividing by n - 1 as R's loo does."""
    return math.sqrt(len(terms) * terms.var(ddof=1)) if len(terms) > 1 else 0.0

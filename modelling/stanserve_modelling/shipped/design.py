"""The linear algebra of a regression's inputs: their scales, least squares, and collinear directions."""

import numpy as np

from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.shipped.rules import centred
from stanserve_modelling.spreads import deflate

EPSILON = float(np.finfo(np.float64).eps)
# Columns that agree more closely than this share of their spread are taken as exactly dependent.
_DEPENDENT = 1e-10
# The sampler copes unaided with a direction up to this many times as long as the coefficients' own widths.
_LONGEST_UNAIDED = 10
# Past this many inputs, the collinear directions would cost more to find and store than they save.
_MOST_AIDED_INPUTS = 200


class Design:
    """The matrix `x`, decomposed once for any number of outputs.

    A fitted intercept, or else a constant column, absorbs the means, and the rest is solved about them.
    """

    def __init__(self, x: Floats, fit_intercept: bool) -> None:
        self.x = x
        constants = constant_columns(x)
        self.intercept_column = int(constants[0]) if len(constants) and not fit_intercept else None
        self.is_centred = fit_intercept or self.intercept_column is not None
        self.means: Floats
        self.means, deviations = centred(x) if self.is_centred else (np.zeros(x.shape[1]), x)
        self.magnitudes = np.abs(x).max(axis=0, initial=0)
        spreads = np.sqrt((deviations**2).sum(axis=0) / max(len(x), 1))
        self._spreads = np.where(spreads > 0, spreads, np.where(self.magnitudes > 0, self.magnitudes, 1))

        left, singular, right = np.linalg.svd(deviations / self._spreads, full_matrices=False)
        rounding = 4 * EPSILON * (self.magnitudes / self._spreads).max()
        kept = singular > max(_DEPENDENT, rounding) * np.sqrt(len(x))
        self._left, self._inverse = left[:, kept], right[kept].T / singular[kept]
        self.own_spreads = deflate(self._spreads, self._inverse * np.sqrt(len(x)))
        self.residual_freedom = len(x) - int(kept.sum()) - self.is_centred
        # It has the same cross-products as the matrix that the model multiplies by A.
        self.root = singular[:, None] * right * self._spreads
        if self.intercept_column is not None:
            self.root = np.vstack([self.root, np.sqrt(len(x)) * self.means])

    def least_squares(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients, of which the intercept column's absorbs the means, and the residuals."""
        mean, deviations = centred(y) if self.is_centred else (0, y)
        rotated = self._left.T @ deviations
        coefficients = self._inverse @ rotated / self._spreads[:, None]
        if self.intercept_column is not None:
            coefficients[self.intercept_column] += (mean - self.means @ coefficients) / self.x[0, self.intercept_column]
        return coefficients, deviations - self._left @ rotated

    def collinear_directions(self, prior_roots: Floats) -> tuple[Floats, Floats]:
        """Return the directions in which the posterior is long and thin, and the loadings that measure along them.

        `prior_roots` is the noise's standard deviation divided by each coefficient's prior one.
        """
        count = self.x.shape[1]
        if count > _MOST_AIDED_INPUTS:
            return np.empty((count, 0)), np.empty((count, 0))
        stacked = np.vstack([self.root, np.diag(prior_roots)])
        norms = np.linalg.norm(stacked, axis=0)
        norms[norms == 0] = 1
        _, singular, right = np.linalg.svd(stacked / norms, full_matrices=False)
        # A direction that is flat to within rounding is improper, and no aid would make it converge.
        chosen = right[(singular < 1 / _LONGEST_UNAIDED) & (singular > 16 * EPSILON)].T
        return chosen / norms[:, None], chosen * norms[:, None]


def constant_columns(x: Floats) -> Floats:
    """Return the indices of the columns that can serve as an intercept: constant, and not 0."""
    return np.asarray(np.flatnonzero((x == x[:1]).all(axis=0) & x.any(axis=0)))

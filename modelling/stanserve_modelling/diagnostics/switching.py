"""Recognises modes that differ only in which component has which label."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from stanserve_common.problems import Notice, listed
from stanserve_modelling.cores import Cores
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats, Variable

# In standard deviations: a column has moved beyond the first, and has taken another's value within the second, which
# allows for the gap between a skewed parameter's peak and its median.
_MOVED, _ALIKE = 3, 1.5
# Every moved column is compared with every other, and every pair of the first chains.
_MOST_MOVED, _MOST_CHAINS = 2000, 8
# More values than this that all change sign are a factor's loadings, and not two or three components' means.
_MOST_MIRRORED = 4
_NORMAL_IQR = 1.349


@dataclass(frozen=True)
class Mode:
    """Where a mode lies, and how wide it is, for each column."""

    centres: Floats
    spreads: Floats


def by_chain(draws: Draws, variables: Sequence[Variable], cores: Cores) -> list[Mode]:
    def quartiles(block: Floats) -> Floats:
        return np.quantile(block[:, :_MOST_CHAINS], (0.25, 0.5, 0.75), axis=2, method="nearest")

    low, middle, high = np.concatenate(list(draws.by_block(quartiles, variables, cores)), axis=1)
    with np.errstate(all="ignore"):
        return list(map(Mode, middle.T, (high - low).T / _NORMAL_IQR))


def among_chains(draws: Draws, cores: Cores) -> Notice | None:
    variables = [variable for variable in draws.layout.variables if variable.role == "parameter"]
    if not any(variable.shape.width for variable in variables):
        return None
    lp = draws.column("lp__")
    for (first, one), (second, other) in combinations(enumerate(by_chain(draws, variables, cores)), 2):
        is_level = abs(np.median(lp[first]) - np.median(lp[second])) <= lp[first].std()
        if is_level and (names := swapped(variables, one, other.centres)):
            return notice(f"Chains {first + 1} and {second + 1}", names)
    return None


def swapped(variables: Sequence[Variable], one: Mode, other: Floats) -> list[str]:
    """Return the variables whose values have changed places at `other`, or none if anything else differs too."""
    widths = [variable.shape.width for variable in variables]
    owners = np.repeat(np.arange(len(variables)), widths)
    # Components are elements of one container, or scalars such as mu1 and mu2.
    groups = np.where(np.repeat(widths, widths) == 1, -1, owners)
    with np.errstate(all="ignore"):
        # A cell that cannot move, such as a correlation's 1, has no spread.
        gaps = np.where(one.spreads > 1e-12 * np.abs(one.centres), np.abs(other - one.centres) / one.spreads, 0)
        moved, left = np.flatnonzero(gaps > _MOVED), np.flatnonzero(gaps > _ALIKE)
        if len(left) > _MOST_MOVED:
            return []
        takes = np.abs(other[moved, None] - one.centres[left]) < _ALIKE * one.spreads[left]
        has_swapped = (takes & (groups[moved, None] == groups[left])).any(axis=1)
        # The weight of two components is often one number, which then becomes its complement.
        is_complement = (np.abs(other + one.centres - 1) < _ALIKE * one.spreads)[moved]
        is_mirrored = (np.abs(other + one.centres) < _ALIKE * one.spreads)[moved]
    if not (has_swapped | is_complement).all() or (len(moved) > _MOST_MIRRORED and is_mirrored.all()):
        return []
    return [variables[owner].name for owner in np.unique(owners[moved[has_swapped]])]


def notice(modes: str, names: Sequence[str]) -> Notice:
    return Notice(
        code="label_switching",
        message=f"{modes} differ only in the order of the components of {listed(names, 5)}. That is label switching: "
        "the model cannot tell its components apart, so a summary of any one of them means nothing. Declare one "
        "vector of them, such as the means, as `ordered` or `positive_ordered`, or give each its own prior.",
    )

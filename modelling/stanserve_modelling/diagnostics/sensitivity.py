"""Finds the parameters whose posterior depends on the priors that the user set."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from stanserve_common.problems import Notice, listed
from stanserve_modelling.cores import Cores
from stanserve_modelling.diagnostics import power_scaling, statistics
from stanserve_modelling.diagnostics.stated_priors import StatedPrior
from stanserve_modelling.outputs.draws import BLOCK_CELLS, Draws
from stanserve_modelling.outputs.layout import Floats

# One element's term of these says nothing without the others'.
_MULTIVARIATE = ("dirichlet", "lkj")
# A wider output, such as many groups' effects, is tested only against a prior of its own.
_WIDEST = 1000
# Longer runs are thinned to about this. The distance falls as the draws' range grows, which would hide a heavy tail.
_ENOUGH_DRAWS = 4000


def prior_warnings(draws: Draws, priors: Sequence[StatedPrior], outputs: Collection[str], cores: Cores) -> list[Notice]:
    """Scale each prior alone for the element that has it, and then all together for the `outputs`.

    Together, priors can cancel out, and hundreds of them drown each one's effect in Monte Carlo error.
    """
    if draws.layout.draws < statistics.FEWEST_DRAWS:
        return []
    shown = [variable for variable in draws.layout.variables if variable.name in outputs and not variable.is_hidden]
    found, joint = np.zeros(draws.layout.width), np.zeros(draws.layout.chains * len(_thinned(draws)))
    with np.errstate(all="ignore"):
        for prior in priors:
            for columns, values in _blocks(draws, prior.output, cores, slice(prior.start, prior.stop)):
                terms = power_scaling.log_prior(prior.distribution, prior.arguments, values)
                joint += (terms - terms[:, :1]).sum(axis=0)
                if prior.distribution not in _MULTIVARIATE:
                    found[columns] = power_scaling.sensitivity(values, terms)
        effective = statistics.describe(joint.reshape(1, draws.layout.chains, -1))["ess_bulk"][0]
        chance = power_scaling.chance_sensitivity(joint, effective)
        for variable in (each for each in shown if each.shape.width <= _WIDEST):
            for columns, values in _blocks(draws, variable.name, cores):
                moved = power_scaling.sensitivity(values, joint[None])
                found[columns] = np.fmax(found[columns], np.where(moved > chance, moved, 0))
    sensitive = {
        label: amount
        for variable in shown
        for label, amount in zip(variable.column_labels(), found[draws.spans[variable.name]], strict=True)
        if amount > power_scaling.THRESHOLD
    }
    return [_notice(sensitive)] if sensitive else []


def _blocks(draws: Draws, output: str, cores: Cores, part: slice = slice(None)) -> Iterator[tuple[range, Floats]]:
    """Yield a few of an output's columns at a time. An operator's copy of a shipped model may lack the output."""
    span, step = draws.spans.get(output, range(0))[part], max(1, BLOCK_CELLS // draws.layout.rows)
    for first in range(0, len(span), step):
        cores.tick()
        columns = span[first : first + step]
        yield columns, draws.gather([columns])[:, :, _thinned(draws)].reshape(len(columns), -1)


def _thinned(draws: Draws) -> range:
    layout = draws.layout
    return range(0, layout.draws, max(1, layout.chains * layout.draws // _ENOUGH_DRAWS))


def _notice(sensitive: dict[str, float]) -> Notice:
    labels = sorted(sensitive, key=lambda label: -sensitive[label])
    return Notice(
        code="prior_sensitive",
        message=f"The priors that you set move the posterior of {listed(labels)} (sensitivity up to "
        f"{sensitive[labels[0]]:.2f}, where over {power_scaling.THRESHOLD} counts). They disagree with the data, or "
        "say much that it does not. Unless you mean them to, check that they are in the data's units, widen them, or "
        "leave them out to get the defaults.",
    )

"""Says where a mode lies that the search found and the draws have missed, and fails the verdict for it."""

from dataclasses import dataclass, replace

import numpy as np

from stanserve_common.problems import Notice
from stanserve_common.summary import Place
from stanserve_modelling.cores import Cores, OneCore
from stanserve_modelling.diagnostics import switching, visits
from stanserve_modelling.diagnostics.evidence import missed_mode
from stanserve_modelling.diagnostics.verdict import Verdict
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Floats, Variable

# The message names the column that is furthest from the draws, and up to two that are at least half as far.
_MOST_NAMED, _NEARLY = 3, 0.5
# The line of a job's input that says that there can be no other. No Stan variable can have this name.
ONE_MODE = ".one_mode"
INCOMPLETE = "search_incomplete"


@dataclass(frozen=True)
class MissedMode:
    peak: Draws  # One row.
    share: float  # Of the posterior.


def failed_by(mode: MissedMode, verdict: Verdict, draws: Draws, cores: Cores) -> Verdict:
    places = _places(mode, draws, cores)
    failures = [missed_mode(places)]
    parameters = [variable for variable in draws.layout.variables if variable.role == "parameter"]
    if names := switching.swapped(parameters, *_compared(mode, draws, parameters, cores)):
        failures.append(switching.notice("The two modes", names))
    return replace(
        verdict,
        diagnostics=verdict.diagnostics.model_copy(update={"converged": False, "unreached": places[:1]}),
        failures=failures,
        symptoms=replace(verdict.symptoms, has_separate_modes=True),
    )


def unsearched(verdict: Verdict) -> Verdict:
    """Fail a verdict whose search did not end, since agreeing chains say nothing of other modes."""
    message = (
        "The chains pass every check, but the search for other modes did not finish, since the program crashed or ran "
        "out of time far from the draws. Raise the timeout if it was reached. Otherwise bound the parameters, or "
        "`reject` values that the program cannot handle."
    )
    return replace(
        verdict,
        diagnostics=verdict.diagnostics.model_copy(update={"converged": False}),
        failures=[Notice(code=INCOMPLETE, message=message)],
    )


def _compared(mode: MissedMode, draws: Draws, variables: list[Variable], cores: Cores) -> tuple[switching.Mode, Floats]:
    """The chains agree, so the first speaks for all."""
    peak = np.concatenate(list(mode.peak.by_block(lambda block: block[:, 0, 0], variables, OneCore())))
    return switching.by_chain(draws, variables, cores)[0], peak


def _places(mode: MissedMode, draws: Draws, cores: Cores) -> list[Place]:
    variables = [variable for variable in visits.watched(draws) if variable.role != "statistic"]
    own, peak = _compared(mode, draws, variables, cores)
    with np.errstate(all="ignore"):
        gaps = np.abs(peak - own.centres) / own.spreads
    gaps[~np.isfinite(gaps) | (own.spreads <= 1e-12 * np.abs(own.centres))] = 0
    # Name what only serves the sampler only if nothing else tells the place.
    shown = gaps * np.repeat([not v.is_hidden for v in variables], [v.shape.width for v in variables])
    gaps = shown if shown.max() > 1 else gaps
    names = [name for variable in variables for name in variable.column_names()]
    labels = [label for variable in variables for label in variable.column_labels()]
    return [
        Place(
            name=names[column],
            label=labels[column],
            side="above" if peak[column] > own.centres[column] else "below",
            value=peak[column],
            mass=mode.share,
        )
        for column in np.argsort(-gaps, kind="stable")[:_MOST_NAMED]
        if gaps[column] >= _NEARLY * gaps.max()
    ]

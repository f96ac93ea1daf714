"""Before a fit may pass, looks beyond its draws for a mode that they have missed.

The search depends only on the draws, their cost and the seed, so a resumed job needs no record of it.
"""

from stanserve_common.problems import StanserveError
from stanserve_modelling.diagnostics.missed_modes import MissedMode, failed_by, unsearched
from stanserve_modelling.diagnostics.verdict import Verdict
from stanserve_modelling.outputs.draws import Draws
from stanserve_worker.methods.sample.running import Sampling
from stanserve_worker.processes.search import Search

# Of the chains' gradients. A small fit gets what its dimensions need, if that is within the larger share.
_SHARE, _LARGEST_SHARE = 0.02, 0.1
# Counts bound the search. The clock only ends a gradient that never would, as in a program's endless loop: after so
# many times as long as the chains took, and this much more.
_PATIENCE, _SPARE_SECONDS = 5, 10
_PEAK_FILE = "peak.draws"


def searched(verdict: Verdict, sampling: Sampling, draws: Draws) -> Verdict:
    """Return a verdict that has passed so far, with what the search adds to it."""
    size = sum(variable.degrees_of_freedom for variable in draws.layout.variables)
    if not size or sampling.workspace.has_one_mode:
        return verdict
    workspace, chains = sampling.workspace, sampling.state.current.chains
    spent = verdict.symptoms.gradients
    needed = min(100 * (size + 2), 1000)  # Enough for the cases of tests/sampler/survey.cpp.
    request = Search(
        files=[chain.draws_file for chain in chains],
        saved_warmup=draws.layout.warmup,
        draws=draws.layout.draws,
        algorithm=sampling.options.algorithm,
        seed=workspace.job.seed,
        gradients=int(min(max(_SHARE * spent, needed), _LARGEST_SHARE * spent)),
        output=_PEAK_FILE,
    )
    seconds = sum(chain.report.warmup_seconds + chain.report.sampling_seconds for chain in chains if chain.report)
    try:
        answer = sampling.search(request, _PATIENCE * seconds * sampling.options.threads_per_chain + _SPARE_SECONDS)
    except StanserveError as error:
        # The draws are complete, and nothing that the program does far from them may cost them.
        if error.problem.code == "timeout":
            workspace.watch.lift_deadline()
        answer = None
    if answer is None:
        return unsearched(verdict)
    if not answer.share:
        return verdict
    peak = sampling.reader.draws([sampling.folder / _PEAK_FILE], 1, 0, workspace.cores)
    return failed_by(MissedMode(peak, answer.share), verdict, draws, workspace.cores)

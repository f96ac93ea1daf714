"""Method `sample`: run the chains, judge them, and try again for as long as that promises to help."""

from contextlib import closing

from stanserve_common.problems import StanserveError
from stanserve_core.options.sample import SampleOptions
from stanserve_core.toolchain.confinement import Killed
from stanserve_modelling.diagnostics.visits import Visits
from stanserve_worker.methods.sample import report, target, tries
from stanserve_worker.methods.sample.judging import Judgement, judge
from stanserve_worker.methods.sample.running import OutOfEffort, Sampling
from stanserve_worker.watch import Interrupted, Paused
from stanserve_worker.workspace import Result, Workspace


def run(options: SampleOptions, workspace: Workspace) -> Result:
    with closing(Sampling(options, workspace)) as sampling:
        try:
            judgement = _run_tries(sampling)
        except (Interrupted, Killed, Paused):
            sampling.save_last()
            raise
        except StanserveError as error:
            if error.problem.code == "timeout":
                sampling.save_last()
            raise
        if len(sampling.state.history) > 1:  # Without the later tries, there would have been time to publish.
            workspace.watch.lift_deadline()
        return report.result(sampling, judgement)


def _run_tries(sampling: Sampling) -> Judgement:
    """Return the judgement of the last try that could be completed."""
    state = sampling.state
    while True:
        try:
            judgement = _complete_try(sampling)
        except (OutOfEffort, StanserveError) as error:
            if state.previous is None:
                raise
            sampling.workspace.watch.lift_deadline()
            state.fall_back(report.outcome_of(error))
            return judge(sampling)
        history = [*state.history, state.current.record(judgement.verdict)]
        remedy = tries.next_remedy(
            sampling.options, sampling.workspace.task.left_out, history, judgement.verdict.symptoms
        )
        if remedy is None:
            state.history = history
            return judgement
        sampling.try_again(history, remedy, judgement.verdict, Visits.of(judgement.draws, sampling.workspace.cores))


def _complete_try(sampling: Sampling) -> Judgement:
    sampling.warm_up()
    while True:
        sampling.draw()
        judgement = judge(sampling)
        options, current, verdict = sampling.options, sampling.state.current, judgement.verdict
        if current.number == 1 and tries.may_lengthen(options, sampling.workspace.task.left_out):
            longer = target.length_against_chance(options, current.length, verdict, len(judgement.columns.labels))
        else:
            longer = target.next_length(options, current.length, verdict.symptoms)
        if longer is None or not sampling.has_room_for(longer):
            return judgement
        current.length = longer

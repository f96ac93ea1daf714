"""Puts together the result of a sampling job."""

from collections.abc import Iterator
from typing import Any

from stanserve_common.problems import Notice, StanserveError, listed
from stanserve_common.summary import Summary, Timing
from stanserve_core.results.chains import CHAINS, FinishedChain, FinishedChains
from stanserve_worker.chains import failures
from stanserve_worker.chains.state import Chain
from stanserve_worker.methods.sample.judging import Judgement
from stanserve_worker.methods.sample.running import Sampling
from stanserve_worker.methods.sample.state import Unfinished
from stanserve_worker.workspace import Result


def outcome_of(error: Exception) -> Unfinished:
    if not isinstance(error, StanserveError):
        return "out_of_effort"
    return "out_of_time" if error.problem.code == "timeout" else "failed"


def result(sampling: Sampling, judgement: Judgement) -> Result:
    state, verdict = sampling.state, judgement.verdict
    reports = [chain.report for chain in state.current.chains if chain.report]
    diagnostics = verdict.diagnostics
    diagnostics.tries, diagnostics.gradients = state.history, sum(each.gradients for each in state.history)
    diagnostics.timings = [Timing(warmup=each.warmup_seconds, sampling=each.sampling_seconds) for each in reports]
    diagnostics.metric_ranks = [each.window.rank for each in reports if each.window] or None
    warnings = [*verdict.failures, *verdict.remarks, *_chain_notices(state.current.chains), *state.notices]
    rows = judgement.columns.rows(sampling.workspace.kept_variables(judgement.draws))
    summary = Summary(variables=rows, diagnostics=diagnostics, warnings=warnings)
    return Result(summary, judgement.draws, _chains_file(sampling, judgement), _options_used(sampling))


def _options_used(sampling: Sampling) -> dict[str, Any]:
    current = sampling.state.current
    used = current.changes | {"iter_warmup": current.warmup, "swings": sampling.options.swings}
    return used | ({"iter_sampling": current.length} if "iter_sampling" in sampling.workspace.task.left_out else {})


def _chain_notices(chains: list[Chain]) -> Iterator[Notice]:
    if count := sum(chain.report.failed_draws for chain in chains if chain.report):
        yield failures.generation_failed(count, next((each.first_failure for each in chains if each.first_failure), ""))
    if restarted := [str(chain.number) for chain in chains if chain.restarts]:
        yield Notice(
            code="chain_restarted",
            message=f"Chain {listed(restarted)} was stranded in warmup, where the posterior has next to no mass, and "
            "was started again. Better `inits` would save that time.",
        )


def _chains_file(sampling: Sampling, judgement: Judgement) -> dict[str, bytes]:
    workspace, chains = sampling.workspace, sampling.state.current.chains
    paths = [sampling.folder / chain.checkpoint_file for chain in chains]
    size = sum(path.stat().st_size for path in paths)
    if not workspace.job.keep_draws or size > workspace.resources.settings.chain_memory / 4:
        return {}
    finished = [
        FinishedChain(
            restarts=chain.restarts,
            last_rejection=chain.last_rejection,
            first_failure=chain.first_failure,
            checkpoint=path.read_bytes(),
        )
        for chain, path in zip(chains, paths, strict=True)
    ]
    widths = {variable.name: variable.shape.width for variable in judgement.draws.layout.variables}
    whole = FinishedChains(build=workspace.executable.build, widths=widths, chains=finished)
    return {CHAINS: whole.model_dump_json().encode()}

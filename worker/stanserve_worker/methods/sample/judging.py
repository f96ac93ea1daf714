"""Reads and summarises the draws of the current try, and gives the verdict on them."""

from dataclasses import dataclass, fields

from stanserve_common.problems import StanserveError
from stanserve_common.summary import Dependence
from stanserve_core.options.metrics import OWN_METRICS
from stanserve_core.options.sample import SampleOptions
from stanserve_modelling.diagnostics.columns import Columns, reported, summarise
from stanserve_modelling.diagnostics.evidence import Evidence
from stanserve_modelling.diagnostics.verdict import ChainReport, Run, Transitions, Verdict, assess
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Variable
from stanserve_worker.chains import failures
from stanserve_worker.chains.events import Advanced
from stanserve_worker.methods.sample.running import Sampling
from stanserve_worker.methods.sample.searching import searched

_REPORTED = {field.name for field in fields(ChainReport)}


@dataclass(frozen=True)
class Judgement:
    draws: Draws
    columns: Columns
    verdict: Verdict


def judge(sampling: Sampling) -> Judgement:
    workspace, options, current = sampling.workspace, sampling.options, sampling.state.current
    sampling.show_progress()
    workspace.watch.phase = "summarising"
    files = [sampling.folder / chain.draws_file for chain in current.chains]
    draws = sampling.reader.draws(files, *options.saved_rows(current.warmup or 0, current.length), workspace.cores)
    if not any(variable.shape.width for variable in draws.layout.variables if variable.role != "statistic"):
        raise StanserveError("invalid_data", "Every output has size 0, so there is nothing to sample.")

    # The verdict covers every parameter, so that choosing `variables` cannot hide a bad fit.
    kept = {variable.name for variable in workspace.kept_variables(draws)}
    judged = [variable for variable in draws.layout.variables if variable.role == "parameter" or variable.name in kept]
    columns = summarise(draws, reported(judged), workspace.cores)
    rejection = next((chain.last_rejection for chain in current.chains if chain.last_rejection), None)
    transitions = Transitions(
        reports=[ChainReport(**chain.report.model_dump(include=_REPORTED)) for chain in current.chains if chain.report],
        count=current.length * options.chains,
        last_rejection=rejection and failures.plain(rejection),
    )
    hierarchy = _hierarchy([chain.report for chain in current.chains if chain.report], sampling.reader.declared)
    verdict = assess(draws, columns, transitions, _evidence(sampling), _run(options, hierarchy), workspace.cores)
    verdict.diagnostics.hierarchy = hierarchy or None
    return Judgement(draws, columns, verdict if verdict.failures else searched(verdict, sampling, draws))


def _hierarchy(reports: list[Advanced], declared: list[Variable]) -> list[Dependence]:
    """Name what the chains learned, except where it involves parameters that the user never sees."""
    free = [variable for variable in declared if variable.role == "parameter" and variable.degrees_of_freedom]
    names = {place: variable.name for place, variable in enumerate(free) if not variable.is_hidden}
    found: dict[int, Dependence] = {}
    for member, parent, is_scale in sorted({link for report in reports for link in report.links}):
        if member in names and parent in names:
            entry = found.setdefault(member, Dependence(name=names[member], locations=[], scales=[]))
            (entry.scales if is_scale else entry.locations).append(names[parent])
    return list(found.values())


def _run(options: SampleOptions, hierarchy: list[Dependence]) -> Run:
    return Run(
        algorithm=options.algorithm,
        target_ess=options.target_ess,
        adapt_delta=options.adapt_delta,
        max_treedepth=options.max_treedepth,
        counts_irreversible_steps=options.metric in OWN_METRICS,
        hierarchy=hierarchy,
    )


def _evidence(sampling: Sampling) -> Evidence:
    state, extension = sampling.state, sampling.workspace.task.extends
    return Evidence(
        has_divergences=state.current.follows_divergences,
        divergent_regions=state.current.divergent_regions,
        stays=state.visits,
        places=extension.unreached if extension else (),
        unplaced_r_hat=extension.unplaced_r_hat if extension else None,
    )

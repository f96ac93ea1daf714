"""The outputs that a job's source works out from the draws, and the program does not."""

from collections.abc import Collection
from dataclasses import replace

from stanserve_common.summary import unjudged
from stanserve_core.results import capacity
from stanserve_modelling.diagnostics.columns import summarise
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Layout
from stanserve_modelling.outputs.nesting import by_name
from stanserve_worker.chains.failures import FEWER_VALUES
from stanserve_worker.workspace import Result, Workspace


def computed(workspace: Workspace, draws: Draws, names: Collection[str], *, warmup: bool) -> Draws:
    assert workspace.computer
    found = workspace.computer(draws, names, workspace.folder, warmup=warmup)
    require_room(workspace, found.layout)
    return found


def require_room(workspace: Workspace, layout: Layout) -> None:
    settings = workspace.resources.settings
    if workspace.job.keep_draws:
        capacity.require_disk(layout.rows, layout.width, settings.max_output, FEWER_VALUES)
    if workspace.job.method != "evaluate":
        capacity.require_memory(layout.rows, layout.width, settings.chain_memory, FEWER_VALUES)


def with_computed(workspace: Workspace, result: Result) -> Result:
    """Add those that a fit's `variables` names to its draws and its summary."""
    names = workspace.model.computed.keys() & (workspace.job.variables or ())
    if workspace.job.fit or not (names and result.draws):
        return result
    added, summary = computed(workspace, result.draws, names, warmup=True), result.summary
    variables = added.layout.variables
    rows = summarise(added, variables, workspace.cores).rows(variables)
    last = [row for row in summary.variables[-1:] if row.name == "lp__"]
    summary.variables[len(summary.variables) - len(last) :] = (
        rows if workspace.job.method == "sample" else unjudged(rows)
    ) + last
    if summary.estimates is not None:
        summary.estimates |= by_name(variables, added.matrix(variables, [0])[0, 0])
    return replace(result, draws=Draws.joined([result.draws, added]))

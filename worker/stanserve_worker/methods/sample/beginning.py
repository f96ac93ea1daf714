"""Where an attempt at a sampling job begins: at its checkpoint, at the end of the fit that it extends, or afresh."""

from pathlib import Path

import numpy as np

from stanserve_common.problems import Notice, StanserveError
from stanserve_core.jobs.inputs import Extension
from stanserve_core.jobs.migration import can_resume
from stanserve_core.options.sample import SampleOptions
from stanserve_core.results.chains import CHAINS, FinishedChains
from stanserve_core.results.parquet_parts import open_stored
from stanserve_modelling.outputs.draws import Draws
from stanserve_worker.chains import slabs
from stanserve_worker.chains.checkpoints import UnusableCheckpoint
from stanserve_worker.chains.state import Chain
from stanserve_worker.methods.sample import target, warmup
from stanserve_worker.methods.sample.state import SamplingState, TryState
from stanserve_worker.workspace import Workspace


def new_try(options: SampleOptions) -> TryState:
    chains = [Chain(number=number + 1) for number in range(options.chains)]
    return TryState(chains=chains, warmup=options.iter_warmup, length=target.first_length(options))


def first_state(options: SampleOptions, workspace: Workspace, folder: Path) -> SamplingState:
    state, extension = SamplingState(current=new_try(options)), workspace.task.extends
    state.current.follows_divergences = extension is not None and extension.had_divergences
    try:
        if saved := workspace.checkpoints.restore(folder):
            resumed = SamplingState.model_validate_json(saved)
            if resumed.current.number > 1 and not resumed.visits:  # The verdict could not hold this try to the others.
                raise UnusableCheckpoint("its checkpoint does not say where its earlier tries went")
            return resumed
        if extension:
            _take_over(state.current, options, extension, workspace, folder)
    except UnusableCheckpoint as reason:
        for path in folder.iterdir():
            path.unlink()
        state.notices.append(Notice(code="started_again", message=f"The job ran from its start, since {reason}."))
    return state


def _take_over(
    current: TryState, options: SampleOptions, extension: Extension, workspace: Workspace, folder: Path
) -> None:
    """Give the try the chains and the draws of the fit that the job extends."""

    def get(name: str) -> bytes:
        store = workspace.resources.store
        return workspace.watch.retry_until_reachable(lambda: store.get(f"{extension.results}/{name}"))

    if extension.results is None:
        raise UnusableCheckpoint("the fit that it extends did not keep all the draws that are needed")
    try:
        finished = FinishedChains.model_validate_json(get(CHAINS))
        if not can_resume(finished.build, workspace.executable.build):
            raise UnusableCheckpoint("the fit that it extends is from another build of the service")
        chains = [
            Chain(number=number, has_checkpoint=True, **ended.model_dump(exclude={"checkpoint"}))
            for number, ended in enumerate(finished.chains, 1)
        ]
        for chain, ended in zip(chains, finished.chains, strict=True):
            (folder / chain.checkpoint_file).write_bytes(ended.checkpoint)
        draws = open_stored(get)
        _write_draws(draws, finished.widths, chains, workspace, folder)
    except StanserveError as error:
        if error.problem.code != "not_found":
            raise
        raise UnusableCheckpoint("the fit that it extends has been deleted, or did not keep its chains") from None
    current.chains, current.checks_passed = chains, len(warmup.LENGTHS)
    current.length = target.first_length(options, draws.layout.draws * options.thin)


def _write_draws(draws: Draws, widths: dict[str, int], chains: list[Chain], workspace: Workspace, folder: Path) -> None:
    """Write a fit's draws as its chains did. The variables that it did not keep are never read, and are left as 0."""
    is_kept = np.repeat([name in draws.spans for name in widths], list(widths.values()))
    for number, _, rows in draws.slabs(
        draws.layout.variables, folder, warmup=True, cells=2**20 * int(is_kept.sum()) // len(is_kept)
    ):
        workspace.cores.tick()
        slab = np.zeros((len(is_kept), len(rows)))
        slab[is_kept] = rows.T
        with (folder / chains[number].draws_file).open("ab") as file:
            slabs.append(file, slab)
            chains[number].size = file.tell()

"""Gives outputs for a fit's draws: from its source, or by running its program (see sampler/commands/replay.hpp)."""

import hashlib

from stanserve_common.problems import Notice, StanserveError
from stanserve_core.results.fits import Fit
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Variable
from stanserve_worker.chains import failures
from stanserve_worker.methods.computing import computed
from stanserve_worker.processes.commands import Command, collect, execute
from stanserve_worker.workspace import Workspace

# Apart from the streams of the fit's own chains, which a job may share a seed with. Stan's streams have 32 bits.
_STREAMS = range(2**20, 2**32)


def replay(workspace: Workspace, fit: Fit, names: list[str]) -> tuple[Draws, list[Notice]]:
    """Return the named variables for each of the fit's draws, and the warnings that go with them."""
    draws, warnings = (_without_program if workspace.computer else _by_program)(workspace, fit, names)
    return draws, fit.doubts + warnings


def _without_program(workspace: Workspace, fit: Fit, names: list[str]) -> tuple[Draws, list[Notice]]:
    own = workspace.model.computed or workspace.model.on_demand
    parts = [fit.draws.after_warmup(each) for each in fit.draws.layout.variables if each.name in {*names} - {*own}]
    if wanted := {*names}.intersection(own):
        parts.append(computed(workspace, fit.draws, wanted, warmup=False))
    return Draws.joined(parts), []


def _by_program(workspace: Workspace, fit: Fit, names: list[str]) -> tuple[Draws, list[Notice]]:
    parameters, layout = fit.parameters(workspace.model), fit.draws.layout
    paths = [workspace.folder / f"draws-{chain}.bin" for chain in range(layout.chains)]
    # Jobs are often all given one seed. Their noise is still independent, since the data and draws choose the streams.
    data = workspace.data_digest
    digests = [hashlib.sha256(b"%d %d %s" % (fit.job.seed, chain, data)) for chain in range(layout.chains)]
    for chain, _, slab in fit.draws.slabs(parameters, workspace.folder):
        workspace.cores.tick()
        digests[chain].update(content := slab.tobytes())
        with paths[chain].open("ab") as file:
            file.write(content)
    streams = [_STREAMS[int.from_bytes(digest.digest()) % len(_STREAMS)] for digest in digests]
    # Random transformed data must be the fit's, whatever seed this job has.
    commands = [
        Command(
            ["method=replay", f"data_seed={fit.job.seed}", f"stream={stream}", f"draws={layout.draws}"],
            {"draws.bin": path, "keep.txt": "\n".join(names).encode()},
            iterations=layout.draws,
            outputs=names,
        )
        for path, stream in zip(paths, streams, strict=True)
    ]
    outputs = execute(workspace, commands)
    _require_same_sizes(parameters, workspace.reader(outputs[0].folder).declared)
    failed = [output.log for output in outputs if output.log.first_failure]
    warnings = (
        [failures.generation_failed(sum(log.failed_draws for log in failed), failed[0].first_failure)] if failed else []
    )
    return collect(workspace, outputs, layout.draws), warnings


def _require_same_sizes(parameters: list[Variable], declared: list[Variable]) -> None:
    """New data could turn a 2 by 3 parameter into a 3 by 2 one, which would take the draws without complaint."""
    now = {variable.name: variable.shape for variable in declared}
    for parameter in parameters:
        if now[parameter.name] != parameter.shape:
            detail = f"With this data, the parameter {parameter.name} has other sizes than in the fit."
            raise StanserveError("invalid_data", detail, variable=parameter.name)

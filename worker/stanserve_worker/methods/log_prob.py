"""The log density and its gradient at given values of the parameters."""

import numpy as np

from stanserve_common.summary import Density, Summary
from stanserve_core.options.log_prob import LogProbOptions
from stanserve_modelling.programs.values import spell
from stanserve_worker.chains.slabs import SlabFile
from stanserve_worker.chains.tuples import for_cmdstan
from stanserve_worker.processes.commands import VALUES_FILE, Command, Execution, execute
from stanserve_worker.workspace import Result, Workspace


def run(options: LogProbOptions, workspace: Workspace) -> Result:
    arguments = ["method=log_prob", "constrained_params=point.json", f"jacobian={options.jacobian:d}"]
    declared = workspace.model.signature.parameters
    commands = [
        Command(arguments, {"point.json": for_cmdstan(point, declared)}, outputs=()) for point in options.points
    ]
    return Result(Summary(log_prob=list(map(_density, execute(workspace, commands)))))


def _density(done: Execution) -> Density:
    header = (done.folder / "output.csv").read_text().rstrip().split(",")
    row = np.concatenate(list(SlabFile(done.folder / VALUES_FILE, len(header), 1).slabs())).ravel().tolist()
    values = {name.removeprefix("g_"): spell(value) for name, value in zip(header, row, strict=True)}
    return Density(lp=values.pop("lp__"), gradient=values)

"""Whether an optimiser's point is a mode, from its own code and from the check in sampler/commands/optimum.hpp."""

import re
from collections import defaultdict
from dataclasses import dataclass

from stanserve_common.problems import Notice, listed
from stanserve_modelling.outputs.draws import Draws
from stanserve_worker.processes.commands import VALUES_FILE, Execution, collect
from stanserve_worker.workspace import Workspace

# Stan's code in the column converged__. Those of 0 and below mean that its line search failed.
_OUT_OF_ITERATIONS = 40


@dataclass(frozen=True)
class Mode:
    point: Draws
    doubts: list[Notice]
    # The parameters in which the point is on a kink or a bound, and so has no curvature.
    not_smooth: list[str]


def read_mode(workspace: Workspace, output: Execution, *, may_move: bool) -> Mode:
    """Read an optimiser's output. With `may_move`, a higher point that the check found replaces Stan's."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for finding, name in map(str.split, (output.folder / "mode.txt").read_text().splitlines()):
        found[finding].append(re.sub(r"(\.\d+)+", lambda index: f"[{index[0][1:].replace('.', ',')}]", name))
    point = collect(workspace, [output], 1)
    code = point.column("converged__").item()
    higher = output.folder / "higher.bin"
    if may_move and higher.exists():
        higher.replace(output.folder / VALUES_FILE)
        point = collect(workspace, [output], 1)

    doubt = None
    if code == _OUT_OF_ITERATIONS:
        doubt = _not_converged("ran out of iterations. Raise options.iter")
    elif found["rising"]:
        doubt = _not_a_mode(
            f"The density keeps rising along {listed(found['rising'])}, so it may have no maximum. Add priors or "
            "bounds; if a scale is shrinking to 0, non-centre the hierarchy or use method sample."
        )
    elif found["flat"]:
        doubt = _not_a_mode(
            f"The density is flat along {listed(found['flat'])}, so other values fit just as well. "
            "Add priors, or remove a parameter that the data cannot identify."
        )
    elif higher.exists():
        doubt = _not_converged("stopped below a higher point. Tighten the options.tol_* that you loosened")
    elif code <= 0 and len(found["sharp"]) > 1:
        # The check moves one such parameter at a time, so it cannot see a way up that needs several.
        doubt = _not_converged(f"could make no more progress at a kink in {listed(found['sharp'])}. Try other inits")
    return Mode(point, [doubt] if doubt else [], found["sharp"] + found["bounded"])


def _not_converged(reason: str) -> Notice:
    return Notice(code="optimizer_not_converged", message=f"The optimiser {reason}; this may not be the optimum.")


def _not_a_mode(reason: str) -> Notice:
    return Notice(code="not_a_mode", message=f"The point found is not a mode. {reason}")

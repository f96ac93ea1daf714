"""A formula's effects on the outcome's scale, averaged over the rows of a table."""

import numpy as np

from stanserve_common.shapes import Shape
from stanserve_core.options.effects import EFFECT, EffectsOptions
from stanserve_core.sources.formula.working import Averaging
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Axis, Variable
from stanserve_worker.methods.computing import require_room
from stanserve_worker.methods.generate import summarised
from stanserve_worker.workspace import Result, Workspace


def run(options: EffectsOptions, workspace: Workspace) -> Result:
    fit, averaging = workspace.fit, workspace.computer
    assert fit is not None and isinstance(averaging, Averaging)
    found = averaging.effects(fit.draws, workspace.folder, workspace.cores.tick)
    values = np.array([effect.draws for effect in found.rows])
    variable = Variable(
        name=EFFECT,
        role="derived",
        shape=Shape(sizes=[len(values)]),
        axes=[Axis(name="quantity", values=[effect.label for effect in found.rows])],
        has_plain_labels=True,
        has_gaps=bool(np.isnan(values).any()),
    )
    layout = fit.draws.layout.model_copy(update={"variables": [variable], "empty_parameters": [], "warmup": 0})
    require_room(workspace, layout)
    draws = Draws(layout, lambda columns: values[columns.start : columns.stop])
    result = summarised(workspace, fit, draws, fit.doubts + found.notices)
    for row, effect in zip(result.summary.variables, found.rows, strict=True):
        row.label, row.p_highest = effect.label, effect.p_highest
    return result

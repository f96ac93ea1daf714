"""Carries the priors and guesses of a fit of format version 2 or 3, whose program served all formulas, to a refit."""

from typing import Any

import numpy as np

from stanserve_modelling.programs.data import Data, read
from stanserve_modelling.regression.fitting.effects import layout_data
from stanserve_modelling.regression.fitting.priors import lkj_powers
from stanserve_modelling.regression.shape import Shape


def upgraded_inputs(fitted: Data, shape: Shape) -> dict[str, Any]:
    """Return all the inputs of the shape's program but the rows."""

    def array(name: str) -> Any:
        return np.array(read(fitted, name), dtype=float)

    centres, guesses, own = array("centres"), array("positive_estimate"), len(shape.constants)
    uncentring = np.eye(len(centres)) - np.outer(np.eye(len(centres))[0], centres)
    positive = np.column_stack([array("positive_prior"), array("positive_given").reshape(-1, 3)])
    inputs = {
        "b_guess": uncentring @ array("b_estimate"),
        "b_root": uncentring @ array("b_root"),
        "b_prior": np.column_stack([array("b_prior"), array("b_given")]),
        "I": 1,
        "intercepts": [1],
        "centres": centres[None] * array("is_intercept_prior_centred"),
    }
    for place, each in enumerate(shape.constants):
        inputs[f"{each.name}_guess"] = [each.unbounded(each.lowest + guesses[place]), array("positive_spread")[place]]
        inputs[f"{each.name}_prior"] = positive[place : place + 1]
    if not (widths := read(fitted, "widths")):
        return inputs
    return (
        inputs
        | layout_data(read(fitted, "levels"), widths)
        | {
            "lkj_power": lkj_powers(widths, read(fitted, "lkj")),
            "origin": 0 * guesses[own:],
            "sd_prior": positive[own:],
            "sd_guess": guesses[own:],
            "b_shares": array("shares").T,
            "b_own_share": array("own_share"),
            "precision": array("precision").T,
            "pull": array("pull"),
            "b_pull": array("pull_of_b").T,
            "order": np.arange(len(widths)) + 1,
            "parents": [0] * len(widths),
            "parent": [],
            "parent_pull": [],
        }
    )

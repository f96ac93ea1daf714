"""Which differences between two modes are only a change of labels."""

import numpy as np
import pytest

from stanserve_common.shapes import Shape
from stanserve_modelling.diagnostics.switching import Mode, swapped
from stanserve_modelling.outputs.layout import Variable


@pytest.mark.parametrize(
    ("one", "other", "names"),
    [
        ({"mu": [1, 5, 9], "sd": [1, 2, 3]}, {"mu": [5, 9, 1], "sd": [2, 3, 1]}, ["mu", "sd"]),
        ({"mu": [1, 5], "weight": [0.2]}, {"mu": [5, 1], "weight": [0.8]}, ["mu"]),
        ({"mu1": [1], "mu2": [5]}, {"mu1": [5], "mu2": [1]}, ["mu1", "mu2"]),
        ({"mu": [1, 5]}, {"mu": [1, 5]}, []),
        ({"mu": [1, 5]}, {"mu": [5, 9]}, []),
        ({"mu": [1, 5]}, {"mu": [1, 1]}, []),
        ({"mu": [1, 5], "slope": [2]}, {"mu": [5, 1], "slope": [7]}, []),
        ({"loading": [1, -1, 2, -2, 3, -3]}, {"loading": [-1, 1, -2, 2, -3, 3]}, []),
    ],
)
def test_only_a_permutation_is_label_switching(one, other, names):
    variables = [Variable(name=name, role="parameter", shape=Shape(sizes=[len(cells)])) for name, cells in one.items()]
    here, there = (np.concatenate(list(each.values())).astype(float) for each in (one, other))
    assert swapped(variables, Mode(here, np.full(len(here), 0.05)), there + 0.02) == names

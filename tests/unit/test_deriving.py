"""Expressions over draws, against NumPy."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from stanserve_common.problems import StanserveError
from stanserve_common.shapes import Shape
from stanserve_modelling.outputs.deriving import derived
from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.layout import Axis, Layout, Variable

LABELS = ["kind[b]", "sd(Intercept|g)", "a `tick`, or two"]
VARIABLES = [
    Variable(name="mu", role="parameter"),
    Variable(
        name="b", role="parameter", shape=Shape(sizes=[3]), axes=[Axis(name="k", values=LABELS)], has_plain_labels=True
    ),
    Variable(name="wide", role="parameter", shape=Shape(sizes=[2, 600])),
]
STORED = np.random.default_rng(1).normal(size=(1204, 2, 505))
DRAWS = Draws(
    Layout(chains=2, warmup=5, draws=500, variables=VARIABLES),
    lambda own: STORED[own.start : own.stop].reshape(len(own), -1),
)
(MU,), B, WIDE = np.split(STORED[:, :, 5:].reshape(1204, -1), [1, 4])
CASES = {
    "-mu^2 + 2^-1^2 - 1 - 2 / 4 * 3": -(MU**2) - 2,
    "inv_logit(kind[b]) / exp(`sd(Intercept|g)`)": expit(B[0]) / np.exp(B[1]),
    "abs(`a ``tick``, or two`) - wide[2, 3]": abs(B[2]) - WIDE[5],
    "not mu > 0 or b[1] > 0 and b[2] > 0": (MU <= 0) | ((B[0] > 0) & (B[1] > 0)),
    "b[1] == max(b)": B.argmax(axis=0) == 0,
    "mean((wide - mean(wide))^2) + min(b, 0)": WIDE.var(axis=0) + np.minimum(B.min(axis=0), 0),
    "sum(wide > mu)": (WIDE > MU).sum(axis=0),
    "log(mu) > 0": np.where(MU < 0, np.nan, MU > 1),
}


def test_expressions_have_their_usual_meaning():
    np.testing.assert_allclose(derived(DRAWS, list(CASES)).read(range(len(CASES))), list(CASES.values()), atol=1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mu.__class__", "no variable"),
        ("open(mu)", "no function"),
        ("b + 1", "3 values"),
        ("sum(b * wide)", "joins 3 values"),
        ("0 < mu < 1", "do not chain"),
        ("mu   1", "%2B"),
        ("`mu,b`", "one variable"),
        ("mu\t", "one line"),
        ("", "too soon"),
        ("(" * 900 + "1" + ")" * 900, "nest"),
        ("+".join(["1"] * 900), "nest"),
        ("sum(" + ",".join(["wide"] * 300) + ")", "limit"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(text, cause):
    with pytest.raises(StanserveError, match=cause):
        derived(DRAWS, [text])


@given(
    st.lists(st.sampled_from([*"()+-*/^,`[]<!&1. é", "mu", "b", "max(", "log(", " not ", "==", "1e999"]), max_size=9)
)
def test_any_text_is_answered_or_refused(words):
    with suppress(StanserveError):
        assert derived(DRAWS, ["".join(words)]).read(range(1)).shape == (1, 1000)

"""The quick forms of the regression likelihoods, with Stan's own functions as their oracle."""

import numpy as np
import pytest
from scipy import sparse

from harness import program

KINDS = {"normal": 1, "normal ~": 2, "bernoulli glm": 3, "bernoulli": 4, "binomial glm": 5, "binomial ~": 6}
KINDS |= {"poisson glm": 7, "poisson ~": 8, "negative binomial glm": 9}
KINDS |= {"negative binomial of a sum": 10, "normal of a sum": 11, "binomial of a product": 12}


def request(kind, rows, is_by_row, **changes):
    """The points run from the usual to where odds and rates are all but 0 or infinite."""
    rng = np.random.default_rng(rows)
    is_filled = rng.random((rows, 4)) < 0.5
    is_filled[512:] = np.arange(4) <= kind % 4  # Rows of one width have a way of their own.
    z = sparse.csr_array(rng.normal(size=(rows, 4)) * is_filled + np.eye(rows, 4))
    counts = rng.integers(2, size=rows) if kind in (3, 4) else np.round(rng.lognormal(1, 3, rows)).astype(int)
    data = {
        "N": rows,
        "K": 3,
        "E": 4,
        "cells": z.nnz,
        "kind": kind,
        "is_by_row": is_by_row,
        "X": rng.normal(size=(rows, 3)),
    }
    data |= {"counts": counts, "trials": counts + rng.integers(4, size=rows), "y": rng.normal(size=rows)}
    data |= {"offsets": rng.normal(size=rows), "values": z.data, "columns": z.indices + 1, "starts": z.indptr + 1}
    points = [
        {"a": size, "b": (size * rng.normal(size=3)).tolist(), "u": (size * rng.normal(size=4)).tolist(), "s": scale}
        for size, scale in ((1e-9, 1e-6), (0.3, 2), (5, 1e5), (30 if 6 < kind < 11 else 1e4, 0.1))
    ]
    data = {name: np.asarray(value).tolist() for name, value in data.items()} | changes
    return {"program": program("likelihoods"), "data": data, "method": "log_prob", "options": {"params": points}}


@pytest.mark.parametrize("rows", [1, 7, 1100])
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_density_and_its_gradient_are_stans(api, kind, rows):
    ours, stans = (api.summary(api.run(**request(kind, rows, is_by_row)))["log_prob"] for is_by_row in (0, 1))
    for one, other in zip(ours, stans, strict=True):
        assert one["lp"] == pytest.approx(other["lp"], rel=1e-9, abs=1e-7)
        found, gradient = (np.hstack(list(each["gradient"].values())) for each in (one, other))
        # Beyond log odds of 20, Stan's own gradient is right only to 4e-9 a row.
        assert found == pytest.approx(gradient, rel=1e-7, abs=1e-8 * rows + 1e-10 * np.abs(gradient).max())


@pytest.mark.parametrize(
    ("kind", "changes", "said"),
    [
        (3, {"counts": [2] * 7}, "bernoulli_logit_glm_lpmf: Vector of dependent variables"),
        (5, {"trials": [0] * 7}, "binomial_logit_glm_lpmf: Successes variable"),
        (7, {"counts": [-1] * 7}, "poisson_log_glm_lpmf: Vector of dependent variables"),
        (1, {"y": ["NaN"] * 7}, "normal_id_glm_lpdf: Vector of dependent variables"),
        (11, {"y": ["NaN"] * 7}, "normal_lpdf: Random variable"),
        (1, {"columns": [5], "values": [1], "cells": 1, "starts": [1] + [2] * 7}, "out of range"),
    ],
)
def test_an_invalid_argument_gets_stans_own_message(api, kind, changes, said):
    assert said in api.problem(**request(kind, 7, 0, **changes))["detail"]


@pytest.mark.parametrize("sign", [1, -1])
def test_log1p_keeps_its_last_digits(api, sign):
    sizes = np.geomspace(1e-300, 1e300 if sign > 0 else 1 - 1e-12, 31).tolist() + np.geomspace(1e-17, 0.99, 33).tolist()
    points = [{"a": 0, "b": [0] * 3, "u": [0] * 4, "s": size} for size in sizes]
    asked = request(13, 1, 0, y=[sign]) | {"options": {"params": points, "jacobian": False}}
    found = [each["lp"] for each in api.summary(api.run(**asked))["log_prob"]]
    scales = np.exp(np.log(sizes))  # As they come back from the unconstrained scale, to within a rounding.
    assert found == pytest.approx(np.log1p(sign * scales), rel=1e-15 if sign > 0 else 1e-14, abs=0)

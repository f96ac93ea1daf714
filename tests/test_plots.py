"""Plots. An SVG carries each of its texts in a comment, which says what was drawn."""

import re

import numpy as np
import pytest
from scipy import stats

from harness import SHORT, program
from stanserve_service.results.plots.figures import rank_counts

KINDS = ("trace", "density", "rank", "pairs", "forest")


def texts(api, job, kind, **query):
    reply = api.get(f"{job['links']['self']}/plots/{kind}", params={"format": "svg", **query})
    assert reply.headers["content-type"] == "image/svg+xml", reply.text
    return set(re.findall(r"<!-- (.*?) -->", reply.text))


@pytest.fixture(scope="module")
def wide(api):
    data = {"J": 2000, "y": [0] * 2000, "sigma": [10] * 2000}
    options = SHORT | {"save_warmup": True, "adapt_engaged": False, "step_size": 5}
    return api.run(model="hierarchical_normal", data=data, options=options, seed=1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_wide_model_shows_its_smallest_parameters_and_says_so(api, wide, kind):
    shown = texts(api, wide, kind)
    assert {"mu", "z[1]"} <= shown and "z[40]" not in shown
    assert any("of 2,002 columns" in text for text in shown)
    assert ("divergence" in shown) == (kind in ("trace", "pairs"))
    assert ("warmup" in shown) == (kind == "trace")


@pytest.mark.parametrize("kind", KINDS)
def test_odd_columns_can_be_drawn(api, kind):
    job = api.run(program=program("odd"), data={"K": 0}, options={"chains": 2, "iter_sampling": 200}, seed=1)
    shown = " ".join(texts(api, job, kind, variables="vast,utmost,minute,unbounded"))
    infinite = np.sum(np.array(api.draws(job)["mu"]) > 0)
    assert "/ 1e308" in shown and f"left out: {infinite} of unbounded" in shown
    assert "level" in texts(api, job, kind, variables="level,nearly,spiky,undefined,draw")
    assert "/ 1e-308" in " ".join(texts(api, job, kind, variables="minute"))


def test_the_ranks_of_discrete_draws_are_flat_unless_chains_differ():
    flips = (np.random.default_rng(1).random((4, 1000)) < 0.3).astype(float)
    assert stats.chisquare(rank_counts(flips).ravel()).pvalue > 0.01
    assert np.array_equal(rank_counts(flips), rank_counts(flips))
    flips[0, :300] = 1
    assert stats.chisquare(rank_counts(flips).ravel()).pvalue < 1e-6


def test_elements_are_chosen_by_name_and_png_is_the_default(api):
    job = api.run(
        model="linear_regression", data=api.read("/v1/models/linear_regression")["example"], method="optimize"
    )
    shown = texts(api, job, "forest", variables="A[2,1], squared_error")
    assert {"A[2,1]", "squared_error"} <= shown and "A[1,1]" not in shown
    assert api.get(job["links"]["self"] + "/plots/trace").content.startswith(b"\x89PNG")
    assert api.get(job["links"]["self"] + "/plots/trace?variables=B").json()["code"] == "invalid_request"

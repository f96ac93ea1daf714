"""Plots. An SVG carries each of its texts in a comment, which says what was drawn."""

import re

import pytest

from harness import SHORT, program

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
    job = api.run(program=program("moody"), data={"mood": 10}, options=SHORT, seed=1)
    names = {"same", "half_defined", "huge", "unbounded", "roots[2]", "count"}
    assert names <= texts(api, job, kind, variables=",".join(sorted(names)))


def test_elements_are_chosen_by_name_and_png_is_the_default(api):
    job = api.run(
        model="linear_regression", data=api.read("/v1/models/linear_regression")["example"], method="optimize"
    )
    shown = texts(api, job, "forest", variables="A[2,1], squared_error")
    assert {"A[2,1]", "squared_error"} <= shown and "A[1,1]" not in shown
    assert api.get(job["links"]["self"] + "/plots/trace").content.startswith(b"\x89PNG")
    assert api.get(job["links"]["self"] + "/plots/trace?variables=B").json()["code"] == "invalid_request"

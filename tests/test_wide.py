"""With thousands of parameters, warmup must not take chains that mix well for slow ones."""

import numpy as np
import pytest

from harness import codes

INDEPENDENT = """
data { int n; real nu; }
parameters { vector[n] x; }
model { x ~ student_t(nu, 0, 1); }
"""


def tuned(api, size, nu, **options):
    """The statistics of a few draws, which show how the chains were tuned."""
    job = api.run(program=INDEPENDENT, data={"n": size, "nu": nu}, options={"iter_sampling": 20, "effort": 1} | options)
    return job, {name: np.array(values) for name, values in api.stats(job).items()}


@pytest.mark.parametrize("nu", [10, 4])
def test_warmup_is_short_and_leaves_the_steps_long(api, nu):
    job, stats = tuned(api, 3000, nu)
    assert job["options"]["iter_warmup"] <= 150
    assert stats["stepsize__"].min() > 0.14  # Half of the tuned step is about 0.1.


def test_no_trajectory_ends_just_past_its_turn(api):
    _, stats = tuned(api, 3000, 1000)
    assert (stats["stepsize__"] * stats["n_leapfrog__"]).min() > 4


def test_an_adapt_delta_that_is_set_is_met_even_if_it_is_the_default(api):
    free, bound = (tuned(api, 3000, 1000, **options)[1] for options in ({}, {"adapt_delta": 0.8}))
    assert bound["accept_stat__"].mean() > 0.75 and (bound["stepsize__"] < free["stepsize__"]).all()


def test_an_extension_that_must_start_again_takes_the_same_steps(api):
    request = {"program": INDEPENDENT, "data": {"n": 3000, "nu": 1000}, "keep_draws": False}
    short = api.run(**request, options={"iter_sampling": 20, "effort": 1})
    longer = api.run(program=INDEPENDENT, options={"extend": short["id"], "iter_sampling": 1})
    one, other = (api.summary(job)["diagnostics"]["step_sizes"] for job in (short, longer))
    assert "started_again" in codes(longer) and one == other

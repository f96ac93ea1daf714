"""What a chain's process writes is read without being trusted."""

import json
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stanserve_common.problems import StanserveError
from stanserve_core.results.chains import FinishedChain
from stanserve_worker.building.translation import header_source
from stanserve_worker.chains import slabs
from stanserve_worker.chains.events import read_event

COUNTS = (
    "iteration gradients divergences rough treedepth_hits failed_draws ebfmi step_size warmup_seconds sampling_seconds"
)
ADVANCED = {"event": "advanced", "last_rejection": "", "first_failure": "", **dict.fromkeys(COUNTS.split(), 1.0)}


@given(st.integers(1, 4), st.lists(st.integers(0, 30)), st.integers(0, 30), st.integers(1, 7))
def test_slabs_of_any_heights_are_read_and_thinned(tmp_path, width, cuts, warmup, factor):
    values = np.arange(30.0 * width).reshape(width, 30)
    with (tmp_path / "whole").open("wb") as file:
        for first, last in pairwise(sorted([0, *cuts, 30])):
            slabs.append(file, values[:, first:last])
    slabs.thin(slabs.SlabFile(tmp_path / "whole", width, 30), tmp_path / "thin", warmup, factor)
    expected = np.hstack([values[:, :warmup:factor], values[:, warmup::factor]])
    found = np.empty((width - 1, expected.shape[1]))
    slabs.SlabFile(tmp_path / "thin", width, expected.shape[1]).read_into(found, range(1, width))
    np.testing.assert_array_equal(found, expected[1:])


@pytest.mark.parametrize(
    ("height", "cells", "said"),
    [(1, 2, "1 rows"), (3, 6, "3 rows"), (2, 3, "cut short"), (0, 4, "cut short"), (2**63, 4, "cut short")],
)
def test_a_file_without_exactly_the_rows_expected_is_refused(tmp_path, height, cells, said):
    (tmp_path / "draws").write_bytes(height.to_bytes(8, "little") + bytes(8 * cells))
    with pytest.raises(ValueError, match=said):
        slabs.SlabFile(tmp_path / "draws", 2, 2)


@pytest.mark.parametrize(
    "change",
    [{"event": "done"}, {"iteration": -1}, {"gradients": 1e300}, {"rough": 0.5}, {"warmup_seconds": float("nan")}],
)
def test_an_event_that_makes_no_sense_is_refused(change):
    assert read_event(json.dumps(ADVANCED | {"ebfmi": float("nan")}).encode()).iteration == 1
    with pytest.raises(ValueError, match="validation error"):
        read_event(json.dumps(ADVANCED | change).encode())


FIELDS = st.tuples(
    st.sampled_from("position step_size scales directions stretches inv_metric".split()),
    st.integers(0, 4) | st.integers(0, 2**64 - 1),
    st.integers(0, 4),
)


def tuning(fields, rest=b""):
    parts = (
        name.encode().ljust(24, b"\0") + count.to_bytes(8, "little") + bytes(8 * cells) for name, count, cells in fields
    )
    checkpoint = b"".join(parts) + rest
    return FinishedChain(restarts=0, last_rejection="", first_failure="", checkpoint=checkpoint).tuning("diag_e")


def test_a_whole_checkpoint_gives_its_tuning():
    found = tuning([("position", 2, 2), ("step_size", 1, 1), ("inv_metric", 2, 2)])
    assert found == {"stepsize": 0, "metric_type": "diag_e", "inv_metric": [0, 0]}


@given(st.lists(FIELDS), st.binary(max_size=40))
def test_a_damaged_checkpoint_raises_nothing_but_a_value_error(fields, rest):
    with suppress(ValueError):
        tuning(fields, rest)


def test_a_rewrite_of_stancs_output_that_matches_nothing_stops_the_build():
    with pytest.raises(StanserveError, match="nothing matches"):
        header_source({"common__": "class common__ {};\nusing stan_model = common__;"})

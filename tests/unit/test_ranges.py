"""Range headers, against Python's own slices."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.datastructures import Headers

from stanserve_service.http.ranges import requested_part

SIZES = st.integers(0, 40)


def part(text, length, **more):
    return requested_part(Headers({"range": text, **more}), length, '"tag"')


@given(SIZES, SIZES, st.integers(1, 30))
def test_a_range_is_the_slice_that_it_names(first, more, length):
    whole = range(length)
    assert part(f"bytes={first}-{first + more}", length) == whole[first : first + more + 1]
    assert part(f"bytes={first}-", length) == whole[first:]
    assert part(f"bytes=-{more}", length) == whole[::-1][:more][::-1]


@pytest.mark.parametrize("text", ["", "bytes=-", "bytes=5-2", "bytes=0-1,4-5", "rows=0-1", "bytes=²-", "bytes=a-b"])
def test_any_other_is_ignored(text):
    assert part(text, 10) is None


def test_a_range_of_other_content_is_ignored():
    assert [part("bytes=2-", 4, **{"if-range": tag}) for tag in ('"tag"', '"old"')] == [range(2, 4), None]

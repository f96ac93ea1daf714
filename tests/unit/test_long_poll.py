"""A long poll reads its record only when that may have changed, and misses no change."""

import asyncio

import pytest

from stanserve_service.http.changes import Changes, LongPoll


@pytest.mark.parametrize("ends_before_the_wait", [True, False])
def test_the_record_is_read_once_after_it_has_ended(ends_before_the_wait):
    changes, happened = Changes(connection=None), []
    changes._is_subscribed = True

    def end():
        happened.append("ended")
        changes._wake("job")

    async def read():
        happened.append("read")
        return "ended" in happened

    async def poll():
        waiting = LongPoll(changes, 60, changes.heard)
        if ends_before_the_wait:
            end()
        else:
            asyncio.get_running_loop().call_soon(end)
        async with asyncio.timeout(30):  # A missed change would wait out the whole minute.
            return await waiting.settle(False, read, bool, ["job"])

    assert asyncio.run(poll())
    assert happened == ["ended", "read"]

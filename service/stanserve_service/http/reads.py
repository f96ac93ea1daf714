"""Reads jobs' records from the event loop. Those asked for at one moment share a call to Redis."""

import asyncio

import orjson
import redis.asyncio

from stanserve_core.jobs.ledger import Fields, Ledger, reaching_redis


class Reads:
    def __init__(self, connection: redis.asyncio.Redis, ledger: Ledger) -> None:
        self._script = connection.register_script(ledger.source)
        self._waiting: list[tuple[str, asyncio.Future[Fields]]] = []
        self._calls: set[asyncio.Task[None]] = set()  # The loop itself keeps only weak references.

    def job(self, id: str) -> asyncio.Future[Fields]:
        """Empty if there is none."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            self._calls.add(call := loop.create_task(self._fetch()))
            call.add_done_callback(self._calls.discard)
        self._waiting.append((id, loop.create_future()))
        return self._waiting[-1][1]

    async def _fetch(self) -> None:
        waiting, self._waiting = self._waiting, []  # A later read must see later changes.
        try:
            with reaching_redis():
                asked = {"kind": "job", "ids": [id for id, _ in waiting]}
                reply = await self._script(args=["read", orjson.dumps(asked)])
            for (_, answer), fields in zip(waiting, orjson.loads(reply), strict=True):
                if not answer.done():
                    answer.set_result(fields)
        except Exception as error:
            for _, answer in waiting:
                if not answer.done():
                    answer.set_exception(error)

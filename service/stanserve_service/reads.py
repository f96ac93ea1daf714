"""Reads records from the event loop. Those asked for at one moment share a round trip to Redis."""

import asyncio

import redis.asyncio

from stanserve_core.jobs.ledger import Fields, decoded, reaching_redis, record_key


class Reads:
    def __init__(self, connection: redis.asyncio.Redis) -> None:
        self._connection = connection
        self._gathering: tuple[list[str], asyncio.Task[list[dict[bytes, bytes]]]] | None = None

    async def job(self, id: str) -> Fields:
        """Empty if there is none."""
        if self._gathering is None:
            ids: list[str] = []
            self._gathering = ids, asyncio.create_task(self._fetch(ids))
        ids, fetching = self._gathering
        place = len(ids)
        ids.append(id)
        with reaching_redis():
            return decoded((await asyncio.shield(fetching))[place])

    async def _fetch(self, ids: list[str]) -> list[dict[bytes, bytes]]:
        self._gathering = None  # A later read must see later changes.
        async with self._connection.pipeline(transaction=False) as pipeline:
            for id in ids:
                pipeline.hgetall(record_key("job", id))
            return list(await pipeline.execute())

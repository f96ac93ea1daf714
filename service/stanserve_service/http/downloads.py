"""Sends results from a thread, a piece at a time, within bounds on number, memory and disk."""

import asyncio
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass

import anyio
from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from stanserve_core.settings import MIB
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_service.http.gates import Gate, Place

_PIECE = MIB // 2
_SMALL = MIB


@dataclass(frozen=True)
class Export:
    chunks: Iterator[bytes]  # It does no work until it is read.
    size: int  # About how many bytes it works through.
    disk: int = 0


# Prepares an export. It is given a function to call during long work, which raises once the client has gone.
Opener = Callable[[Callable[[], None]], Export]


class Downloads:
    """Small downloads have a gate of their own, so that they do not wait for large ones."""

    def __init__(self, store: ArtifactStore) -> None:
        self.small = Gate("downloads", store, most=64, most_each=32)
        self.large = Gate("large downloads", store, most=4, most_each=2)
        # Finding out a fit's size means reading some megabytes of it.
        self.openers = anyio.CapacityLimiter(3)


class Download(Response):
    """The first piece is made before the status is sent, so that an early failure is a proper problem.

    A client that stops reading is disconnected by the kernel (see listening.py).
    """

    def __init__(
        self, downloads: Downloads, account: str, opener: Opener, media_type: str, headers: Mapping[str, str]
    ) -> None:
        self.status_code, self.media_type, self.background = 200, media_type, None
        self.init_headers(headers)
        self._downloads = downloads
        self._account = account
        self._opener = opener
        self._has_gone = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watching, downloads = asyncio.create_task(self._watch(receive)), self._downloads
        try:
            with suppress(ClientDisconnect):
                async with downloads.small.admit(self._account, is_gone=self._is_gone) as place:
                    export = await anyio.to_thread.run_sync(self._opener, self._tick, limiter=downloads.openers)
                    if export.size <= _SMALL:
                        return await self._send(export, place, send)
                    disk = export.disk
                    del export  # Whatever it has read is not held while it waits.
                async with downloads.large.admit(self._account, disk, self._is_gone) as place:
                    await self._send(await anyio.to_thread.run_sync(self._opener, self._tick), place, send)
        finally:
            watching.cancel()

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._has_gone = True

    async def _is_gone(self) -> bool:
        return self._has_gone

    def _tick(self) -> None:
        if self._has_gone:
            raise ClientDisconnect

    async def _send(self, export: Export, place: Place, send: Send) -> None:
        with closing(self._pieces(export.chunks)) as pieces:
            piece = await anyio.to_thread.run_sync(next, pieces)
            if len(piece) < _PIECE:
                self.headers["Content-Length"] = str(len(piece))
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while True:
                with place.waiting_for_client():
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
                    if len(piece) < _PIECE:
                        return await send({"type": "http.response.body"})
                piece = await anyio.to_thread.run_sync(next, pieces)

    def _pieces(self, chunks: Iterator[bytes]) -> Generator[bytes, None, None]:
        """Yield the chunks gathered into pieces, of which only the last is short."""
        piece = bytearray()
        for chunk in chunks:
            self._tick()
            piece += chunk
            if len(piece) >= _PIECE:
                yield bytes(piece)
                piece.clear()
        yield bytes(piece)

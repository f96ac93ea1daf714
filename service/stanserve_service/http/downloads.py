"""Sends results from a thread, a piece at a time, within bounds on number, memory and disk."""

import asyncio
import hashlib
import math
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import anyio
from fastapi import Response
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from stanserve_common.problems import StanserveError
from stanserve_core.settings import MIB
from stanserve_core.store.artifacts import ArtifactStore
from stanserve_service.http.gates import Gate, Place
from stanserve_service.http.ranges import asks_for_part, requested_part
from stanserve_service.http.replies import problem_reply

_PIECE = MIB // 2
_SMALL = MIB
# A reply is made whole before it is sent, to learn its length, if that takes no more than a few seconds.
_MEASURED_WORK, _MEASURED_BYTES = 16 * MIB, 64 * MIB


@dataclass(frozen=True)
class Export:
    chunks: Iterator[bytes]  # It does no work until it is read.
    size: int  # About how many bytes it works through.
    disk: int = 0


# Prepares an export. It is given a function to call during long work, which raises once the client has gone.
Opener = Callable[[Callable[[], None]], Export]


class Downloads:
    """Small downloads have a gate of their own, so that they do not wait for large ones."""

    def __init__(self, store: ArtifactStore, scratch_dir: Path) -> None:
        self.store = store
        self.scratch_dir = scratch_dir
        self.small = Gate("downloads", store, most=64, most_each=32)
        self.large = Gate("large downloads", store, most=4, most_each=2)
        # Finding out a fit's size means reading some megabytes of it.
        self.openers = anyio.CapacityLimiter(3)


class Download(Response):
    """The first piece is made before the status is sent, so that an early failure is a proper problem.

    Results are converted as they are read, so a reply has a length, and ranges, only if it is made whole first.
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
                        return await self._send(export, place, scope, send)
                    disk = export.disk
                    del export  # Whatever it has read is not held while it waits.
                async with downloads.large.admit(self._account, disk, self._is_gone) as place:
                    await self._send(await anyio.to_thread.run_sync(self._opener, self._tick), place, scope, send)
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

    async def _send(self, export: Export, place: Place, scope: Scope, send: Send) -> None:
        asked = Headers(scope=scope)
        most = math.inf if asks_for_part(asked) else _MEASURED_BYTES if export.size <= _MEASURED_WORK else 0
        with (
            closing(self._pieces(export.chunks)) as pieces,
            SpooledTemporaryFile(2 * _PIECE, dir=str(self._downloads.scratch_dir)) as spool,
        ):
            etag = await anyio.to_thread.run_sync(self._gather, pieces, spool, most)
            length, part = spool.tell(), None
            if etag:
                part = requested_part(asked, length, etag)
                self.headers.update({"ETag": etag, "Accept-Ranges": "bytes"})
                self.headers["Content-Length"] = str(len(part) if part else length)
            if part:
                self.status_code, self.headers["Content-Range"] = 206, f"bytes {part[0]}-{part[-1]}/{length}"
            elif part is not None:
                await _refuse_range(length, send)
                return
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            starts = (part or range(length))[::_PIECE]
            spool.seek(starts.start)
            for start in starts:
                self._tick()
                size = min(_PIECE, starts.stop - start)
                piece = spool.read(size) if length <= _PIECE else await anyio.to_thread.run_sync(spool.read, size)
                await _send_piece(piece, place, send)
            while not etag and (piece := await anyio.to_thread.run_sync(next, pieces, b"")):
                await _send_piece(piece, place, send)
            with place.waiting_for_client():
                await send({"type": "http.response.body"})

    def _gather(self, pieces: Iterator[bytes], spool: IO[bytes], most: float) -> str | None:
        """Write pieces until they pass `most` bytes, or half of the disk's room. If that was all, return its ETag."""
        digest = hashlib.sha256()
        for piece in pieces:
            spool.write(piece)
            digest.update(piece)
            is_last = len(piece) < _PIECE
            if not is_last and (spool.tell() > most or not self._downloads.store.has_room(needed=spool.tell())):
                return None
        return f'"{digest.hexdigest()[:32]}"'

    def _pieces(self, chunks: Iterator[bytes]) -> Generator[bytes, None, None]:
        """Yield the chunks cut into equal pieces, of which only the last is short."""
        held = bytearray()
        for chunk in chunks:
            self._tick()
            held += chunk
            while len(held) >= _PIECE:
                yield bytes(held[:_PIECE])
                del held[:_PIECE]
        yield bytes(held)


async def _send_piece(piece: bytes, place: Place, send: Send) -> None:
    with place.waiting_for_client():
        await send({"type": "http.response.body", "body": piece, "more_body": True})


async def _refuse_range(length: int, send: Send) -> None:
    error = StanserveError("invalid_request", f"The Range starts beyond this download's {length} bytes.", status=416)
    reply = problem_reply(error.problem, {"Content-Range": f"bytes */{length}"})
    await send({"type": "http.response.start", "status": reply.status_code, "headers": reply.raw_headers})
    await send({"type": "http.response.body", "body": reply.body})

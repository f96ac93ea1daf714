"""Streams a large reply from a thread, a piece at a time."""

from collections.abc import AsyncIterator, Generator, Iterator, Mapping

import anyio
from fastapi import Response
from fastapi.responses import StreamingResponse

_PIECE = 2**19


def _gathered(chunks: Iterator[bytes]) -> Generator[bytes, None, None]:
    piece = bytearray()
    for chunk in chunks:
        piece += chunk
        if len(piece) >= _PIECE:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


async def stream_reply(chunks: Iterator[bytes], media_type: str, headers: Mapping[str, str] | None = None) -> Response:
    """The first piece is made before the status is sent, so that an early failure is a proper problem."""
    pieces = _gathered(chunks)
    first = await anyio.to_thread.run_sync(next, pieces)
    if len(first) < _PIECE:
        return Response(first, media_type=media_type, headers=headers)

    async def rest() -> AsyncIterator[bytes]:
        try:
            piece = first
            while piece:
                yield piece
                piece = await anyio.to_thread.run_sync(next, pieces, b"")
        finally:
            pieces.close()

    return StreamingResponse(rest(), media_type=media_type, headers=headers)

"""A snapshot's stream from one node's store to another's, a piece for each call."""

from __future__ import annotations

import asyncio
import io
import socket
from collections.abc import Callable, Coroutine
from typing import Any

from .. import aio
from ._messages import PIECE_BYTES


class Outgoing:
    """The store writes ahead only as far as a socket's buffer and one piece reach."""

    def __init__(self, store: aio.Store, name: str, without: list[str]) -> None:
        self._readable, writable = socket.socketpair()
        self._readable.setblocking(False)
        self._sending = asyncio.create_task(self._send(store, name, without, writable))

    async def _send(
        self, store: aio.Store, name: str, without: list[str], writable: socket.socket
    ) -> int:
        with writable, writable.makefile("wb", buffering=0) as file:
            # A cluster's network is faster than gzip, so only changes, which are small, get it.
            has_base = not set(without).isdisjoint(await store.layers(name))
            return await store.send(name, file, without=without, compress=has_base)

    async def read(self) -> bytes:
        """Empty at the end, which is where a failure of the store is raised."""
        piece = bytearray()
        loop = asyncio.get_running_loop()
        while len(piece) < PIECE_BYTES:
            if not (data := await loop.sock_recv(self._readable, PIECE_BYTES - len(piece))):
                await self._sending
                break
            piece += data
        return bytes(piece)

    async def close(self) -> None:
        self._readable.shutdown(socket.SHUT_RDWR)
        await asyncio.gather(self._sending, return_exceptions=True)
        self._readable.close()


class Incoming:
    """A file for `Store.receive`, which reads it on another thread than the event loop's."""

    def __init__(self, next_piece: Callable[[], Coroutine[Any, Any, bytes]]) -> None:
        self.length = 0
        self._next_piece = next_piece
        self._loop = asyncio.get_running_loop()
        self._piece = io.BytesIO()

    def read(self, size: int) -> bytes:
        if not (data := self._piece.read(size)):
            arriving = asyncio.run_coroutine_threadsafe(self._next_piece(), self._loop)
            self._piece = io.BytesIO(arriving.result())
            data = self._piece.read(size)
        self.length += len(data)
        return data

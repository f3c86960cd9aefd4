"""One sandbox on its node, with the streams and sockets that callers have opened in it."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import os
import socket
import tempfile
from collections.abc import Iterator
from typing import Any, cast

from .. import aio, errors
from .._values import Size
from ..options import Options
from . import _trees
from ._messages import PIECE_BYTES, FilesOf, Hosted

# A snapshot carries labels but no limits, and a new sandbox drops the labels. So one label has the
# limits, and the keys of the others.
RECORD_LABEL = "thaw.ray"
LIMITS = ("max_output", "disk_rate", "lifetime", "idle", "cpu_percent", "require_jail")

_STREAMS = (aio.Process, aio.Cell, aio.Watch, aio.Reader, aio.Writer, aio.Listener)


class _Connection:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection

    async def receive(self) -> bytes:
        return await asyncio.get_running_loop().sock_recv(self._socket, PIECE_BYTES)

    async def send(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, data)

    async def finish(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    async def close(self) -> None:
        # This ends the calls under way, and the last of them to let go closes the socket.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


class _Copy:
    """A tree between the caller and the guest, in a folder of the node."""

    def __init__(self, files: aio.Files, name: str | None) -> None:
        self._files = files
        self._folder = tempfile.TemporaryDirectory(prefix="thaw-copy-")
        self._path = os.path.join(self._folder.name, name or "contents")
        self._source = self._path if name else f"{self._path}/."
        self._pieces: Iterator[list[_trees.Item]] = _trees.read_tree(self._path, is_staged=True)

    async def write(self, piece: list[_trees.Item]) -> None:
        await asyncio.to_thread(_trees.write_tree, self._path, piece)

    async def into_guest(self, guest_path: str, parents: bool) -> None:
        await self._files.copy_in(self._source, guest_path, parents=parents)

    async def out_of_guest(self, guest_path: str, max_size: Size | None) -> None:
        await self._files.copy_out(guest_path, self._path, max_size=max_size)

    async def read(self) -> list[_trees.Item]:
        return await asyncio.to_thread(lambda: next(self._pieces, []))

    async def close(self) -> None:
        await asyncio.to_thread(self._folder.cleanup)


class Guest:
    def __init__(self, box: aio.Sandbox, options: Options) -> None:
        self.box = box
        self.limits = cast(Options, {key: options.get(key) for key in LIMITS})
        self.is_named = False
        self._label_keys: set[str] = set()
        self._hosted: dict[int, Any] = {}
        self._numbers = itertools.count()

    async def call(
        self, target: Hosted | FilesOf | None, method: str, /, *args: Any, **kwargs: Any
    ) -> Any:
        if target is None and method == "set_label":
            return await self.set_label(*args, **kwargs)
        if isinstance(target, Hosted) and method == "close":
            closed = self._hosted.pop(target.number, None)
            return await closed.close() if closed else None
        found = self._find(target)
        if method == "stage":
            return self._host(_Copy(found, *args))
        if method == "next":
            return self._host(await anext(aiter(found), None))
        return self._host(await getattr(found, method)(*args, **kwargs))

    def _find(self, target: Hosted | FilesOf | None) -> Any:
        if target is None:
            return self.box
        if isinstance(target, FilesOf):
            return self.box.files.using(user=target.user, timeout=target.timeout)
        if target.number not in self._hosted:
            raise errors.InvalidError("the stream is closed")
        return self._hosted[target.number]

    def _host(self, result: object) -> object:
        if isinstance(result, socket.socket):
            result = _Connection(result)
        if not isinstance(result, (*_STREAMS, _Connection, _Copy)):
            return result
        number = next(self._numbers)
        self._hosted[number] = result
        return Hosted(number)

    async def set_label(self, key: str, value: str | None) -> None:
        await self.box.set_label(key, value)
        (self._label_keys.discard if value is None else self._label_keys.add)(key)

    async def checkpoint(self, name: str, timeout: float | None) -> None:
        record = {"limits": self.limits, "labels": sorted(self._label_keys)}
        await self.box.set_label(RECORD_LABEL, json.dumps(record))
        await self.box.snapshot(name, timeout=timeout)

    async def close(self) -> None:
        await self.box.close()
        while self._hosted:
            await self._hosted.popitem()[1].close()


async def read_checkpoint(
    store: aio.Store, name: str, given: Options
) -> tuple[Options, dict[str, str]]:
    """The options with which a checkpoint resumes, and its labels."""
    try:
        record = json.loads(await store.label(name, RECORD_LABEL))
        dropped = given.get("clear_limits") or ()
        limits = {key: record["limits"].get(key) for key in LIMITS if key not in dropped}
        labels = {key: await store.label(name, key) for key in record["labels"]}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise errors.CorruptError(f"the label {RECORD_LABEL} of '{name}' is damaged") from error
    chosen = {key: value for key, value in given.items() if value is not None}
    return cast(Options, limits | chosen), labels

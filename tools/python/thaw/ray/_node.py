"""The actor on each node. It has that node's store and sandboxes, and decides nothing."""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import resource
from pathlib import Path
from typing import Any

from .. import aio, errors
from ..host import Kvm, host_info
from ..options import Options
from ..store import Kind, Store
from ._calls import Actor, answered
from ._guest import Guest, read_checkpoint
from ._lease import RENEWAL_SECONDS, Lease
from ._messages import DEFAULT_IMAGE, FilesOf, Hosted, StaleError, Stored
from ._shipping import Incoming, Outgoing
from .errors import NodeLostError


def _available_memory() -> int:
    fields = Path("/proc/meminfo").read_text().split()
    return int(fields[fields.index("MemAvailable:") + 1]) * 1024


class Node:
    def __init__(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._guests: dict[str, Guest] = {}
        self._outgoing: dict[str, Outgoing] = {}
        self._lease = Lease()
        self._store = aio.Store(Store())

    async def describe_host(self) -> tuple[Kvm, int]:
        host = host_info(check=False)
        return host.kvm if host.kvm_accessible else Kvm.NONE, _available_memory()

    # The lease

    async def serve(self, coordinator: Actor, member_id: str) -> None:
        """Never returns, so the coordinator learns from Ray when this actor has died."""

        async def ask() -> bool:
            renewal = coordinator.renew.remote(member_id, _available_memory())
            return bool(await answered(renewal, "the coordinator"))

        self._fencing = asyncio.create_task(self._lease.fence(self._named_sandboxes))
        while True:
            with contextlib.suppress(NodeLostError):
                if not await self._lease.renew(ask):
                    os._exit(1)  # The coordinator has given this node up. Its guests end with it.
            await asyncio.sleep(RENEWAL_SECONDS)

    def _named_sandboxes(self) -> set[aio.Sandbox]:
        return {guest.box for guest in self._guests.values() if guest.is_named}

    # The store

    async def names(self) -> list[str]:
        return [entry.name for entry in await self._store.list()]

    async def find(self, name: str) -> Stored | None:
        if name == DEFAULT_IMAGE:
            return Stored(name, (), 0, 0, b"")
        try:
            entry = await self._store.stat(name)
            if entry.kind == Kind.SANDBOX:
                advice = f"keep its state with 'thaw snapshot {name} NAME', and use that"
                raise errors.UnsupportedError(f"'{name}' is a sandbox of one node alone; {advice}")
            state = io.BytesIO()
            if entry.kind != Kind.IMAGE:
                await self._store.send(name, state, state_only=True)
            layers = tuple(await self._store.layers(name))
        except errors.NotFoundError:
            return None
        return Stored(name, layers, entry.cpus, entry.memory_bytes, state.getvalue())

    async def check_restore(self, state: bytes) -> None:
        await self._store.check_restore(io.BytesIO(state))

    async def remove(self, name: str) -> None:
        with contextlib.suppress(errors.NotFoundError):
            await self._store.remove(name)

    async def layers(self) -> list[str]:
        return await self._store.layers()

    async def open_stream(self, stream_id: str, name: str, without: list[str]) -> None:
        self._outgoing[stream_id] = Outgoing(self._store, name, without)

    async def read_stream(self, stream_id: str) -> bytes:
        return await self._outgoing[stream_id].read()

    async def close_stream(self, stream_id: str) -> None:
        await self._outgoing.pop(stream_id).close()

    async def receive(self, name: str, sender: Actor, place: str, stream_id: str) -> int:
        incoming = Incoming(lambda: answered(sender.read_stream.remote(stream_id), place))
        await self._store.receive(name, incoming)
        return incoming.length

    async def expect(self, stored: Stored) -> None:
        name = stored.name
        with contextlib.suppress(errors.NotFoundError):
            if name == DEFAULT_IMAGE or tuple(self._store.sync.layers(name)) == stored.layers:
                return
        raise StaleError(f"'{name}' was removed or replaced meanwhile")

    # Sandboxes

    def _guest(self, sandbox_id: str) -> Guest:
        if sandbox_id not in self._guests:
            raise errors.InvalidError("the sandbox is closed")
        return self._guests[sandbox_id]

    async def start(
        self, sandbox_id: str, source: Stored | None, options: Options, is_named: bool
    ) -> None:
        labels: dict[str, str] = {}
        if source:
            await self.expect(source)
        if source and is_named:
            options, labels = await read_checkpoint(self._store, source.name, options)
            await self._lease.held()
        name = source.name if source else None
        guest = Guest(await aio.create_sandbox(name, store=self._store.sync, **options), options)
        for key, value in labels.items():
            await guest.set_label(key, value)
        guest.is_named = is_named
        self._guests[sandbox_id] = guest

    async def call(
        self,
        sandbox_id: str,
        target: Hosted | FilesOf | None,
        method: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if method == "close" and sandbox_id not in self._guests:
            return None
        guest = self._guest(sandbox_id)
        if guest.is_named:
            await self._lease.held()
        return await guest.call(target, method, *args, **kwargs)

    async def fork(self, sandbox_id: str, copy_ids: list[str], timeout: float | None) -> None:
        guest = self._guest(sandbox_id)
        copies = await guest.box.fork(len(copy_ids), timeout=timeout)
        for copy_id, copy in zip(copy_ids, copies, strict=True):
            self._guests[copy_id] = Guest(copy, guest.limits)

    async def checkpoint(self, sandbox_id: str, name: str, timeout: float | None) -> Stored | None:
        guest = self._guest(sandbox_id)
        guest.is_named = True
        await self._lease.held()
        await guest.checkpoint(name, timeout)
        return await self.find(name)

    async def is_alive(self, sandbox_id: str) -> bool:
        return sandbox_id in self._guests and self._guests[sandbox_id].box.sync.alive

    async def close(self, sandbox_id: str) -> None:
        if guest := self._guests.pop(sandbox_id, None):
            await guest.close()

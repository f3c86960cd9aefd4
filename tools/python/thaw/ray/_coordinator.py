"""The one actor of a cluster through which sandboxes start, are stored, and end.

Commands, files and streams go straight to a sandbox's node. The nodes' actors end with this one.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from .. import errors
from ._calls import Actor, answered
from ._catalog import Catalog, Source
from ._checkpoints import Checkpoints, is_checkpoint, plain_name
from ._members import Members, Placed
from ._messages import DEFAULT_IMAGE, Address, NodeInfo, Request, StaleError
from ._placement import place
from .errors import NodeLostError

T = TypeVar("T")

_JOIN_SECONDS = 600
_LOOKS = 3  # At a name whose snapshot keeps changing.


class Lifeline:
    """An actor that a client owns, so that Ray reports the client's end."""

    async def wait(self) -> None:
        await asyncio.Event().wait()


class Coordinator:
    def __init__(self) -> None:
        self._members = Members()
        self._catalog = Catalog(self._members)
        self._checkpoints = Checkpoints(self._members, self._catalog)
        self._clients: dict[str, asyncio.Task[None]] = {}
        self._placed: dict[str, Placed] = {}
        self._being_stored: set[str] = set()
        self._following: asyncio.Task[None] | None = None

    # Clients and nodes

    async def join(self, client: str, lifeline: Actor) -> None:
        self._following = self._following or asyncio.create_task(self._members.follow_cluster())
        self._clients[client] = asyncio.create_task(self._outlive(client, lifeline))
        await self._members.settle(time.monotonic() + _JOIN_SECONDS)

    async def _outlive(self, client: str, lifeline: Actor) -> None:
        with contextlib.suppress(NodeLostError):
            await answered(lifeline.wait.remote(), "a client")
        await self.leave(client)

    async def leave(self, client: str) -> None:
        watching = self._clients.pop(client, None)
        own = [placed.id for placed in self._placed.values() if placed.client == client]
        await asyncio.gather(*map(self.close, own))
        if watching:
            watching.cancel()

    async def renew(self, member_id: str, available_bytes: int) -> bool:
        return self._members.renew(member_id, available_bytes)

    async def nodes(self) -> list[NodeInfo]:
        return [member.describe() for member in self._members.live]

    # Stored names

    async def _find(self, name: str) -> Source:
        source = None if self._checkpoints.is_known(name) else await self._catalog.find(name)
        if source := source or await self._checkpoints.last(name):
            return source
        raise errors.NotFoundError(f"no node has an image, snapshot or sandbox '{name}'")

    async def _using(self, name: str, work: Callable[[Source], Awaitable[T]]) -> T:
        """Looks again if a store turns out to have been changed, as by the command line."""
        for _ in range(_LOOKS - 1):
            source = await self._find(name)
            try:
                return await work(source)
            except StaleError:
                self._catalog.forget(source.stored.name)
        return await work(await self._find(name))

    async def names(self) -> list[str]:
        lists = (await self._catalog.ask_all("names")).values()
        return sorted({plain_name(name) for names in lists for name in names})

    async def holders(self, name: str) -> list[str]:
        self._catalog.forget(name)
        return sorted(member.node_id for member in (await self._find(name)).live_holders)

    async def replicate(self, name: str, copies: int) -> None:
        await self._using(name, lambda source: self._catalog.replicate(source, copies, set()))

    async def remove(self, name: str, timeout: float) -> None:
        if await self._checkpoints.remove(name, time.monotonic() + timeout):
            return
        if name not in await self.names():
            raise errors.NotFoundError(f"no node has an image, snapshot or sandbox '{name}'")
        await self._catalog.ask_all("remove", name)
        self._catalog.forget(name)

    # Starts

    def _check_has_joined(self, client: str) -> None:
        if client not in self._clients:
            raise errors.InvalidError("the fleet is closed")

    def _end(self, placed: Placed) -> None:
        placed.end()
        self._members.notify()

    async def _launch(
        self, source: Source | None, request: Request, deadline: float, name: str | None = None
    ) -> Placed | None:
        """None if its node was lost meanwhile. Nobody has used it yet, so another may try."""
        self._check_has_joined(request.client)
        placed = await place(self._members, source, request, deadline)
        try:
            if source:
                await self._catalog.fetch(source, placed.member)
            if name:
                self._checkpoints.give(name, placed)
            stored = source.stored if source else None
            await placed.member.ask("start", placed.id, stored, request.options, bool(name))
        except BaseException as error:
            if not placed.member.is_lost:
                self._end(placed)
            elif isinstance(error, NodeLostError) and time.monotonic() < deadline:
                return None
            raise
        return placed

    async def _hand_over(self, *started: Placed) -> list[Address]:
        self._placed.update({placed.id: placed for placed in started})
        if started[0].client not in self._clients:
            await self.leave(started[0].client)
        self._check_has_joined(started[0].client)
        return [placed.address for placed in started]

    async def start(self, request: Request) -> list[Address]:
        deadline = time.monotonic() + request.timeout

        async def launch(source: Source | None) -> Placed | None:
            return await self._launch(source, request, deadline)

        name = request.source or (None if request.options.get("own_agent") else DEFAULT_IMAGE)
        placed = None
        while not placed:
            placed = await (self._using(name, launch) if name else launch(None))
        return await self._hand_over(placed)

    async def open(self, name: str, request: Request) -> list[Address]:
        deadline = time.monotonic() + request.timeout

        async def launch(source: Source) -> Placed | None:
            if not is_checkpoint(source.stored.name):
                raise errors.InvalidError(f"'{name}' is not a sandbox; start from it instead")
            return await self._launch(source, request, deadline, name)

        placed = None
        while not placed:
            async with self._checkpoints.unowned(name, deadline):
                placed = await self._using(name, launch)
        return await self._hand_over(placed)

    async def running(self, name: str) -> Address:
        if (owner := self._checkpoints.owner_of(name)) and owner.id in self._placed:
            return owner.address
        raise errors.NotFoundError(f"no sandbox '{name}' is running")

    # Sandboxes

    def _sandbox(self, sandbox_id: str) -> Placed:
        if sandbox_id not in self._placed:
            raise errors.InvalidError("the sandbox is closed")
        return self._placed[sandbox_id]

    async def fork(self, sandbox_id: str, count: int, timeout: float | None) -> list[Address]:
        parent = self._sandbox(sandbox_id)
        member = parent.member
        await parent.call("check")
        if count * parent.memory_bytes > member.memory_bytes - member.used_bytes:
            raise errors.LimitError(
                f"forks stay on {member.place}, which has no memory for {count} more; "
                "take a snapshot, and start them from that"
            )
        copies = [
            Placed(member, parent.client, parent.cpus, parent.memory_bytes) for _ in range(count)
        ]
        try:
            await member.ask("fork", parent.id, [copy.id for copy in copies], timeout)
        except BaseException:
            for copy in copies:
                self._end(copy)
            raise
        return await self._hand_over(*copies)

    async def snapshot(self, sandbox_id: str, name: str, timeout: float | None) -> None:
        placed = self._sandbox(sandbox_id)
        if is_checkpoint(name):
            raise errors.InvalidError(f"names such as '{name}' are kept for checkpoints")
        with self._storing(name):
            await self._checkpoints.check_is_free(name)
            await placed.call("snapshot", name, timeout=timeout)

    @contextlib.contextmanager
    def _storing(self, new_name: str | None) -> Iterator[None]:
        """Keeps two nodes from taking one name at the same time."""
        if new_name in self._being_stored:
            raise errors.ExistsError(f"the name '{new_name}' is taken")
        taken = {new_name} if new_name else set()
        self._being_stored |= taken
        try:
            yield
        finally:
            self._being_stored -= taken

    async def reset(self, sandbox_id: str, snapshot: str, timeout: float | None) -> None:
        placed = self._sandbox(sandbox_id)

        async def roll_back(source: Source) -> None:
            await self._catalog.fetch(source, placed.member)
            await placed.member.ask("expect", source.stored)
            await placed.call("reset", source.stored.name, timeout=timeout)

        await self._using(snapshot, roll_back)

    async def save(
        self, sandbox_id: str, name: str | None, copies: int | None, timeout: float | None
    ) -> None:
        placed = self._sandbox(sandbox_id)
        with self._storing(None if placed.name else name):
            await self._checkpoints.save(placed, name, copies, timeout)

    async def suspend(
        self, sandbox_id: str, name: str | None, copies: int | None, timeout: float | None
    ) -> None:
        placed = self._sandbox(sandbox_id)
        was_paused = (await placed.call("usage")).paused
        await placed.call("pause", timeout=timeout)  # Or it would go on after its checkpoint.
        try:
            await self.save(sandbox_id, name, copies, timeout)
        except errors.Error:
            if not was_paused:
                await placed.call("resume")
            raise
        await self.kill(sandbox_id)

    async def kill(self, sandbox_id: str) -> None:
        placed = self._sandbox(sandbox_id)
        with contextlib.suppress(NodeLostError):
            await placed.call("kill")
            self._end(placed)

    async def close(self, sandbox_id: str) -> None:
        # On a node that is lost it may still run, so it does not count as ended.
        if placed := self._placed.pop(sandbox_id, None):
            with contextlib.suppress(NodeLostError):
                await placed.member.ask("close", placed.id)
                self._end(placed)

    async def discard(self, started: list[Address]) -> None:
        """Takes the result of a start whose caller has stopped waiting."""
        await asyncio.gather(*(self.close(address.sandbox_id) for address in started))

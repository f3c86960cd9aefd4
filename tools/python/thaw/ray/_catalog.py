"""Which nodes have each snapshot, and how it gets to another. The stores are the only record."""

from __future__ import annotations

import asyncio
import contextlib
import math
from dataclasses import dataclass, field
from typing import Any

from .. import errors
from ._members import Member, Members, new_id
from ._messages import StaleError, Stored
from .errors import NodeLostError

# Each node that has received a snapshot sends it on, so a large cluster fills as a tree does.
_STREAMS_FOR_EACH_SENDER = 2


@dataclass
class Source:
    stored: Stored
    holders: set[Member]
    refusals: dict[Member, asyncio.Task[errors.Error | None]] = field(default_factory=dict)

    @property
    def live_holders(self) -> list[Member]:
        return [member for member in self.holders if not member.is_lost]

    async def refusal_of(self, member: Member) -> errors.Error | None:
        """Why that node could not restore it. Each is asked only once."""
        if member not in self.refusals:
            self.refusals[member] = asyncio.create_task(self._try_on(member))
        return await self.refusals[member]

    async def _try_on(self, member: Member) -> errors.Error | None:
        try:
            await member.ask("check_restore", self.stored.state)
        except (errors.IncompatibleError, errors.NoKvmError) as refusal:
            return refusal
        except errors.Error:
            del self.refusals[member]
            raise
        return None


class Catalog:
    def __init__(self, members: Members) -> None:
        self._members = members
        self._known: dict[str, Source] = {}

    async def ask_all(self, method: str, *args: object) -> dict[Member, Any]:
        """The answers of the nodes that live to give one."""
        answers = {}

        async def ask(member: Member) -> None:
            with contextlib.suppress(NodeLostError):
                answers[member] = await member.ask(method, *args)

        await asyncio.gather(*map(ask, self._members.live))
        return answers

    def note(self, stored: Stored, holder: Member) -> Source:
        source = self._known[stored.name] = Source(stored, {holder})
        return source

    def forget(self, name: str) -> None:
        self._known.pop(name, None)

    async def find(self, name: str) -> Source | None:
        known = self._known.get(name)
        if known and known.live_holders:
            return known
        answers = await self.ask_all("find", name)
        # Another call may have looked meanwhile, and both must share what they learn from here on.
        if (newer := self._known.get(name)) is not known and newer:
            return newer
        found = {member: stored for member, stored in answers.items() if stored}
        versions = {stored.layers: member for member, stored in found.items()}
        if len(versions) > 1:
            places = " and ".join(member.place for member in versions.values())
            raise errors.ExistsError(f"'{name}' is not the same on {places}; remove all but one")
        if not found:
            return None
        source = self._known[name] = Source(next(iter(found.values())), set(found))
        return source

    async def remove(self, source: Source) -> None:
        self.forget(source.stored.name)
        for member in source.live_holders:
            with contextlib.suppress(NodeLostError):
                await member.ask("remove", source.stored.name)

    async def fetch(self, source: Source, target: Member) -> None:
        """A node receives one stream at a time, so it also gets a shared layer only once."""
        if target in source.holders:
            return
        async with target.receiving:
            while target not in source.holders:
                sender = await self._free_sender(source)
                try:
                    await self._move(source.stored, sender, target)
                    source.holders.add(target)
                except NodeLostError:
                    if not sender.is_lost:
                        raise
                except (errors.NotFoundError, errors.ExistsError) as error:
                    raise StaleError(str(error)) from None
                finally:
                    sender.streams -= 1
                    self._members.notify()

    async def _free_sender(self, source: Source) -> Member:
        while holders := source.live_holders:
            sender = min(holders, key=lambda member: (not member.is_responsive, member.streams))
            if sender.streams < _STREAMS_FOR_EACH_SENDER:
                sender.streams += 1
                return sender
            await self._members.await_change(math.inf, "a node to send from")
        raise StaleError(f"each node that had '{source.stored.name}' is lost")

    async def _move(self, stored: Stored, sender: Member, target: Member) -> None:
        # It may be there already, as when two nodes share a store.
        if (present := await target.ask("find", stored.name)) and present.layers == stored.layers:
            return
        stream_id = new_id()
        await sender.ask("open_stream", stream_id, stored.name, await target.ask("layers"))
        try:
            size = await target.ask("receive", stored.name, sender.actor, sender.place, stream_id)
        finally:
            with contextlib.suppress(NodeLostError):
                await sender.ask("close_stream", stream_id)
        target.received_bytes += size

    async def replicate(self, source: Source, copies: int, preferred: set[Member]) -> None:
        """Returns once `copies` nodes have it."""
        while len(source.live_holders) < copies:
            others = [member for member in self._members.live if member not in source.holders]
            if not others:
                raise errors.LimitError(
                    f"{copies} copies need as many nodes, and there are {len(self._members.live)}"
                )
            target = max(
                others,
                key=lambda member: (
                    member.is_responsive,
                    member in preferred,
                    member.kvm,
                    member.free_bytes,
                ),
            )
            try:
                await self.fetch(source, target)
            except NodeLostError:
                if not target.is_lost:
                    raise

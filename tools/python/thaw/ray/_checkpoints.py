"""Named sandboxes: who runs each, and its last checkpoint.

A checkpoint is a snapshot called NAME.saved-GENERATION. Generations only rise, so a new
coordinator finds the last one in the stores.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from .. import errors
from ._catalog import Catalog, Source
from ._members import Members, Placed
from .errors import NodeLostError

_NAME_MAX = 43  # Which leaves room for the rest in a stored name.
_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{_NAME_MAX - 1}}}")
_CHECKPOINT = re.compile(r"(.+)\.saved-(\d{13})")
_DEFAULT_COPIES = 2


def _stored_name(name: str, generation: int) -> str:
    return f"{name}.saved-{generation:013}"


def is_checkpoint(name: str) -> bool:
    return bool(_CHECKPOINT.fullmatch(name))


def plain_name(stored_name: str) -> str:
    match = _CHECKPOINT.fullmatch(stored_name)
    return match[1] if match else stored_name


@dataclass
class Record:
    generation: int = 0
    """Of the last save that was finished; 0 if none is known."""
    owner: Placed | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Checkpoints:
    def __init__(self, members: Members, catalog: Catalog) -> None:
        self._members = members
        self._catalog = catalog
        self._records: dict[str, Record] = collections.defaultdict(Record)

    def owner_of(self, name: str) -> Placed | None:
        owner = self._records[name].owner if name in self._records else None
        return None if not owner or owner.has_ended or owner.member.is_lost else owner

    def give(self, name: str, placed: Placed) -> None:
        """Before it starts, since a start whose answer is lost may still have happened."""
        self._records[name].owner, placed.name = placed, name

    def is_known(self, name: str) -> bool:
        return name in self._records and self._records[name].generation > 0

    async def _stored_generations(self, name: str) -> set[int]:
        lists = (await self._catalog.ask_all("names")).values()
        matches = (_CHECKPOINT.fullmatch(stored) for names in lists for stored in names)
        return {int(match[2]) for match in matches if match and match[1] == name}

    async def last(self, name: str) -> Source | None:
        if not self.is_known(name):
            if not (generations := await self._stored_generations(name)):
                return None
            if not self.is_known(name):
                self._records[name].generation = max(generations)
        source = await self._catalog.find(_stored_name(name, self._records[name].generation))
        if not source:
            raise NodeLostError(f"each node that had the last checkpoint of '{name}' is lost")
        return source

    async def _has_stopped(self, owner: Placed) -> bool:
        if owner.has_ended or owner.member.is_lost:
            return owner.has_ended or owner.member.is_fenced
        with contextlib.suppress(NodeLostError):
            return owner.member.is_responsive and not await owner.member.ask("is_alive", owner.id)
        return False

    @contextlib.asynccontextmanager
    async def unowned(self, name: str, deadline: float) -> AsyncIterator[Record]:
        """Waits until nothing runs under `name`, and lets nobody else start it meanwhile."""
        record = self._records[name]
        while True:
            if not record.lock.locked():
                async with record.lock:
                    if not record.owner or await self._has_stopped(record.owner):
                        record.owner = None
                        yield record
                        return
            await self._members.await_change(deadline, f"the sandbox '{name}', which is in use")

    async def check_is_free(self, name: str) -> None:
        self._catalog.forget(name)
        if self.is_known(name) or await self._catalog.find(name) or await self.last(name):
            raise errors.ExistsError(f"the name '{name}' is taken")

    async def save(
        self, placed: Placed, name: str | None, copies: int | None, timeout: float | None
    ) -> None:
        name = name or placed.name
        if not name:
            raise errors.InvalidError("the sandbox needs a name before it can be saved")
        if not _NAME.fullmatch(name):
            raise errors.InvalidError(
                f"{name!r} is not a name: up to {_NAME_MAX} letters, digits, '.', '_' and '-'"
            )
        record = self._records[name]
        async with record.lock:
            if placed.name not in (None, name):
                raise errors.InvalidError(f"the sandbox is already named '{placed.name}'")
            if not placed.name:
                await self.check_is_free(name)
            elif record.owner is not placed:
                await placed.call("check")  # It has stopped, and this says why.
                raise errors.StoppedError(f"'{name}' has resumed elsewhere")
            await self._save(placed, name, copies, timeout)

    async def _save(
        self, placed: Placed, name: str, copies: int | None, timeout: float | None
    ) -> None:
        record = self._records[name]
        last = record.generation
        earlier = await self._catalog.find(_stored_name(name, last)) if last else None
        # By the clock, so that it also beats one on a node that no coordinator has seen.
        generation = max(last + 1, time.time_ns() // 1_000_000)
        member = placed.member
        stored = await member.ask("checkpoint", placed.id, _stored_name(name, generation), timeout)
        source = self._catalog.note(stored, member)
        try:
            copies = copies or min(_DEFAULT_COPIES, len(self._members.live))
            await self._catalog.replicate(source, copies, earlier.holders if earlier else set())
        except errors.Error:
            await self._catalog.remove(source)
            record.generation = last  # A look at the stores may have found the new one meanwhile.
            await placed.call("check")  # Its own node's end explains more than a failed copy.
            raise
        record.generation = generation
        self.give(name, placed)
        if earlier:
            await self._catalog.remove(earlier)

    async def remove(self, name: str, deadline: float) -> bool:
        """Whether there was such a sandbox."""
        generations = await self._stored_generations(name)
        if not generations and not self.is_known(name):
            return False
        async with self.unowned(name, deadline) as record:
            for generation in generations | {record.generation}:
                self._catalog.forget(_stored_name(name, generation))
                await self._catalog.ask_all("remove", _stored_name(name, generation))
            record.generation = 0
        return True

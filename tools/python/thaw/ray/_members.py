"""The coordinator's list of nodes: an actor on each that Ray reports alive, and what it runs."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..errors import TimedOutError
from ..host import Kvm
from ._calls import ACTOR_OPTIONS, Actor, answered
from ._lease import HANDOVER_SECONDS, LEASE_SECONDS
from ._messages import Address, NodeInfo
from ._node import Node
from .errors import NodeLostError

_POLL_SECONDS = 1.0
_RETRY_SECONDS = 30.0  # For a node whose actor does not start, as when thaw is missing there.

logger = logging.getLogger("thaw.ray")


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(eq=False)
class Member:
    """One actor on one node. Once it is lost it stays so, and the node may get another."""

    actor: Actor
    node_id: str
    address: str
    cpus: int
    memory_bytes: int
    id: str = field(default_factory=new_id)
    kvm: Kvm = Kvm.NONE
    available_bytes: int = 0
    renewed_at: float = field(default_factory=time.monotonic)
    is_lost: bool = False
    sandboxes: int = 0
    used_cpus: int = 0
    used_bytes: int = 0
    streams: int = 0
    """How many snapshots it is sending."""
    received_bytes: int = 0
    receiving: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def place(self) -> str:
        return f"node {self.node_id[:8]} at {self.address}"

    @property
    def free_bytes(self) -> int:
        return max(0, min(self.memory_bytes - self.used_bytes, self.available_bytes))

    @property
    def is_responsive(self) -> bool:
        return not self.is_lost and time.monotonic() < self.renewed_at + LEASE_SECONDS

    @property
    def is_fenced(self) -> bool:
        """Whether its named sandboxes are sure to have stopped."""
        return self.is_lost and time.monotonic() > self.renewed_at + HANDOVER_SECONDS

    def describe(self) -> NodeInfo:
        return NodeInfo(
            self.node_id,
            self.address,
            self.kvm,
            self.cpus,
            self.free_bytes,
            self.sandboxes,
            self.received_bytes,
        )

    async def ask(self, method: str, *args: object) -> Any:
        if self.is_lost:
            raise NodeLostError(f"{self.place} has died, or cannot be reached")
        try:
            return await answered(getattr(self.actor, method).remote(*args), self.place)
        except NodeLostError as error:
            # With no cause from Ray, the error is one that this node met with another.
            if error.__cause__ and not self.is_lost:
                logger.warning("%s is lost: %s", self.place, error.__cause__)
                # What became of the call is unknown, so nothing may go on there.
                self.is_lost = True
                ray.kill(self.actor)
            raise


@dataclass(eq=False)
class Placed:
    """A sandbox's share of a node, from before its start until it has ended."""

    member: Member
    client: str
    cpus: int
    memory_bytes: int
    id: str = field(default_factory=new_id)
    name: str | None = None
    has_ended: bool = False

    def __post_init__(self) -> None:
        self._count(1)

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            self._count(-1)

    def _count(self, sign: int) -> None:
        self.member.sandboxes += sign
        self.member.used_cpus += sign * self.cpus
        self.member.used_bytes += sign * self.memory_bytes

    @property
    def address(self) -> Address:
        return Address(self.member.actor, self.member.node_id, self.member.place, self.id)

    async def call(self, method: str, *args: object, **kwargs: object) -> Any:
        """Calls a method of the sandbox."""
        return await self.member.ask("call", self.id, None, method, args, kwargs)


class Members:
    def __init__(self) -> None:
        self._live: dict[str, Member] = {}
        self._tending: dict[str, asyncio.Task[None]] = {}
        self._tried: set[str] = set()
        self._changed = asyncio.Event()

    @property
    def live(self) -> list[Member]:
        return [member for member in self._live.values() if not member.is_lost]

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def await_change(self, deadline: float, what: str) -> None:
        """Returns when anything has changed, or may have with time."""
        if (left := deadline - time.monotonic()) <= 0:
            raise TimedOutError(f"timed out waiting for {what}")
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._changed.wait(), min(left, _POLL_SECONDS))

    def renew(self, member_id: str, available_bytes: int) -> bool:
        member = self._live.get(member_id)
        if not member or member.is_lost:
            return False
        was_responsive = member.is_responsive
        member.renewed_at, member.available_bytes = time.monotonic(), available_bytes
        if not was_responsive:
            self.notify()
        return True

    async def refresh(self) -> None:
        """Starts an actor on each node that has none."""
        for node in await asyncio.to_thread(ray.nodes):
            if node["Alive"] and node["NodeID"] not in self._tending:
                self._tending[node["NodeID"]] = asyncio.create_task(self._tend(node))

    async def settle(self, deadline: float) -> None:
        """Returns once each of today's nodes has its actor, or has failed to start one."""
        await self.refresh()
        while self._tending.keys() - self._tried:
            await self.await_change(deadline, "Ray to start an actor on each node")

    async def follow_cluster(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(_POLL_SECONDS)

    async def _tend(self, node: dict[str, Any]) -> None:
        node_id, resources = node["NodeID"], node["Resources"]
        there = NodeAffinitySchedulingStrategy(node_id, soft=False)
        member = Member(
            ray.remote(Node).options(**ACTOR_OPTIONS, scheduling_strategy=there).remote(),
            node_id,
            node["NodeManagerAddress"],
            cpus=int(resources.get("CPU", 0)),
            memory_bytes=int(resources.get("memory", 0)),
        )
        try:
            member.kvm, member.available_bytes = await member.ask("describe_host")
            member.renewed_at = time.monotonic()
            self._live[member.id] = member
            self._tried.add(node_id)
            self.notify()
            await member.ask("serve", ray.get_runtime_context().current_actor, member.id)
        except NodeLostError:
            self._tried.add(node_id)
            had_started = self._live.pop(member.id, None)
            self.notify()
            await asyncio.sleep(_POLL_SECONDS if had_started else _RETRY_SECONDS)
        finally:
            del self._tending[node_id]

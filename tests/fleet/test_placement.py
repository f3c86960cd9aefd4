"""The choice among nodes that differ in ways which one machine cannot show."""

import asyncio
import time

import pytest

import thaw
from thaw.ray._catalog import Source
from thaw.ray._members import Member, Members
from thaw.ray._messages import Request, Stored
from thaw.ray._placement import place

GIB = 1 << 30


class Node(Member):
    """Its CPU lacks a feature of the snapshot's if it is `old`."""

    def __init__(self, name, gib, kvm=thaw.Kvm.HARDWARE, available_gib=64):
        super().__init__(None, name, "nowhere", cpus=8, memory_bytes=gib * GIB, kvm=kvm)
        self.available_bytes = available_gib * GIB
        self.questions = 0

    is_responsive = True

    async def ask(self, method, state):
        self.questions += 1
        if self.node_id == "old":
            raise thaw.IncompatibleError("it lacks AVX-512")


def chosen(nodes, count, source=None, **options) -> list[str]:
    async def choose():
        members = Members()
        members._live = {node.id: node for node in nodes}
        request = Request("client", None, options, GIB, 0)
        deadline = time.monotonic()
        return [await place(members, source, request, deadline) for _ in range(count)]

    return [placed.member.node_id for placed in asyncio.run(choose())]


def snapshot_on(*holders) -> Source:
    return Source(Stored("prepared", ("layer",), 1, GIB, b"state"), set(holders))


def test_linux_needs_hardware_kvm_and_an_own_agent_any():
    nodes = [Node("none", 64, thaw.Kvm.NONE), Node("soft", 32, thaw.Kvm.SOFTWARE), Node("hard", 2)]
    assert chosen(nodes, 1) + chosen(nodes, 1, own_agent=True) == ["hard", "soft"]
    with pytest.raises(thaw.NoKvmError, match="no node can run it, of 2"):
        chosen(nodes[:2], 1)


def test_a_cpu_that_cannot_restore_it_is_asked_once_and_may_still_boot_it():
    old, new = Node("old", 64), Node("new", 2)
    assert chosen([old, new], 2, snapshot_on(old)) == ["new", "new"]
    assert (old.questions, new.questions) == (1, 1)
    with pytest.raises(thaw.TimedOutError):
        chosen([old, new], 1, snapshot_on(old))
    assert chosen([old, new], 1, snapshot_on(old), cold=True) == ["old"]


def test_the_node_with_most_free_memory_comes_first():
    nodes = [Node("small", 2), Node("large", 4), Node("busy", 64, available_gib=0)]
    assert chosen(nodes, 6) == ["large", "large", "small", "large", "small", "large"]


def test_a_node_with_the_snapshot_is_preferred_until_its_cpus_are_taken():
    nodes = [Node("holder", 16), Node("other", 64)]
    assert chosen(nodes, 3, snapshot_on(nodes[0]), cpus=4) == ["holder", "holder", "other"]

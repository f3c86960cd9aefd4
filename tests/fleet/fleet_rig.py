"""The test cluster, and a way to talk to the probe guest."""

import contextlib
import os
import signal
import struct

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

import thaw
import thaw.ray
from harness import SUPPORT

MIB = 1 << 20
NODES = 3
CPUS = 2
SLOTS = 4
PROBE_BYTES = 64 * MIB
PROBE = {"kernel": SUPPORT / "probe", "own_agent": True, "memory": PROBE_BYTES}
PROBE_PORT, ECHO_PORT = 1024, 1025
WRITE, READ, CALL, SPIN = 1, 2, 5, 7


def exchange(connection, operation, start=0, amount=0) -> tuple[int, int]:
    connection.sendall(struct.pack("<3Q", operation, start, amount))
    with connection.makefile("rb") as replies:
        if len(reply := replies.read(16)) < 16:
            raise EOFError("the probe did not answer")
    return struct.unpack("<2Q", reply)


def count(box, operation=WRITE) -> int:
    """The probe's counter, which each WRITE raises."""
    with box.connect(PROBE_PORT) as connection:
        return exchange(connection, operation, amount=10)[0]


class Rig:
    def __init__(self, folder, memory=SLOTS * PROBE_BYTES, system_config=None):
        self.cluster = Cluster()
        self.stores = [folder / str(number) for number in range(NODES)]
        self.nodes = {}
        self._memory = memory
        spared = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
        self._start_node(self.stores[0], **spared, _system_config=system_config)
        self.head = self.cluster.head_node.node_id
        ray.init(address=self.cluster.address)
        #: For another program on this cluster.
        self.environment = {**os.environ, "RAY_ADDRESS": self.cluster.address}

    def _start_node(self, store, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("THAW_HOME", str(store))
            node = self.cluster.add_node(num_cpus=CPUS, memory=self._memory, **options)
        self.nodes[node.node_id] = node, store

    def start_missing_nodes(self):
        for store in self.stores:
            if store not in [used for _, used in self.nodes.values()]:
                self._start_node(store)

    def store(self, node_id) -> thaw.Store:
        return thaw.Store(self.nodes[node_id][1])

    def processes(self, node_id) -> list[psutil.Process]:
        """Its raylet, and that one's workers with their monitors."""
        raylet = psutil.Process(self.nodes[node_id][0].all_processes["raylet"][0].process.pid)
        return [raylet, *raylet.children(recursive=True)]

    def signal(self, processes, number):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, number)

    def kill(self, node_id):
        """With no warning to any of its processes."""
        self.signal(self.processes(node_id), signal.SIGKILL)
        self.cluster.remove_node(self.nodes.pop(node_id)[0], allow_graceful=False)

    def start_off_head(self, fleet, source=None, **options) -> thaw.ray.Sandbox:
        """A sandbox on a node that may be killed."""
        with contextlib.ExitStack() as others:
            while (box := thaw.ray.Sandbox(source, fleet=fleet, **options)).node == self.head:
                others.enter_context(box)
        return box

    def close(self):
        ray.shutdown()
        self.cluster.shutdown()


def store_probe(fleet, name) -> str:
    """A snapshot whose counter is 1. Returns the node that has it."""
    with thaw.ray.Sandbox(fleet=fleet, **PROBE) as box:
        assert count(box) == 1
        box.snapshot(name)
        return box.node

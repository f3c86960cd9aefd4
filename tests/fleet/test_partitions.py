"""Nodes that fall silent and close no connection, as after a loss of power or of the network."""

import signal
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from fleet_rig import PROBE, PROBE_PORT, SPIN, count

from harness import eventually
from thaw.ray import NodeLostError, Sandbox

pytestmark = pytest.mark.soak

# As docs/ray.md recommends.
HEALTH_CHECKS = {"period_ms": 1000, "timeout_ms": 1000, "failure_threshold": 4}
CLUSTER = {"system_config": {f"health_check_{key}": value for key, value in HEALTH_CHECKS.items()}}


def is_spinning(monitor) -> bool:
    before = monitor.cpu_times()
    time.sleep(1)
    return monitor.cpu_times() != before


def test_a_node_that_cannot_reach_the_coordinator_pauses_its_named_sandboxes(fleet, rig):
    named, unnamed = (Sandbox(fleet=fleet, **PROBE) for _ in range(2))
    named.save("fenced")
    monitors = [psutil.Process(box.usage().monitor_pid) for box in (named, unnamed)]
    for box in (named, unnamed):
        with box.connect(PROBE_PORT) as connection:
            connection.sendall(struct.pack("<3Q", SPIN, 0, 0))
    eventually(lambda: all(map(is_spinning, monitors)))

    coordinator = [each for each in rig.processes(rig.head) if each.name().startswith("ray::Coord")]
    with ThreadPoolExecutor() as pool:
        rig.signal(coordinator, signal.SIGSTOP)
        try:
            eventually(lambda: not is_spinning(monitors[0]))
            held = pool.submit(named.check)
            assert (is_spinning(monitors[1]), unnamed.alive, held.done()) == (True, True, False)
        finally:
            rig.signal(coordinator, signal.SIGCONT)
        held.result()
    eventually(lambda: is_spinning(monitors[0]))


def test_a_frozen_node_s_sandbox_resumes_elsewhere_and_is_dead_when_that_wakes(fleet, rig):
    old = rig.start_off_head(fleet, **PROBE)
    assert count(old) == 1
    old.save("moved")
    monitor = old.usage().monitor_pid
    frozen = rig.processes(old.node)
    rig.signal(frozen, signal.SIGSTOP)
    try:
        began = time.monotonic()
        with pytest.raises(NodeLostError):
            old.check()
        print(f"the caller was told after {time.monotonic() - began:.1f} s")
        new = Sandbox.open("moved", fleet=fleet)
        print(f"it had resumed after {time.monotonic() - began:.1f} s")
        assert (new.node != old.node, count(new)) == (True, 2)
    finally:
        rig.signal(frozen, signal.SIGCONT)
    for call in (old.check, old.save):
        with pytest.raises(NodeLostError):
            call()
    eventually(lambda: not psutil.pid_exists(monitor))
    new.save()

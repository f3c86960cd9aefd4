"""Guests whose vCPUs really run at the same moment. `make soak` finds them two CPUs."""

import os

import pytest

import thaw

ROUNDS = 10

# Each process changes its mappings while a thread of its own uses them on the other vCPU, so the
# vCPUs keep interrupting each other. A lost interrupt hangs, and a stale TLB gives a wrong sum.
BUSY = """
import hashlib, mmap, os, threading

def digest(cpu, memory, found):
    os.sched_setaffinity(0, {cpu})
    found.add(hashlib.md5(memory).digest())

os.sched_setaffinity(0, {0})
while not os.path.exists("/stop"):
    data = os.urandom(64) * 4096
    with mmap.mmap(-1, len(data)) as memory:
        memory[:] = data
        found = set()
        threads = [threading.Thread(target=digest, args=(cpu, memory, found)) for cpu in (0, 1)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert found == {hashlib.md5(data).digest()}
    print(flush=True)
"""


@pytest.fixture(scope="module", autouse=True)
def two_cpus():
    assert len(os.sched_getaffinity(0)) >= 2


def finish(box, pid):
    with box.attach(pid) as busy:
        box.run("taskset -c 0 sleep 0.2; taskset -c 1 sleep 0.2; touch /stop", check=True)
        result = busy.wait(600)
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.parametrize("number", range(ROUNDS))
def test_busy_vcpus_survive_a_snapshot_a_fork_and_a_reset(number):
    with thaw.Sandbox(cpus=2) as box:
        with box.start(["python3", "-c", BUSY], background=True) as busy:
            assert busy.read(600).data.startswith(b"\n")
            pid = busy.pid
        box.snapshot(f"busy-{number}")
        with box.fork()[0] as copy:
            finish(copy, pid)
        finish(box, pid)
        box.reset(f"busy-{number}")
        finish(box, pid)
    thaw.Store().remove(f"busy-{number}")

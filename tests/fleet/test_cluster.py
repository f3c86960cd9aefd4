"""thaw.ray on three nodes, with the probe guest."""

import collections
import gc
import io
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import psutil
import pytest
import ray
from fleet_rig import (
    CALL,
    CPUS,
    ECHO_PORT,
    MIB,
    NODES,
    PROBE,
    PROBE_BYTES,
    PROBE_PORT,
    READ,
    SLOTS,
    WRITE,
    count,
    exchange,
    store_probe,
)

import thaw
from harness import eventually
from store_formats import with_unknown_record
from thaw.ray import Fleet, NodeLostError, Progress, Sandbox


def running(fleet) -> int:
    return sum(node.sandboxes for node in fleet.nodes())


def received(fleet) -> collections.Counter:
    return collections.Counter({node.id: node.received_bytes for node in fleet.nodes()})


@pytest.mark.parametrize(
    "name", ["Sandbox", "Files", "Process", "Cell", "Watch", "Reader", "Writer", "Listener"]
)
def test_each_class_has_the_methods_of_the_local_one(name):
    public = {member for member in dir(getattr(thaw, name)) if not member.startswith("_")}
    assert public - set(dir(getattr(thaw.ray, name))) <= {"fileno"}


def test_clones_prefer_the_node_with_the_snapshot_and_each_other_fetches_it_once(fleet, rig):
    home = store_probe(fleet, "spread")
    before = received(fleet)
    boxes = [Sandbox("spread", fleet=fleet) for _ in range(CPUS)]
    assert {box.node for box in boxes} == {home} == set(fleet.holders("spread"))

    with ThreadPoolExecutor(NODES * SLOTS) as pool:
        boxes += pool.map(lambda _: Sandbox("spread", fleet=fleet), range(NODES * SLOTS - CPUS))
    assert collections.Counter(box.node for box in boxes) == dict.fromkeys(rig.nodes, SLOTS)
    assert [count(box) for box in boxes] == [2] * len(boxes)
    once = rig.store(home).send("spread", io.BytesIO(), compress=False)
    others = received(fleet) - before
    assert others.keys() == rig.nodes.keys() - {home}
    assert all(size == pytest.approx(once, rel=0.1) for size in others.values())

    with pytest.raises(thaw.TimedOutError, match="64 MiB of memory free"):
        Sandbox("spread", fleet=fleet, start_timeout=0.1)
    with pytest.raises(thaw.LimitError, match="forks stay on node"):
        boxes[0].fork()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(Sandbox, "spread", fleet=fleet)
        boxes[-1].close()
        assert waiting.result().node == boxes[-1].node


def test_what_no_node_can_run_is_refused_with_the_reason(fleet, rig):
    with pytest.raises(thaw.LimitError, match="256 MiB of memory, and it needs 1024"):
        Sandbox(fleet=fleet, **{**PROBE, "memory": "1G"})
    with pytest.raises(thaw.NotFoundError, match="no node has .* 'missing'"):
        Sandbox("missing", fleet=fleet)
    with pytest.raises(TypeError, match="colour"):
        Sandbox(fleet=fleet, colour="red")
    with pytest.raises(thaw.InvalidError, match="name the TAP device"):
        Sandbox(fleet=fleet, network=thaw.Network(tap=3))
    with pytest.raises(thaw.InvalidError, match="UNSET is not set"):
        Sandbox(fleet=fleet, network=thaw.Network(secrets=[thaw.Secret("UNSET", "a.example")]))

    # The same snapshot, as a later thaw with one more device would have made it.
    path = rig.store(store_probe(fleet, "foreign")).path / "names/foreign/state"
    state = with_unknown_record(path.read_bytes())
    path.unlink()
    path.write_bytes(state)
    before = received(fleet)
    with pytest.raises(thaw.IncompatibleError, match="no node can run it, of 3; .* newer thaw"):
        Sandbox("foreign", fleet=fleet)
    assert (received(fleet), running(fleet)) == (before, 0)


def test_a_sandbox_forks_resets_and_fails_as_a_local_one_does(fleet):
    store_probe(fleet, "mark")
    with Sandbox(fleet=fleet, **PROBE) as box:
        assert [count(box) for _ in range(3)] == [1, 2, 3]
        (copy,) = box.fork()
        assert (copy.node, count(copy), count(box, READ)) == (box.node, 4, 3)
        box.reset("mark")
        assert count(box, READ) == 1
        with pytest.raises(thaw.ExistsError, match="'mark' is taken"):
            box.snapshot("mark")
        with pytest.raises(thaw.NotFoundError) as refusal:
            box.connect(9999)
        assert type(refusal.value) is thaw.NotFoundError
        assert box.usage().memory_bytes == PROBE_BYTES
        box.kill()
        assert (box.alive, running(fleet)) == (False, 1)
        with pytest.raises(thaw.StoppedError):
            box.check()
    with pytest.raises(thaw.InvalidError, match="closed"):
        box.check()
    del copy
    gc.collect()
    eventually(lambda: running(fleet) == 0)


@pytest.mark.soak
def test_sockets_lead_both_ways(fleet):
    data = os.urandom(3 * MIB)

    def send(connection):
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)

    threads = set(threading.enumerate())
    with Sandbox(fleet=fleet, **PROBE) as box:
        with box.connect(ECHO_PORT) as connection, ThreadPoolExecutor() as pool:
            pool.submit(send, connection)
            with connection.makefile("rb") as echo:
                assert echo.read() == data
        with box.listen(7000) as listener, box.connect(PROBE_PORT) as connection:
            counter, _ = exchange(connection, CALL, 7000)
            with listener.accept(timeout=60) as called:
                assert exchange(called, WRITE)[0] == counter + 1
        eventually(lambda: set(threading.enumerate()) <= threads)


@pytest.mark.soak
def test_a_sandbox_can_be_handed_to_a_task(fleet):
    with Sandbox(fleet=fleet, **PROBE) as box:
        task = ray.remote(lambda box: box.usage().monitor_pid)
        assert ray.get(task.remote(box)) == box.usage().monitor_pid
        pickle.loads(pickle.dumps(fleet)).close()
        assert box.alive


@pytest.mark.soak
def test_a_name_that_changes_in_a_store_is_looked_up_again(fleet, rig):
    home = store_probe(fleet, "changing")
    Sandbox("changing", fleet=fleet).close()
    rig.store(home).remove("changing")
    with thaw.Sandbox(store=rig.store(home), **PROBE) as local:
        assert [count(local), count(local)] == [1, 2]
        local.snapshot("changing")
    with Sandbox("changing", fleet=fleet) as box:
        assert count(box, READ) == 2

    other = next(node for node in rig.nodes if node != home)
    with thaw.Sandbox(store=rig.store(other), **PROBE) as local:
        local.snapshot("changing")
    with pytest.raises(thaw.ExistsError, match="not the same on node"):
        fleet.holders("changing")
    fleet.remove("changing")
    assert "changing" not in fleet.names()


def test_map_gives_each_item_a_clone_and_keeps_their_order(fleet, rig):
    def work(box, times):
        together.wait(timeout=120)
        return [count(box) for _ in range(times)][-1], box.node

    store_probe(fleet, "batch")
    together, reports = threading.Barrier(NODES * CPUS), []
    items = [1, 2, 3] * 2 * CPUS
    counters, nodes = zip(*fleet.map(work, items, "batch", progress=reports.append), strict=True)
    assert list(counters) == [1 + times for times in items]
    assert set(nodes) == rig.nodes.keys()
    assert reports == [Progress(done + 1, 0, len(items)) for done in range(len(items))]
    assert (running(fleet), fleet.map(work, [], "batch")) == (0, [])

    results = fleet.map(lambda _, n: 1 / n, [1, 0], "batch", return_exceptions=True)
    assert (results[0], type(results[1])) == (1, ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        fleet.map(lambda box, n: 1 / n and box.listen(7000).accept(), [1, 1, 0, 1], "batch")
    eventually(lambda: running(fleet) == 0)


def test_a_named_sandbox_has_one_owner_and_keeps_its_limits_and_labels(fleet, rig):
    box = Sandbox(fleet=fleet, **PROBE, lifetime="1h")
    box.set_label("owner", "ada")
    box.save("named")
    assert len(fleet.holders("named")) == 2
    with Fleet() as other:
        with pytest.raises(thaw.TimedOutError, match="in use"):
            Sandbox.open("named", fleet=other, start_timeout=0.1)
        with pytest.raises(thaw.ExistsError):
            Sandbox(fleet=other, **PROBE).save("named")
        with Sandbox.join("named", fleet=other) as joined:
            assert count(joined) == 1
    with pytest.raises(thaw.LimitError, match="4 copies"):
        box.save(copies=4)
    box.suspend()

    with ThreadPoolExecutor() as pool:
        tries = [pool.submit(Sandbox.open, "named", fleet=fleet) for _ in range(3)]
        for turn, opened in enumerate(as_completed(tries)):
            assert count(opened.result()) == 2 + turn
            assert sum(each.done() for each in tries) == 1 + turn
            opened.result().suspend(copies=1)
    stored = [(node, entry.name) for node in rig.nodes for entry in rig.store(node).list()]
    ((node, name),) = [each for each in stored if each[1].startswith("named")]
    assert rig.store(node).label(name, "owner") == "ada"
    assert '"lifetime": "1h"' in rig.store(node).label(name, "thaw.ray")

    # Its lifetime ends it, and so frees the name, although nobody closes it.
    brief = Sandbox.open("named", fleet=fleet, lifetime=0.1)
    fleet.remove("named")
    assert not brief.alive
    with pytest.raises(thaw.NotFoundError):
        Sandbox.open("named", fleet=fleet)


def test_a_node_is_killed_under_load(fleet, rig):
    store_probe(fleet, "load")
    fleet.replicate("load", NODES)
    named = rig.start_off_head(fleet, "load")
    victim = named.node
    assert count(named) == 2
    named.save("survivor")
    assert count(named) == 3
    calls, busy, killed = [], threading.Semaphore(0), threading.Event()

    def work(box, item):
        calls.append((item, box.node))
        counters = [count(box)]
        busy.release()
        while not killed.is_set():
            counters.append(count(box))
        counters.append(count(box))
        assert counters == list(range(2, 2 + len(counters))), "a request ran twice, or was lost"
        return box.node

    with ThreadPoolExecutor() as pool:
        options = {"concurrency": NODES * CPUS, "return_exceptions": True}
        batch = pool.submit(fleet.map, work, range(4 * NODES * CPUS), "load", **options)
        blocked = pool.submit(named.listen(7000).accept)
        for _ in range(NODES * CPUS):
            assert busy.acquire(timeout=120)
        began = time.monotonic()
        blocked.add_done_callback(lambda _: print(f"told after {time.monotonic() - began:.1f} s"))
        rig.kill(victim)
        killed.set()
        with pytest.raises(NodeLostError, match=victim[:8]):
            blocked.result()
        results = batch.result()

    assert sorted(item for item, _ in calls) == list(range(len(results)))
    lost = [item for item, node in calls if node == victim]
    assert lost
    assert all(isinstance(results[item], NodeLostError) for item in lost)
    assert all(results[item] == node for item, node in calls if node != victim)

    with Sandbox.open("survivor", fleet=fleet) as resumed:
        print(f"resumed after {time.monotonic() - began:.1f} s")
        assert (resumed.node != victim, count(resumed)) == (True, 3)
        with pytest.raises(NodeLostError):
            named.save()
        named.close()
        resumed.save()
        assert len(fleet.holders("survivor")) == 2


@pytest.mark.soak
def test_map_runs_a_lost_item_again_only_when_asked(fleet, rig):
    store_probe(fleet, "retried")
    fleet.replicate("retried", NODES)
    calls, together, choosing = [], threading.Barrier(NODES * CPUS), threading.Lock()
    victim = next(node for node in rig.nodes if node != rig.head)

    def work(box, item):
        with choosing:
            calls.append(item)
            is_first_round = len(calls) <= NODES * CPUS
        if is_first_round:
            if together.wait(timeout=120) == 0:
                rig.kill(victim)
            together.wait(timeout=120)
        return count(box)

    assert fleet.map(work, range(NODES * CPUS), "retried", retries=1) == [2] * NODES * CPUS
    assert len(calls) == NODES * CPUS + CPUS


@pytest.mark.soak
def test_a_checkpoint_with_no_copy_comes_back_with_its_node(fleet, rig):
    box = rig.start_off_head(fleet, **PROBE)
    box.save("alone")
    assert count(box) == 1
    box.save(copies=1)
    rig.kill(box.node)
    with pytest.raises(NodeLostError, match="last checkpoint of 'alone'"):
        Sandbox.open("alone", fleet=fleet)
    rig.start_missing_nodes()
    eventually(lambda: len(fleet.nodes()) == NODES)
    assert count(Sandbox.open("alone", fleet=fleet)) == 2


@pytest.mark.soak
def test_a_new_coordinator_finds_the_last_checkpoint(fleet):
    box = Sandbox(fleet=fleet, **PROBE)
    monitor = box.usage().monitor_pid
    box.save("lasting")
    assert count(box) == 1
    box.save()
    thaw.ray.shutdown()
    eventually(lambda: not psutil.pid_exists(monitor))
    with pytest.raises(NodeLostError):
        box.check()
    with Fleet() as later:
        assert count(Sandbox.open("lasting", fleet=later)) == 2


@pytest.mark.soak
def test_a_killed_program_s_sandboxes_end(fleet, rig):
    store_probe(fleet, "orphan")
    program = "import thaw.ray; box = thaw.ray.Sandbox('orphan'); print('up', flush=True); input()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], env=rig.environment, **options) as other:
        assert "up\n" in iter(other.stdout.readline, "")
        assert running(fleet) == 1
        other.kill()
    eventually(lambda: running(fleet) == 0)

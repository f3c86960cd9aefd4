"""thaw.ray with Linux guests: three nodes, in one lab if need be."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet_rig import MIB, NODES

import thaw
from harness import CHECKOUT, eventually
from thaw.ray import NodeLostError, Sandbox

pytestmark = pytest.mark.soak

CLUSTER = {"memory": 1024 * MIB}


@pytest.fixture
def prepared(fleet):
    if "prepared" not in fleet.names():
        with Sandbox(fleet=fleet) as box:
            box.eval("x = 6")
            box.snapshot("prepared")
    return "prepared"


def test_commands_and_cells(fleet, prepared):
    with Sandbox(prepared, fleet=fleet, env={"WHO": "ada"}) as box:
        assert box.run("sort; echo $WHO", input="b\na\n").stdout == "a\nb\nada\n"
        with pytest.raises(thaw.CommandError, match="status 3") as failure:
            box.run("exit 3", check=True)
        assert failure.value.result.status == 3
        with box.start(["cat"], stdin=True) as process:
            with pytest.raises(thaw.TimedOutError):
                process.read(0.1)
            process.write("hello")
            process.close_stdin()
            *output, end = process
        assert (b"".join(each.data for each in output), end.status) == (b"hello", 0)

        pid = box.start("sleep 1000", background=True).pid
        box.signal(pid)
        assert box.attach(pid).wait().signal == signal.SIGTERM
        assert box.eval("x * 7").value == "42"
        with box.start_eval("print(flush=True)\nwhile True: pass") as cell:
            cell.read()
            cell.interrupt()
            assert cell.wait().end == thaw.CellEnd.INTERRUPTED

        box.eval("import socket; server = socket.create_server(('127.0.0.1', 8000))")
        with box.connect_tcp(8000) as connection:
            box.eval("server.accept()[0].sendall(b'hi')")
            assert connection.recv(2) == b"hi"


def test_ctrl_c_kills_the_command(fleet, prepared):
    def running():
        return [each for each in box.processes() if each.running and "sleep" in each.argv]

    def interrupt():
        eventually(running)
        os.kill(os.getpid(), signal.SIGINT)

    with Sandbox(prepared, fleet=fleet) as box:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            box.run(["sleep", "10000"])
        eventually(lambda: not running())


def test_files(fleet, prepared, tmp_path):
    (tmp_path / "tree/inner").mkdir(parents=True)
    (tmp_path / "tree/inner/data").write_bytes(data := os.urandom(2 * MIB))
    (tmp_path / "tree/link").symlink_to("inner/data")
    with Sandbox(prepared, fleet=fleet) as box:
        box.files.copy_in(tmp_path / "tree", "/srv")
        box.files.copy_in(f"{tmp_path}/tree/.", "/mnt")
        assert box.files.read_bytes("/srv/tree/link") == data
        assert [each.name for each in box.files.list("/mnt")] == ["inner", "link"]
        with box.files.watch("/srv") as watch, box.files.create("/srv/new") as writer:
            writer.write("text")
            assert watch.read(60).name == "new"
        assert b"".join(box.files.open("/srv/new")) == b"text"
        with pytest.raises(thaw.PermissionDeniedError):
            box.files.using(user="nobody").write("/etc/new", "")

        box.files.copy_out("/srv", tmp_path / "out")
        box.files.copy_out("/srv/new", tmp_path)
        assert (tmp_path / "out/tree/link").read_bytes() == data
        assert (tmp_path / "new").read_text() == "text"
        with pytest.raises(thaw.NotFoundError):
            box.files.copy_out("/missing", tmp_path)


def test_the_example(fleet, rig):
    command = [sys.executable, CHECKOUT / "examples/rollouts.py", "2"]
    output = subprocess.check_output(command, env=rig.environment, text=True)
    assert {"2 of 2 finished, 0 failed", "turns: 4 4"} <= set(output.splitlines())


def test_a_batch_loses_a_node_and_a_named_sandbox_resumes_on_another(fleet, rig, prepared):
    fleet.replicate(prepared, NODES)
    named = rig.start_off_head(fleet, prepared)
    victim = named.node
    named.eval("x += 1")
    named.run("head -c 10M /dev/urandom >/work; echo once >>/log", check=True)
    digest = named.run("md5sum /work").stdout
    before = sum(node.received_bytes for node in fleet.nodes())
    named.save("agent")
    assert 10 * MIB < sum(node.received_bytes for node in fleet.nodes()) - before < 15 * MIB

    def work(box, item):
        nodes[item] = box.node
        if item < at_once:
            started.wait()
            killed.wait()
        return box.eval(f"x * {item}").value

    at_once = 2 * NODES - 1
    nodes, started, killed = {}, threading.Barrier(at_once + 1), threading.Event()
    with ThreadPoolExecutor() as pool:
        options = {"concurrency": at_once, "return_exceptions": True}
        batch = pool.submit(fleet.map, work, range(2 * at_once), prepared, **options)
        command = pool.submit(named.run, "echo twice >>/log; sleep 10000")
        try:
            started.wait(timeout=600)
            rig.kill(victim)
        finally:
            killed.set()
        with pytest.raises(NodeLostError):
            command.result()
        results = batch.result()
    assert victim in nodes.values()
    for item, result in enumerate(results):
        assert type(result) is NodeLostError if nodes[item] == victim else result == str(6 * item)

    with Sandbox.open("agent", fleet=fleet) as resumed:
        assert resumed.node != victim
        assert (resumed.eval("x").value, resumed.files.read_text("/log")) == ("7", "once\n")
        assert resumed.run("md5sum /work").stdout == digest

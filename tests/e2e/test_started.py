"""Sandboxes that keep running, as the command line and the Python package use them."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import time

import pytest

import thaw
import thaw.aio
from harness import eventually, helpers_of

numbers = itertools.count()
# Python's own HTTP server takes long to load in the lab.
SERVER = """
import socket, threading
def serve(listener):
    while True:
        with listener.accept()[0] as client:
            client.sendall(open("/srv/page", "rb").read())
open("/srv/page", "w").write("first")
threading.Thread(target=serve, args=[socket.create_server(("", 8000))], daemon=True).start()
"""
FROM_WHEN = r"as it was at \d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


@pytest.fixture(scope="module")
def original(cli):
    cli("create", "started-original", "--workdir", "/srv", status=0)
    cli("eval", "started-original", SERVER, status=0)
    yield "started-original"
    cli("rm", "started-original", status=0)


@pytest.fixture
def box(cli, original):
    """Not yet started. Its copies are named after it, and removed with it."""
    name = f"started-{next(numbers)}"
    cli("fork", original, name, status=0)
    yield name
    cli("rm", "--force", name, f"{name}-copy", status=0)


def sh(script):
    return "--", "sh", "-c", script


def listed(cli, name):
    return next(entry for entry in json.loads(cli("ls", "--json").stdout) if entry["name"] == name)


def start_published(cli, name, *options):
    result = cli("start", name, "--publish", "0:8000", "--json", *options, status=0)
    port = json.loads(result.stdout)["ports"][0]["host"]
    assert result.stderr == f"thaw: 127.0.0.1:{port} leads to port 8000 of the guest\n"
    return port


def page(port):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        return connection.makefile().read()


def helper_of(name, program):
    """The pid, or None."""
    return min(helpers_of(thaw.Store().holder(name).holder_pid, program), default=None)


def test_a_day_of_work(cli, box, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    port = start_published(cli, box, "--mount", f"{project}:/src:rw", "--workdir", "/src")
    assert page(port) == "first"

    detached = cli("exec", box, "--detach", *sh("sleep 0.2; echo late >note"), status=0)
    assert detached.stderr == ""
    eventually(lambda: (project / "note").exists())

    # Two commands at once, of which neither can end without the other.
    with cli.start("exec", box, "--", "head", "-c", "1000000", "/dev/zero") as producer:
        assert cli("exec", box, "--", "wc", "-c", stdin=producer.stdout).stdout == "1000000\n"

    with cli.start("exec", box, *sh("echo up; cat"), stdin=subprocess.PIPE) as shell:
        assert shell.stdout.readline() == "up\n"
        (tmp_path / "page").write_text("second")
        cli("cp", tmp_path / "page", f"{box}:/srv/page", status=0)
        assert page(port) == "second"
        cli("fork", box, f"{box}-copy", status=0)
        assert shell.communicate("still here")[0] == "still here"
    assert cli("exec", f"{box}-copy", "--", "cat", "/srv/page", "note").stdout == "secondlate\n"

    line = next(line for line in cli("ls").stdout.splitlines() if line.startswith(f"{box} "))
    assert re.search(rf"  running, up \d+[sm], using [\d.]+[KM], ports {port}:8000$", line)
    assert cli("stop", box, status=0).stderr == ""
    assert listed(cli, box)["state"] == "stopped"
    with pytest.raises(ConnectionRefusedError):
        page(port)
    assert cli("exec", box, "--", "cat", "/srv/page", status=0).stdout == "second"


def test_a_client_that_connects_as_soon_as_the_port_opens_is_served(cli, box):
    """The guest aborts the connections of its last life, and must not count this one as theirs."""
    port = start_published(cli, box)
    cli("stop", box, status=0)
    with cli.start("start", box, f"--publish={port}:8000") as starting:
        answer = None
        while answer is None and starting.poll() in (None, 0):
            with contextlib.suppress(ConnectionRefusedError):
                answer = page(port)
    assert answer == "first"


def test_notices_of_a_sandbox_that_is_not_started_point_to_start(cli, box):
    result = cli("exec", box, "--publish", "0:8000", "--detach", "--", "sleep", "99", status=0)
    assert len(re.findall(rf"only while .*thaw start {box}", result.stderr)) == 2
    with thaw.Store().lock(box):
        waiting = cli("exec", box, "--wait", "1s", "--", "true", status=125)
    assert f"after 'thaw start {box}', commands run side by side" in waiting.stderr


def test_an_idle_sandbox_is_woken_by_a_connection_or_a_command(cli, box, tmp_path):
    (tmp_path / "note").write_text("shared")
    port = start_published(cli, box, "--idle", "2s", "--mount", f"{tmp_path}/note:/note")
    eventually(lambda: listed(cli, box)["state"] == "asleep")
    assert helper_of(box, "thaw-vmm") is None
    assert page(port) == "first"
    eventually(lambda: listed(cli, box)["state"] == "asleep")
    # A command that is silent for longer keeps it awake.
    result = cli("exec", box, *sh("sleep 3; cat /note"), status=0)
    assert (result.stdout, result.stderr) == ("shared", "")


def test_it_is_saved_only_when_it_has_changed(cli, box, thaw_home):
    def saves_during(seconds):
        with open(thaw_home / "names" / box / "state") as state:
            time.sleep(seconds)
            return os.fstat(state.fileno()).st_nlink == 0

    cli("start", box, "--save-every", "200ms", status=0)
    work = "sleep 1; until [ $((i += 1)) = 2000 ]; do :; done; echo done >note"
    pid = cli("exec", box, "--detach", *sh(work), status=0).stdout.strip()
    cli("attach", box, pid, status=0)
    eventually(lambda: not saves_during(3))
    cli("stop", "--discard", box, status=0)
    assert cli("exec", box, "--", "cat", "note").stdout == "done\n"


@pytest.mark.parametrize("victim", ["thaw-holder", "thaw-vmm"])
def test_after_a_kill_it_comes_back_as_last_saved_and_says_from_when(cli, box, victim):
    port = start_published(cli, box, "--save-every", "1h")
    cli("exec", box, "--label", "saved=yes", *sh("printf saved >page"), status=0)
    with cli.start("exec", box, *sh("printf lost >page; echo; sleep 999")) as command:
        command.stdout.readline()
        os.kill(helper_of(box, victim) or listed(cli, box)["holder_pid"], signal.SIGKILL)
        assert command.wait() == 125
        assert re.search("holder of .* has died|monitor", command.stderr.read())
    result = cli("exec", box, "--", "cat", "page", status=0)
    assert result.stdout == "saved"
    assert re.fullmatch(rf"thaw: .*{FROM_WHEN}.*\n", result.stderr)
    if victim == "thaw-vmm":
        assert page(port) == "saved"


def test_a_killed_gateway_is_replaced_and_nothing_is_lost(cli, box):
    port = start_published(cli, box)
    cli("exec", box, *sh("printf unsaved >page"), status=0)
    os.kill(helper_of(box, "thaw-gateway"), signal.SIGKILL)
    eventually(lambda: "was replaced" in cli("exec", box, "--", "true", status=0).stderr)
    assert page(port) == "unsaved"


def test_a_killed_file_server_is_replaced_and_an_overlay_keeps_its_changes(cli, box, tmp_path):
    (tmp_path / "note").write_text("host ")
    cli("start", box, f"--mount={tmp_path}:/src:overlay", status=0)
    cli("exec", box, *sh("printf guest >/src/own"), status=0)
    os.kill(helper_of(box, "thaw-share"), signal.SIGKILL)
    eventually(
        lambda: "/src died and was replaced" in cli("exec", box, "--", "true", status=0).stderr
    )
    assert cli("exec", box, "--", "cat", "/src/note", "/src/own").stdout == "host guest"

    # Neither giving the same mount again, nor doing without it for a while, loses anything.
    server = helper_of(box, "thaw-share")
    again = f"--mount={tmp_path}/.://src/:overlay"
    assert cli("exec", box, again, "--", "cat", "/src/own").stdout == "guest"
    assert helper_of(box, "thaw-share") == server
    assert cli("exec", box, "--no-mounts", "--", "ls", "/src", status=0).stdout == ""
    assert cli("exec", box, again, "--", "cat", "/src/own").stdout == "guest"


def test_a_shutdown_that_signals_every_process_saves_it(cli, box):
    start_published(cli, box)
    cli("exec", box, *sh("printf kept >page"), status=0)
    os.killpg(os.getpgid(listed(cli, box)["holder_pid"]), signal.SIGTERM)
    eventually(lambda: listed(cli, box)["state"] != "running")
    result = cli("exec", box, "--no-network", "--", "cat", "page", status=0)
    assert result.stdout == "kept"
    assert "as it was" not in result.stderr


def test_bad_input_gets_one_line_and_changes_nothing(cli, box):
    def refused(*words):
        result = cli(*words, status=125)
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        publish = f"--publish={taken.getsockname()[1]}:8000"
        assert "in use" in refused("start", box, publish)
        assert "No such file" in refused("start", box, "--mount", "/no/such:/src")
        assert "/proc" in refused("start", box, "--mount", "/usr:/proc")
        assert "above 0" in refused("start", box, "--save-every", "0")
        assert "--audit" in refused("start", box, "--observe")
        assert "nobody" in refused("start", "nobody")
        assert listed(cli, box)["state"] == "stopped"
        assert "is not started" in cli("stop", box, status=0).stderr

        port = start_published(cli, box)
        assert "in use" in refused("exec", box, publish, "--", "true")
    assert "running already" in cli("start", box, status=0).stderr
    assert "stop it" in refused("start", box, "--idle", "1m")
    assert "only when it is started" in refused("exec", box, "--lifetime", "1h", "--", "true")
    assert f"thaw stop {box}" in refused("rm", box)
    assert f"thaw stop {box}" in refused("reboot", box)
    assert page(port) == "first"


def test_python_joins_it_by_name(cli, box, tmp_path):
    store = thaw.Store()
    log = tmp_path / "log"
    store.start(box, save_every="1h", env={"FROM_START": "1"}, audit=log)
    assert store.stat(box).run_state == thaw.RunState.STARTED
    assert (store.holder(box).save_every, store.holder(box).ports) == (3600, {})
    with thaw.Sandbox.join(box) as one, thaw.Sandbox.open(box, env={"OWN": "2"}) as other:
        assert one.joined
        assert other.joined
        one.eval("x = 6")
        assert other.eval("x * 7").value == "42"
        assert other.run("echo $FROM_START$OWN").stdout == "12\n"
        assert one.run("echo $FROM_START$OWN").stdout == "1\n"
        one.files.write("/srv/mine", "a")
        one.snapshot(f"{box}-copy")
        one.files.write("/srv/mine", "b")
        with other.fork()[0] as copy:
            assert not copy.joined
            assert copy.files.read_text("/srv/mine") == "b"
        store.reset(box, f"{box}-copy", timeout=0)
        assert other.files.read_text("/srv/mine") == "a"
        one.flush_audit()
    assert "/srv/mine" in log.read_text()

    async def use():
        async with thaw.aio.join_sandbox(box) as joined:
            return (await joined.eval("x")).value

    assert asyncio.run(use()) == "6"
    store.stop(box)
    with pytest.raises(thaw.NotFoundError, match="not started"):
        thaw.Sandbox.join(box)


def test_python_shares_folders_with_it(box, tmp_path):
    (tmp_path / "code").write_text("old\n")
    overlay = thaw.Mount(str(tmp_path), "/src", thaw.MountMode.OVERLAY)
    thaw.Store().start(box, mounts=[thaw.Mount(tmp_path, "/data")])
    with thaw.Sandbox.join(box) as joined:
        joined.mount(thaw.Mount(tmp_path, "/src", "overlay"))
        joined.unmount("/data")
        assert joined.mounts() == [overlay]
        joined.files.write("/src/code", "new\n")
        assert joined.diff().endswith(b"-old\n+new\n")
        assert (tmp_path / "code").read_text() == "old\n"
        assert joined.apply() == ["M code"]
    assert (tmp_path / "code").read_text() == "new\n"


def test_an_mcp_server_works_beside_other_commands(cli, box, tmp_path):
    def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": next(numbers), "method": method, "params": params}
        print(json.dumps(request), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())["result"]

    def tool(name, **arguments):
        return ask("tools/call", name=name, arguments=arguments)["content"][0]["text"]

    cli("start", box, status=0)
    with cli.start("mcp", box, f"--mount={tmp_path}:/src:overlay", stdin=subprocess.PIPE) as server:
        greeting = ask("initialize", protocolVersion="2025-06-18", capabilities={})
        assert "/src is shared by the user" in greeting["instructions"]
        assert "show_changes" in [one["name"] for one in ask("tools/list")["tools"]]
        assert tool("show_changes") == "[no changes]"
        tool("write_file", path="/src/idea", content="mine\n")
        assert cli("exec", box, "--", "cat", "/src/idea").stdout == "mine\n"
        assert "+mine" in tool("show_changes")
    assert listed(cli, box)["state"] == "running"
    assert list(tmp_path.iterdir()) == []


def test_files_are_copied_while_an_mcp_client_is_connected(cli, tmp_path):
    def use(tool, **arguments):
        params = {"name": tool, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        print(json.dumps(request), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())["result"]["content"][0]["text"]

    cli("create", "agents", status=0)
    (tmp_path / "in").write_text("given")
    server = cli.start("mcp", "agents", "--audit", tmp_path / "log", stdin=subprocess.PIPE)
    use("write_file", path="/out", content="made")
    cli("cp", "agents:/out", tmp_path / "out", "--wait", "0", status=0)
    cli("cp", tmp_path / "in", "agents:/in", "--wait", "0", status=0)
    assert (use("read_file", path="/in"), (tmp_path / "out").read_text()) == ("given", "made")
    reboot = "import ctypes; ctypes.CDLL(None).reboot(0x01234567)"
    assert "rollback brings it back" in use("run_python", code=reboot)
    assert "rolled back" in use("rollback", name="start")
    assert "No such file" in use("read_file", path="/out")
    cli("cp", tmp_path / "in", "agents:/in", "--wait", "0", status=0)

    server.kill()
    server.communicate()
    with thaw.Store() as store:
        eventually(lambda: store.stat("agents").run_state == thaw.RunState.STOPPED)
    assert cli("fs", "read", "agents", "/in", status=0).stdout == "given"
    assert "file_create" in (tmp_path / "log").read_text()
    cli("rm", "agents", "mcp-start-agents", status=0)

"""Labs that outlast a command: one that the next reuses, and the one for started sandboxes.

All of it runs in a network namespace with no way out, since a shared lab has a network card.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import Cli, eventually
from namespace import Namespace

PORT = 8123
ECHO_SERVER = f"nc -lk {PORT} </dev/null >/root/heard"


class LabCli(Cli):
    def __init__(self, namespace):
        super().__init__()
        self.namespace = namespace

    def _options(self, arguments, env=None, **options):
        made = super()._options(arguments, env={"THAW_LAB": "always", **(env or {})}, **options)
        return {**made, "args": [*self.namespace.enter, *made["args"]]}


@pytest.fixture(scope="module")
def cli():
    with contextlib.closing(Namespace()) as namespace:
        yield LabCli(namespace)


@pytest.fixture(scope="module")
def labs(cli, thaw_home):
    cli("create", "resident", status=0)
    return thaw_home / f"labs-{os.geteuid()}"


def keeper_of(path):
    """The process that has the socket, which the caller that made it handed on."""
    wanted = f"\0{path.parent}\0{path.name}\0"
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if wanted in (process / "cmdline").read_text():
                return int(process.name)
    return None


def is_free(cli, port):
    with cli.namespace.new_socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return True
    return False


def test_the_next_command_has_the_same_lab_and_sees_every_change(cli, labs, tmp_path):
    keeper = keeper_of(labs / "offline-4096M-1")
    assert keeper
    for word in ("one", "two"):
        (tmp_path / "word").write_text(word)
        (tmp_path / word).touch()
        line = ["--mount", ".:/src", "--env", "WORD", "--", "sh", "-c"]
        line += ["cat /src/word; ls /src/$WORD; cat; exit 3"]
        result = cli("run", *line, cwd=tmp_path, env={"WORD": word}, input="typed", status=3)
        assert result.stdout == f"{word}/src/{word}\ntyped"
    assert keeper_of(labs / "offline-4096M-1") == keeper


def test_a_killed_command_takes_its_lab_and_its_lock_along(cli, labs):
    with cli.start("exec", "resident", "--", "sh", "-c", "echo ready; sleep 600") as running:
        assert running.stdout.readline() == "ready\n"
        running.kill()
    eventually(lambda: not keeper_of(labs / "offline-4096M-1"))
    cli("exec", "resident", "--wait", "30s", "--", "true", status=0)


def test_a_killed_keeper_is_replaced(cli, labs):
    cli("run", "--", "true", status=0)
    os.kill(keeper_of(labs / "offline-4096M-1"), signal.SIGKILL)
    eventually(lambda: not keeper_of(labs / "offline-4096M-1"))
    cli("run", "--", "true", env={"THAW_LAB_KEEP": "1s"}, status=0)
    eventually(lambda: not (labs / "offline-4096M-1").exists())


def test_no_lab_is_kept_for_no_time(cli, labs):
    shutil.rmtree(labs)
    eventually(lambda: not keeper_of(labs / "offline-4096M-1"))
    cli("run", "--", "true", env={"THAW_LAB_KEEP": "0"}, status=0)
    assert not labs.exists()
    refusal = cli("run", "--", "true", env={"THAW_LAB_KEEP": "long"}, status=125).stderr
    assert "THAW_LAB_KEEP: 'long'" in refusal


def test_a_lab_that_cannot_start_says_why_once(cli, labs):
    variables = {"THAW_LAB_CPU": "+avx2"}
    lines = cli("run", "--", "true", env=variables, status=125).stderr.splitlines()
    assert len(lines) == 2 and "THAW_LAB_CPU is '+avx2'" in lines[1]


def test_a_started_sandbox_keeps_its_lab_and_its_port(cli, labs):
    brief = {"THAW_LAB_KEEP": "0"}
    with cli.namespace.new_socket() as taken:
        taken.bind(("127.0.0.1", PORT))
        taken.listen()
        refusal = cli("start", "resident", "--publish", PORT, status=125).stderr
        assert f"cannot listen on port {PORT}: Address already in use" in refusal
    cli("start", "resident", "--publish", PORT, env=brief, status=0)
    cli("exec", "resident", "--detach", "--", "sh", "-c", ECHO_SERVER, env=brief, status=0)

    def is_heard():
        with contextlib.suppress(OSError), cli.namespace.connect(("127.0.0.1", PORT)) as client:
            client.sendall(b"hello\n")
        return "hello" in cli("fs", "read", "resident", "/root/heard").stdout

    eventually(is_heard)
    (entry,) = [one for one in json.loads(cli("ls", "--json").stdout) if one["name"] == "resident"]
    assert (entry["state"], entry["ports"]) == ("running", [{"host": PORT, "guest": PORT}])

    script = "echo ready; cat"
    with cli.start("exec", "resident", "--", "sh", "-c", script, stdin=subprocess.PIPE) as beside:
        assert beside.stdout.readline() == "ready\n"
        cli("snapshot", "resident", "while-running", status=0)
        beside.kill()
    eventually(lambda: cli("exec", "resident", "--", "pgrep", "-x", "cat").returncode == 1)

    elsewhere = Cli()("exec", "resident", "--", "true", env={"THAW_LAB": "always"}, status=125)
    assert "started with other groups, namespaces" in elsewhere.stderr

    cli("stop", "resident", env=brief, status=0)
    eventually(lambda: is_free(cli, PORT) and not keeper_of(labs / "shared"))
    assert "hello" in cli("run", "--from", "while-running", "--", "cat", "/root/heard").stdout


def test_a_sandbox_too_large_for_the_shared_lab_is_refused_at_once(cli, labs):
    cli("start", "resident", status=0)
    line = ["run", "--from", "resident", "--cold", "--memory", "8G", "--", "true"]
    assert "at most 7G" in cli(*line, status=125).stderr
    cli("rm", "--force", "resident", status=0)

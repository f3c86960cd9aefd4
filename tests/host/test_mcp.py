"""`thaw mcp`, driven by the official SDK's client, and by hand where that would not misbehave.

The client stays on the host, as a user's does; the server moves to the lab by itself if it must.
"""

import base64
import json
import os
import re
import subprocess

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client

LIMIT = 2048
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@pytest.fixture(scope="module")
def client(cli):
    """A function that calls a method of the SDK's client."""
    server = StdioServerParameters(
        command=str(cli.path),
        args=["mcp", "--env", "GREETING=hello", "--max-reply", str(LIMIT)],
        env={name: value for name, value in os.environ.items() if name != "THAW_LAB"},
    )
    with start_blocking_portal() as portal:
        with portal.wrap_async_context_manager(Client(stdio_client(server))) as connected:
            yield lambda method, *arguments: portal.call(getattr(connected, method), *arguments)


@pytest.fixture
def tool(client):
    """A function that calls a tool, and returns the text of its result."""

    def call(tool_name, /, fails=False, **arguments):
        result = client("call_tool", tool_name, arguments)
        assert result.is_error == fails, result
        return result.content[0].text

    return call


def test_the_tools_are_listed(client):
    assert [tool.name for tool in client("list_tools").tools] == [
        *("run_command", "run_python", "read_file", "write_file", "list_files"),
        *("checkpoint", "rollback"),
    ]


def test_commands(tool):
    assert tool("run_command", command="echo $GREETING; pwd >&2", workdir="/usr") == "hello\n/usr\n"
    assert tool("run_command", command="echo no; exit 3", fails=True) == "no\n[exit status 3]"
    assert "timed out" in tool("run_command", command="sleep 999", timeout_seconds=0.5, fails=True)
    pid = re.search(r"pid (\d+)", tool("run_command", command="sleep 999", background=True))[1]
    assert tool("run_command", command=f"kill {pid}") == "[no output]"
    assert tool("run_command", command=r"printf 'a\377\0b'") == "a\ufffd\0b"


def test_python_keeps_variables_and_returns_figures(client, tool):
    tool("run_python", code="x = 6")
    assert "ZeroDivisionError" in tool("run_python", code="x / 0", fails=True)
    assert tool("run_python", code="print('so', end=''); x * 7") == "so\n42"
    code = f"class Figure:\n  def _repr_png_(self): return {PNG!r}\nFigure()"
    image = client("call_tool", "run_python", {"code": code}).content[-1]
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)


def test_long_output_is_cut_with_a_note(tool):
    text = tool("run_python", code="print('<' + '€' * 100000 + '>')")
    head, left_out, tail = re.fullmatch(
        r"(<€+)\n\[output cut: (\d+) of 300003 bytes left out\]\n(€+>\n)", text
    ).groups()
    assert len((head + tail).encode()) == 300003 - int(left_out) <= LIMIT


def test_files(client, tool):
    tool("write_file", path="/srv/new/note", content="€" * 1000)
    tool("write_file", path="/srv/new/note", content="end", append=True)
    first, offset = re.fullmatch(
        r"(€+)\n\[cut: .* (\d+)\]", tool("read_file", path="/srv/new/note")
    ).groups()
    assert first + tool("read_file", path="/srv/new/note", offset=int(offset)) == "€" * 1000 + "end"
    assert tool("list_files", path="/srv/new").split() == ["-rw-r--r--", "3003", "note"]
    assert "not text" in tool("read_file", path="/dev/zero", fails=True)
    tool("run_python", code=f"open('/srv/a.png', 'wb').write({PNG!r})")
    (image,) = client("call_tool", "read_file", {"path": "/srv/a.png"}).content
    assert base64.b64decode(image.data) == PNG


def test_no_tool_reaches_the_hosts_files(tool, tmp_path):
    private = tmp_path / "private"
    private.write_text("the host's")
    assert "No such file" in tool("read_file", path=str(private), fails=True)
    assert "No such file" in tool("list_files", path=str(tmp_path), fails=True)
    tool("write_file", path=str(private), content="the guest's")
    assert private.read_text() == "the host's"


def test_rollback_undoes_files_and_variables_and_even_a_crash(tool):
    look = "state, open('/srv/state').read()"
    tool("run_python", code="state = 1; open('/srv/state', 'w').write('one')")
    tool("checkpoint", name="../any name")
    tool("run_python", code="state = 2; open('/srv/state', 'w').write('two')")
    tool("checkpoint")
    tool("rollback", name="../any name")
    assert tool("run_python", code=look) == "(1, 'one')"

    power_off = "import ctypes; ctypes.CDLL(None).reboot(0x01234567)"
    assert "rollback brings it back" in tool("run_python", code=power_off, fails=True)
    tool("rollback")
    assert tool("run_python", code=look) == "(2, 'two')"
    assert "no checkpoint 'python'" in tool("rollback", name="python", fails=True)
    tool("rollback", name="start")
    assert "NameError" in tool("run_python", code=look, fails=True)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({}, "'command' is required"),
        ({"command": 5}, "'command' must be a string"),
        ({"command": "true\0; false"}, "NUL"),
        ({"command": "true", "timeout_seconds": -1}, "negative"),
        ({"command": "true", "allow": "*"}, "no argument 'allow'"),
    ],
)
def test_bad_arguments_are_explained_to_the_model(tool, arguments, reason):
    assert reason in tool("run_command", fails=True, **arguments)


def call(number, name, **arguments):
    params = {"name": name, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}


def test_a_rude_client_of_a_named_sandbox(cli, monkeypatch):
    monkeypatch.delenv("THAW_LAB")
    cli("create", "box", status=0)
    names = {entry["name"] for entry in json.loads(cli("ls", "--json").stdout)}
    server = cli.start("mcp", "box", stdin=subprocess.PIPE)

    def exchange(*messages):
        for message in messages:
            print(message if isinstance(message, str) else json.dumps(message), file=server.stdin)
        server.stdin.flush()
        return json.loads(server.stdout.readline())

    assert exchange("{not json")["error"]["code"] == -32700
    assert exchange("", "[]")["error"]["code"] == -32600
    assert exchange({"id": "a", "method": "nothing"})["error"]["code"] == -32601
    assert exchange(call(1, "nothing"))["error"]["code"] == -32602
    older = {"id": 2, "method": "initialize", "params": {"protocolVersion": "2024-11-05"}}
    assert exchange(older)["result"]["protocolVersion"] == "2024-11-05"

    assert exchange(call(3, "checkpoint"))["result"]["isError"] is False
    endless = call(4, "run_command", command="sleep 9999", timeout_seconds=9999)
    assert exchange(endless, {"id": 5, "method": "ping"})["id"] == 5
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 4}}
    assert exchange(cancel, call(6, "write_file", path="/kept", content="yes"))["id"] == 6

    assert (server.communicate()[0], server.returncode) == ("", 0)
    assert cli("fs", "read", "box", "/kept", status=0).stdout == "yes"
    assert {entry["name"] for entry in json.loads(cli("ls", "--json").stdout)} == names

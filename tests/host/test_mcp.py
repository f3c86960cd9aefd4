"""`thaw mcp`, driven by the official SDK's client, and by hand where that would not misbehave.

tests/unit/mcp_protocol_test.c has the finer points of JSON-RPC.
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

from harness import eventually

LIMIT = 2048
POWER_OFF = "import ctypes; ctypes.CDLL(None).reboot(0x01234567)"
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
        *("run_command", "read_background", "stop_background", "run_python"),
        *("read_file", "write_file", "edit_file", "list_files", "search_files"),
        *("checkpoint", "rollback"),
    ]


def test_commands(tool):
    assert tool("run_command", command="echo $GREETING; pwd >&2", workdir="/usr") == "hello\n/usr\n"
    assert tool("run_command", command="echo no; exit 3", fails=True) == "no\n[exit status 3]"
    assert "timed out" in tool("run_command", command="sleep 999", timeout_seconds=0.5, fails=True)
    pid = re.search(r"pid (\d+)", tool("run_command", command="sleep 999", background=True))[1]
    assert tool("run_command", command=f"kill {pid}") == "[no output]"
    assert tool("run_command", command=r"printf 'a\377\0b'") == "a\ufffd\0b"


def test_a_command_is_any_text_up_to_its_limit(tool):
    assert tool("run_command", command="wc -c <<'END'\n" + "€" * 90_000 + "\nEND") == "270001\n"
    assert "-x: command not found" in tool("run_command", command="-x", fails=True)
    assert "at most 1 MiB" in tool("run_command", command="#" * ((1 << 20) + 1), fails=True)
    look = "read -r line </proc/$$/cmdline; [[ $line != *needle* ]] && echo ${!THAW_*} hidden"
    assert tool("run_command", command=look) == "hidden\n"


def test_background_commands_end_when_killed_or_timed_out(tool):
    def start(command, **more):
        return re.search(r"\d+", tool("run_command", command=command, background=True, **more))[0]

    timed = start("sleep 999", timeout_seconds=0.5)
    script = "(echo $BASHPID >/srv/pid; exec sleep 999) && true"
    wait = "until [ -s /srv/pid ]; do sleep 0.1; done"
    gone = f"while [ -e /proc/{timed} -o -e /proc/$(</srv/pid) ]; do sleep 0.1; done; echo gone"
    assert tool("run_command", command=f"{wait}; kill {start(script)}; {gone}") == "gone\n"


def test_a_background_command_is_read_and_stopped(tool):
    script = "trap '' TERM; echo one; >/srv/begun; until [ -e /srv/go ]; do sleep 0.1; done; "
    script += "echo two; >/srv/went; sleep 998"
    pid = int(re.search(r"\d+", tool("run_command", command=script, background=True))[0])
    assert f"{pid} running: trap '' TERM; echo one" in tool("read_background")
    tool("run_command", command="until [ -e /srv/begun ]; do sleep 0.1; done")
    assert (
        eventually(lambda: tool("read_background", pid=pid).removesuffix("[still running]"))
        == "one\n"
    )
    tool("run_command", command=">/srv/go; until [ -e /srv/went ]; do sleep 0.1; done")
    assert tool("stop_background", pid=pid) == "two\n[exit status 143]"
    tool("run_command", command="while pgrep -fx 'sleep 998'; do sleep 0.1; done")
    assert "no background command" in tool("read_background", pid=pid, fails=True)
    pid = int(re.search(r"\d+", tool("run_command", command="echo done", background=True))[0])
    assert tool("read_background", pid=pid, wait_seconds=300) == "done\n[exit status 0]"


def test_an_edit_replaces_exactly_one_piece(tool):
    def edit(old, new, **more):
        return tool("edit_file", path="/srv/code", old_text=old, new_text=new, **more)

    tool("write_file", path="/srv/code", content="\ufeffa = 1\r\nb = 1\r\nc = é\r\n")
    tool("run_command", command="chmod 750 /srv/code")
    assert "2 times, at lines 1, 2" in edit("= 1", "= 2", fails=True)
    assert "not in the file" in edit("a  = 1", "", fails=True)
    assert "is empty" in edit("", "x", fails=True)
    assert edit("b = 1\nc", "b = 1\n\n$d") == "[replaced at line 2]"
    assert edit("1", "11", replace_all=True) == "[replaced at lines 1, 2]"
    assert tool("read_file", path="/srv/code") == "\ufeffa = 11\r\nb = 11\r\n\r\n$d = é\r\n"
    assert tool("run_command", command="stat -c %a /srv/code") == "750\n"


def test_a_file_is_read_by_lines(tool):
    def read(**lines):
        return tool("read_file", path="/srv/lines", **lines)

    tool("run_command", command="{ seq 50000; printf '%3000s\\nlast' x; } >/srv/lines")
    expected = " 40000\t40000\n 40001\t40001\n[the file goes on at line 40002]"
    assert read(start_line=40000, line_count=2) == expected
    *_, last, note = read(start_line=1).splitlines()
    assert note == f"[the file goes on at line {int(last.split()[0]) + 1}]"
    assert read(start_line=50001) == "[line 50001 is too long; read it by offset, from 288894]"
    assert read(start_line=50002) == " 50002\tlast"
    assert read(start_line=50003) == "[the file has 50002 lines]"


def test_files_are_searched_with_or_without_ripgrep(tool):
    def search(pattern, **more):
        return tool("search_files", pattern=pattern, path="/srv/tree", **more)

    for name in ("a.py", "in/b c.txt", ".git/d.py"):
        tool("write_file", path=f"/srv/tree/{name}", content="one\n-f(x); $(Two)\n")
    for hide in ("true", "mv /usr/bin/rg /srv"):
        tool("run_command", command=hide)
        assert search("^o(ne|ff)", glob="*.py") == "/srv/tree/a.py:1:one\n"
        found = search("-f(x); $(two", literal=True, ignore_case=True, glob="b c*")
        assert found == "/srv/tree/in/b c.txt:2:-f(x); $(Two)\n"
        assert search("two") == "[nothing matches]"
    tool("run_command", command="mv /srv/rg /usr/bin")
    assert "regex parse error" in search("(", fails=True)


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


def test_a_tilde_is_the_home_directory(tool):
    tool("write_file", path="~/notes/a", content="here")
    assert tool("run_command", command="pwd; cat a", workdir="$HOME/notes") == "/root/notes\nhere"
    assert tool("list_files", path="~root/notes").endswith(" a")
    assert "cannot open ~;id" in tool("read_file", path="~;id", fails=True)


def test_a_fifo_is_refused_at_once(tool):
    tool("run_command", command="mkfifo /srv/fifo && ln -s fifo /srv/link")
    assert "is a FIFO" in tool("read_file", path="/srv/link", fails=True)
    assert "is a FIFO" in tool("write_file", path="/srv/fifo", content="x", fails=True)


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

    assert "rollback brings it back" in tool("run_python", code=POWER_OFF, fails=True)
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


def message(method, params, **more):
    return {"jsonrpc": "2.0", "method": method, "params": params, **more}


def call(number, name, /, **arguments):
    return message("tools/call", {"name": name, "arguments": arguments}, id=number)


def cancel(number):
    return message("notifications/cancelled", {"requestId": number})


def test_a_rude_client_of_a_named_sandbox(cli, monkeypatch):
    monkeypatch.delenv("THAW_LAB")
    cli("create", "box", status=0)
    names = {entry["name"] for entry in json.loads(cli("ls", "--json").stdout)}
    server = cli.start("mcp", "box", stdin=subprocess.PIPE)

    def exchange(*messages):
        server.stdin.writelines(json.dumps(one) + "\n" for one in messages)
        server.stdin.flush()
        return json.loads(server.stdout.readline())

    def text(*messages):
        return exchange(*messages)["result"]["content"][0]["text"]

    assert exchange(call(1, "nothing"))["error"]["code"] == -32602
    older = message("initialize", {"protocolVersion": "2024-11-05"}, id=2)
    assert exchange(older)["result"]["protocolVersion"] == "2024-11-05"

    assert text(call(3, "write_file", path="/saved", content="x")) == "[wrote 1 bytes]"
    assert "only commands there" not in cli("fs", "read", "box", "/saved", "--wait", "0").stderr
    assert "rollback brings it back" in text(call(4, "run_python", code=POWER_OFF))
    assert text(call(5, "rollback", name="start")) == "[rolled back to 'start']"
    assert "No such file" in text(call(6, "read_file", path="/saved"))

    assert exchange(call(7, "checkpoint"))["result"]["isError"] is False
    endless = call(8, "run_command", command="sleep 9999", timeout_seconds=9999)
    assert exchange(endless, message("ping", {}, id=9))["id"] == 9
    silent = call(11, "read_file", path="/dev/ptmx")
    assert exchange(cancel(8), call(10, "list_files", path="/srv"), silent)["id"] == 10
    assert exchange(cancel(11), call(12, "write_file", path="/kept", content="yes"))["id"] == 12

    assert (server.communicate()[0], server.returncode) == ("", 0)
    assert cli("fs", "read", "box", "/kept", status=0).stdout == "yes"
    assert {entry["name"] for entry in json.loads(cli("ls", "--json").stdout)} == names


@pytest.mark.soak
def test_the_operators_timeout_ends_a_read(cli, monkeypatch):
    monkeypatch.delenv("THAW_LAB")
    request = json.dumps(call(1, "read_file", path="/dev/ptmx"))
    assert "timed out after 20 s" in cli("mcp", "--timeout", "20s", input=request, status=0).stdout

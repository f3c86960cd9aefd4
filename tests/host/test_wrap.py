"""`thaw wrap` as a client's configuration runs it, with the official client and a small server.

tests/unit/wrap_messages_test.c has the finer points of messages, tests/e2e/test_wrap_life.py the
ways to end, and tests/e2e/test_mcp_servers.py the reference servers.
"""

import hashlib
import json
import sys

import pytest

from harness import CHECKOUT
from mcp_client import connect, logged
from world import RESOLVER

API = "api.example.com"
VALUE = "sk-live-7f3a9c1e5b2d4086"
LONG = "é€x" * 100_000
SERVER = """
import json, os, subprocess, sys
def echo(text):
    return os.environ["GREETING"] + text
def shell(script):
    return subprocess.getoutput(f"exec </dev/null; {script}")
print("a banner", flush=True)
for request in map(json.loads, sys.stdin):
    method, params = request["method"], request.get("params", {})
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if method == "initialize":
        about = {"name": "small", "version": "1"}
        version = params["protocolVersion"]
        reply = {"result": {"protocolVersion": version, "capabilities": {}, "serverInfo": about}}
    elif method == "tools/list":
        reply = {"result": {"tools": []}}
    elif method == "tools/call":
        text = globals()[params["name"]](**params["arguments"])
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("wrap")


@pytest.fixture(scope="module")
def call(cli, folder):
    """On any host the server runs in a lab with no network card, beside the sites of world.py."""
    lab = ["lab", "--user", "0", "--", "env", f"PYTHONPATH={CHECKOUT}/tests", sys.executable]
    lab += [CHECKOUT / "tests/e2b/lab_world.py", folder]
    options = ["--audit", folder / "log", "--env", "GREETING"]
    options += ["--resolver", RESOLVER, "--ca-file", folder / "ca.pem"]
    options += ["--allow", "www.example.com", "--secret", f"KEY@{API}"]
    command = [cli.path, *lab, cli.path, "wrap", *options, "--", "python3", "-c", SERVER]
    with connect(command, folder / "stderr", GREETING="hello ", KEY=VALUE, OTHER="hush") as call:
        yield call


def test_calls_are_answered_and_logged(call, cli, folder):
    for text in "hi", LONG:
        assert call("echo", text=text) == "hello " + text
    assert "a banner\n" in (folder / "stderr").read_text()
    short, long = logged(folder / "log", "tool_call", at_least=2)
    assert (short["source"], short["tool"], short["arguments"]) == ("host", "echo", '{"text":"hi"}')
    assert long["truncated"] and long["bytes"] == len(f'{{"text":"{LONG}"}}'.encode())
    assert "Tools called\n       2  echo\n" in cli("audit", folder / "log", status=0).stdout


def test_only_allowed_hosts_answer_and_a_denial_is_told_at_once(call, folder):
    assert call("shell", script="curl -s www.example.com other.example.org") == "hello"
    assert "thaw: denied other.example.org: no rule" in (folder / "stderr").read_text()


def test_a_secret_is_used_and_never_seen(call, folder):
    proof = call("shell", script=f'curl -sSH "Authorization: $KEY" https://{API}/proof')
    assert proof == hashlib.sha256(VALUE.encode()).hexdigest()
    assert call("shell", script="echo $KEY $OTHER") == "thaw-secret-KEY-placeholder"
    assert logged(folder / "log", "secret", at_least=1)[0]["name"] == "KEY"
    assert VALUE not in (folder / "log").read_text()


def test_it_moves_to_the_lab_by_itself_if_it_must(cli):
    message = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    result = cli("wrap", "--", "cat", input=json.dumps(message), env={"THAW_LAB": None}, status=0)
    assert json.loads(result.stdout) == message


def test_bad_options_leave_stdout_alone(cli):
    for words, cause in [
        ([], "no command to run"),
        (["--json", "--", "server"], "not of 'wrap'"),
        (["--secret", "UNSET_KEY@a.test", "--", "server"], "has no value"),
        (["--audit", "/absent/log", "--", "server"], "cannot write the behaviour log"),
    ]:
        result = cli("wrap", *words, status=125)
        assert cause in result.stderr and result.stdout == ""

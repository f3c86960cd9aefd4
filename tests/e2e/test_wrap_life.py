"""How `thaw wrap` starts and ends. The servers are shell scripts, which start quickly."""

import json
import signal
import subprocess

import pytest

CALL = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a"}})
ANSWER = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {}})
ANSWER_ONE = f"read -r line; echo '{ANSWER}'"


@pytest.fixture
def start(cli):
    """Gives a server that has answered one call, and then goes on with the rest of its script."""
    started = []

    def start(first, rest, *options):
        script = f"{first}; {ANSWER_ONE}; {rest}"
        process = cli.start("wrap", *options, "--", "sh", "-c", script, stdin=subprocess.PIPE)
        started.append(process)
        print(CALL, file=process.stdin, flush=True)
        assert process.stdout.readline() == ANSWER + "\n"
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def test_a_batch_and_the_servers_status(cli, tmp_path):
    log = tmp_path / "log"
    script = "echo noise; cat; exit 3"
    result = cli("wrap", "--audit", log, "sh", "-c", script, input=f"[{CALL},{CALL}]", status=3)
    assert json.loads(result.stdout) == [json.loads(CALL)] * 2
    assert result.stderr.endswith("noise\n")
    assert log.read_text().count('"source":"host","type":"tool_call","tool":"a"}') == 2


def test_a_missing_server(cli):
    result = cli("wrap", "--", "no-such-server", input=CALL, status=127)
    assert "no-such-server" in result.stderr and result.stdout == ""


def test_a_signal_reaches_the_server(start):
    process = start("trap 'exit 7' TERM", "sleep 999 & wait")
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 7


def test_a_late_answer_is_awaited_and_a_server_that_stays_is_ended(cli):
    script = f"sleep 6; {ANSWER_ONE}; exec sleep 999"
    result = cli("wrap", "--", "sh", "-c", script, input=CALL, status=0)
    assert result.stdout == ANSWER + "\n" and "thaw ended it" in result.stderr


@pytest.mark.slow
def test_a_stubborn_server_whose_client_has_crashed(start):
    process = start("trap '' TERM", "sleep 999")
    print(CALL, file=process.stdin, flush=True)
    process.stdout.close()
    assert process.wait() == 0
    assert "thaw ended it" in process.stderr.read()


@pytest.mark.soak
def test_a_large_message_each_way(cli):
    message = {**json.loads(CALL), "padding": {"text": "x" * (60 << 20)}}
    result = cli("wrap", "--", "cat", input=json.dumps(message), status=0)
    assert json.loads(result.stdout) == message

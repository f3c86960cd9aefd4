"""The server's sandboxes are ordinary started ones, which outlive it. It logs what happens."""

import http.client
import json
import re
import signal
import subprocess

import pytest

from harness import PATIENCE_SECONDS, eventually

SECRET = "a-value-for-no-log"


class Server:
    def __init__(self, cli, folder):
        self.cli = cli
        self.folder = folder

    def start(self):
        options = ["--key-file", self.folder / "key", "--audit-dir", self.folder / "audit"]
        options += ["--port", "0", "--no-network", "--pool", "1", "--log", self.folder / "log"]
        self.process = self.cli.start("serve", *options, stdout=subprocess.DEVNULL)
        ready = next(line for line in self.process.stderr if "listening" in line)
        self.port = int(re.search(r":(\d+) ", ready)[1])
        self.key = (self.folder / "key").read_text().strip()

    def stop(self, how):
        self.process.send_signal(how)
        self.process.communicate(timeout=PATIENCE_SECONDS)

    def call(self, method, path, body=None, headers=None):
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        link.request(method, path, json.dumps(body or {}), headers or {"X-API-Key": self.key})
        response = link.getresponse()
        content = response.read()
        link.close()
        assert response.status < 300, content
        return content and json.loads(content)


@pytest.fixture
def server(cli, tmp_path):
    server = Server(cli, tmp_path)
    server.start()
    yield server
    if server.process.poll() is None:
        server.stop(signal.SIGTERM)


def test_a_sandbox_is_reached_by_the_operator_and_survives_a_crash(cli, server, tmp_path):
    def names():
        listed = json.loads(cli("ls", "--json", status=0).stdout)
        return {entry["name"] for entry in listed if entry["name"].startswith("e2b-")}

    made = server.call("POST", "/sandboxes", {"timeout": 3600, "envVars": {"KEY": SECRET}})
    path, name = f"/sandboxes/{made['sandboxID']}", f"e2b-{made['sandboxID']}"
    token = {"E2b-Sandbox-Id": made["sandboxID"], "X-Access-Token": made["envdAccessToken"]}
    [spare] = names() - {name}
    cli("exec", name, "--", "sh", "-c", 'echo "\\"$KEY\\"" >/dev/shm/memory', status=0)

    server.stop(signal.SIGKILL)
    assert SECRET in cli("exec", name, "--", "cat", "/dev/shm/memory", status=0).stdout
    server.start()
    assert spare not in names()
    assert server.call("GET", path)["state"] == "running"
    assert server.call("GET", "/files?path=/dev/shm/memory", headers=token) == SECRET

    cli("stop", name, status=0)
    eventually(lambda: server.call("GET", path)["state"] == "paused")
    cli("start", name, status=0)
    server.call("POST", f"{path}/connect")
    assert server.call("GET", "/files?path=/dev/shm/memory", headers=token) == SECRET
    server.call("DELETE", path)
    server.stop(signal.SIGTERM)
    assert names() == set()

    log = (tmp_path / "log").read_text()
    events = [json.loads(line) for line in log.splitlines()]
    own = [event for event in events if event.get("sandbox") == made["sandboxID"]]
    states = [event["state"] for event in own if event["event"] == "sandbox"]
    assert states == ["created", "rejoined", "ended", "paused", "resumed", "killed"]
    requests = {(e["method"], e["route"], e["status"]) for e in own if e["event"] == "request"}
    assert {("GET", "/files", 200), ("DELETE", "/sandboxes/*", 204)} <= requests
    assert not [word for word in (SECRET, server.key, made["envdAccessToken"]) if word in log]
    [behaviour] = (tmp_path / "audit").glob(f"{made['sandboxID']}.jsonl")
    assert "/dev/shm/memory" in behaviour.read_text()

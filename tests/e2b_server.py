"""Runs `thaw serve` for tests whose clients are on the host, and makes the SDKs importable."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from harness import BUILD, PATIENCE_SECONDS, Cli, eventually

SDKS = BUILD / "tests/e2b-sdks"
sys.path.append(str(SDKS / "python"))

# Unless both URLs are set, the SDKs call their vendor. Each Server sets them to its own.
for name in [name for name in os.environ if name.lower().endswith("_proxy") or "E2B_" in name]:
    del os.environ[name]
os.environ["E2B_API_URL"] = os.environ["E2B_SANDBOX_URL"] = "http://127.0.0.1:0"
os.environ["E2B_DOMAIN"] = "invalid"


@cache
def has_hardware_kvm():
    return json.loads(Cli()("doctor", "--json").stdout)["kvm"] == "hardware"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """`wrapper` is a command that runs the server as root in a lab. No lab has a network card."""

    def __init__(self, *options, wrapper=None):
        self.options = options
        self.wrapper = wrapper
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = Path(tempfile.mkstemp(dir=os.environ["THAW_HOME"], suffix=".log")[1])

    def _arguments(self):
        serve = ["serve", "--port", self.port, *self.options]
        if self.wrapper is None and has_hardware_kvm():
            return serve
        if self.wrapper is None and "--no-network" in serve:
            return [*serve, "--lab"]
        lab = ["lab", "--forward", self.port, *(["--user", "0"] if self.wrapper else [])]
        return [*lab, "--", *(self.wrapper or []), Cli().path, *serve]

    def start(self):
        with self.log.open("w") as log:
            self.process = Cli().start(*self._arguments(), stdout=log, stderr=subprocess.STDOUT)
        eventually(lambda: "listening" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.key_file = Path(self.log.read_text().split("with the key in ")[1].splitlines()[0])
        self.key = self.key_file.read_text().strip()
        os.environ.update(E2B_API_URL=self.url, E2B_SANDBOX_URL=self.url, E2B_API_KEY=self.key)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            return self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()
            print(self.log.read_text())

    __enter__ = start

    def __exit__(self, *_):
        if self.process.poll() is None:
            assert self.stop() == 0

    def call(self, method, path, body=None, headers=None):
        """Gives the status and the body. Without `headers`, sends the key."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        headers = {"X-API-Key": self.key} if headers is None else headers
        try:
            connection.request(
                method, path, json.dumps(body) if isinstance(body, dict) else body, headers
            )
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def metric(self, name):
        lines = self.call("GET", "/metrics")[1].decode().splitlines()
        return int(dict(line.split(" ") for line in lines if line[0] != "#")[name])


def token_headers(sandbox):
    return {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": sandbox.traffic_access_token}

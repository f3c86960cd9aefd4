"""`thaw serve` as its operator sees it: keys, limits, slow clients, idleness and restarts."""

import gzip
import json
import re
import signal
import socket
import stat
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2b_server import Server, has_hardware_kvm, token_headers
from harness import SOAK, eventually

# isort: split
import e2b_code_interpreter

import e2b
from e2b import Sandbox

CLIENTS = 50 if SOAK else 8
PATIENT = {"timeout": 3600, "request_timeout": 600}
AWAKE = 'thaw_sandboxes{state="awake"}'
# PTRACE_SEIZE and PTRACE_INTERRUPT, since PID 1 ignores SIGSTOP.
STOP_INIT = "import ctypes; [ctypes.CDLL(None).ptrace(call, 1, 0, 0) for call in (0x4206, 0x4207)]"
LIMITS = ["--max-sandboxes", "3", "--max-request", "64K", "--max-upload", "1M"]


def frame(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def open_request(server, path, headers, body, length=None):
    connection = socket.create_connection(("127.0.0.1", server.port))
    headers = {"Host": "test", "Content-Length": length or len(body), **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection.sendall(f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)
    return connection


def as_in_the_first_release(path):
    record = json.loads(path.read_text())
    del record["is_awake"], record["network"]["incoming"]
    path.write_text(json.dumps(record))


def test_the_lab_must_be_asked_for(cli):
    # A host with hardware KVM gets as far as the key.
    cause = "must hold one key" if has_hardware_kvm() else "add --lab"
    assert cause in cli("serve", "--key-file", "/dev/null", status=125).stderr
    assert "not an IP address" in cli("serve", "--host", "example.test", status=125).stderr
    assert "fixed port" in cli("serve", "--lab", "--port", "0", status=125).stderr


class TestOneServer:
    @pytest.fixture(scope="class")
    @staticmethod
    def server():
        with Server("--no-network", "--suspend-after", "1s", *LIMITS) as server:
            yield server

    @pytest.fixture
    def box(self, server):
        with Sandbox.create(timeout=3600) as box:
            yield box

    def test_only_health_needs_no_key(self, server, box):
        assert re.fullmatch("e2b_[0-9a-f]{40}", server.key)
        assert stat.S_IMODE(server.key_file.stat().st_mode) == 0o600
        assert server.call("GET", "/health", headers={}) == (200, b'{"status":"ok"}\n')
        for wrong in ("", server.key[:-1], server.key + "0", box.traffic_access_token):
            for path in ("/v2/sandboxes", "/metrics", "/unknown"):
                assert server.call("GET", path, headers={"X-API-Key": wrong})[0] == 401
        with pytest.raises(e2b.AuthenticationException):
            Sandbox.create(api_key="e2b_00")
        assert server.call("GET", "/volumes")[0] == 501

    def test_a_token_opens_its_own_sandbox_alone(self, server, box):
        with Sandbox.create() as other:
            crossed = {**token_headers(box), "E2b-Sandbox-Id": other.sandbox_id}
            for headers in (crossed, {"E2b-Sandbox-Id": box.sandbox_id}, {}):
                for method, path in [
                    ("GET", "/files?path=/etc/hosts"),
                    ("GET", "/contexts"),
                    ("POST", "/execute"),
                    ("POST", "/process.Process/Start"),
                    ("POST", "/process.Process/List"),
                ]:
                    assert server.call(method, path, headers=headers)[0] == 401
        assert server.call("GET", "/files?path=/etc/hosts", headers=token_headers(box))[0] == 200

    def test_one_tenant_s_saved_sandbox_is_no_template(self, box):
        box.pause()
        with pytest.raises(e2b.SandboxException, match="not found"):
            Sandbox.create(f"e2b-{box.sandbox_id}")

    def test_sizes_are_limited(self, server, box):
        large = json.dumps({"metadata": {"a": "x" * 70_000}}).encode()
        assert server.call("POST", "/v2/sandboxes", large)[0] == 413
        assert server.call("POST", "/v2/sandboxes", iter([large]))[0] == 413
        with open_request(server, "/sandboxes", {"X-API-Key": server.key}, b"", 1 << 40) as huge:
            assert huge.recv(100).startswith(b"HTTP/1.1 413")
        box.files.write("fits", bytes(1 << 20), use_octet_stream=True)
        for how in ({}, {"gzip": True}):
            with pytest.raises(e2b.SandboxException, match="--max-upload"):
                box.files.write("too-large", bytes((1 << 20) + 1), **how)

    def test_sandboxes_are_limited(self, box):
        [fork] = box.fork()
        fork.pause()
        with pytest.raises(e2b.RateLimitException, match="--max-sandboxes"):
            box.fork(count=2, retries=0)
        with Sandbox.create(), pytest.raises(e2b.RateLimitException):
            Sandbox.create(retries=0)
        fork.kill()
        with pytest.raises(e2b.SandboxException, match="--no-network"):
            Sandbox.create(allow_internet_access=True)

    def test_malformed_requests_are_named(self, server, box):
        for body in (
            b"{",
            b"[]",
            b'{"timeout": "1"}',
            b'{"timeout": -1}',
            b'{"metadata": {"a": 1}}',
        ):
            status, answer = server.call("POST", "/v2/sandboxes", body)
            assert (status, json.loads(answer)["code"]) == (400, 400)
        for body in (
            b"",
            frame({})[:-1],
            frame({}) * 2,
            b"\1" + frame({})[1:],
            frame({"process": 1}),
        ):
            status, answer = server.call("POST", "/process.Process/Start", body, token_headers(box))
            assert (status, answer[0]) == (200, 2)
            assert json.loads(answer[5:])["error"]["code"] == "invalid_argument"
        part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\ncut'
        for body, header in [
            (part, {"Content-Type": "multipart/form-data; boundary=bb"}),
            (b"--b" + part[2:], {"Content-Type": "multipart/form-data; boundary=bb"}),
            (part, {"Content-Type": "multipart/form-data"}),
            (gzip.compress(part)[:-4], {"Content-Encoding": "gzip"}),
            (part, {"Content-Encoding": "gzip"}),
        ]:
            assert server.call("POST", "/files?path=f", body, token_headers(box) | header)[0] == 400

    def test_slow_clients_hold_up_nobody(self, server, box):
        flood = frame({"process": {"cmd": "yes"}})
        stalled = [
            open_request(server, "/process.Process/Start", token_headers(box), flood),
            open_request(server, "/files?path=half", token_headers(box), b"half", 100),
            open_request(server, "/v2/sandboxes", {"X-API-Key": server.key}, b"{", 100),
            *(socket.create_connection(("127.0.0.1", server.port)) for _ in range(20)),
        ]
        assert stalled[0].recv(15, socket.MSG_WAITALL) == b"HTTP/1.1 200 OK"
        assert box.commands.run("echo served").stdout == "served\n"
        assert box.pause()
        assert box.connect().files.exists("/etc")
        for connection in stalled:
            connection.close()

    def test_an_idle_sandbox_sleeps_and_wakes(self, server, box):
        worker = box.commands.run("read line", background=True, stdin=True, timeout=0)
        worker.disconnect()
        with Sandbox.create() as idle:
            idle.files.write("/dev/shm/memory", "kept")
            eventually(lambda: server.metric('thaw_sandboxes{state="suspended"}') == 1)
            assert server.metric(AWAKE) == 1
            wakes = server.metric("thaw_wakes_total")
            assert idle.is_running()
            assert idle.get_info().state == e2b.SandboxState.RUNNING
            assert idle.files.read("/dev/shm/memory") == "kept"
            assert server.metric("thaw_wakes_total") == wakes + 1

    @pytest.mark.soak
    def test_a_guest_that_ends_is_paused(self, server, box):
        reboot = "import ctypes; ctypes.CDLL(None).reboot(0x01234567)"
        with pytest.raises(e2b.SandboxException):
            box.commands.run(f"python3 -c '{reboot}'", user="root")
        eventually(lambda: server.metric(AWAKE) == 0)
        assert not box.is_running()
        assert box.connect().files.exists("/etc")

    @pytest.mark.soak
    def test_a_guest_that_stops_answering_ends_its_streams(self, box):
        command = box.commands.run("sleep 9999", background=True, timeout=0)
        interpreter = e2b_code_interpreter.Sandbox.connect(box.sandbox_id)
        assert interpreter.run_code(STOP_INIT, timeout=0).error.name == "SandboxNotAnswering"
        with pytest.raises(e2b.TimeoutException, match="stopped answering"):
            command.wait()

    def test_metrics_are_in_prometheus_s_format(self, server):
        bearer = {"Authorization": f"Bearer {server.key}"}
        page = server.call("GET", "/metrics", headers=bearer)[1].decode()
        declared = re.findall(r"^# HELP (\w+) .+\n# TYPE \1 (?:gauge|counter)$", page, re.M)
        samples = [line for line in page.splitlines() if line[0] != "#"]
        assert {re.fullmatch(r'(\w+)(\{\w+="\w+"\})? \d+', line)[1] for line in samples} == {
            *declared
        }
        assert server.metric("thaw_sandboxes_limit") == 3

    def test_sigterm_suspends_and_a_restart_goes_on(self, server, thaw_home):
        box = Sandbox.create(timeout=3600, metadata={"a": "b"})
        handle = box.commands.run("read line; echo $line", background=True, stdin=True, timeout=0)
        damaged = Sandbox.create()
        before, key = box.get_info(), server.key
        assert server.stop() == 0
        (thaw_home / f"server/{damaged.sandbox_id}.json").write_text("{")
        as_in_the_first_release(thaw_home / f"server/{box.sandbox_id}.json")

        server.start()
        assert f"sandbox {damaged.sandbox_id} is kept, but not served" in server.log.read_text()
        del before.network["allow_public_traffic"]
        assert (box.get_info(), server.key) == (before, key)
        assert server.call("GET", "/", headers={"Host": box.get_host(80)})[0] == 403
        joined = box.commands.connect(handle.pid)
        joined.send_stdin("still here\n")
        assert joined.wait().stdout == "still here\n"
        assert box.kill()
        assert not list(thaw_home.glob(f"*/*{box.sandbox_id}*"))


class Client:
    """Counts in its sandbox's memory, pausing after each step, until the server goes away."""

    def __init__(self):
        self.box = None
        self.saved = self.attempted = 0

    def step(self):
        self.box = self.box.connect(3600) if self.box else Sandbox.create(**PATIENT)
        self.attempted += 1
        self.box.files.write("/dev/shm/count", str(self.attempted))
        self.box.pause()
        self.saved = self.attempted

    def work(self, is_killed):
        try:
            while True:
                self.step()
        except Exception:
            if not is_killed.is_set():
                raise

    def check(self):
        # A lab ends with its server. Elsewhere, one that was awake runs on.
        assert has_hardware_kvm() or self.box.get_info().state == e2b.SandboxState.PAUSED
        found = int(self.box.connect(3600).files.read("/dev/shm/count"))
        assert self.saved <= found <= self.attempted
        assert self.box.kill()


def test_a_killed_server_loses_no_suspended_sandbox():
    clients = [Client() for _ in range(CLIENTS)]
    is_killed = threading.Event()
    server = Server("--no-network")
    with ThreadPoolExecutor(CLIENTS) as threads, server:
        running = [threads.submit(client.work, is_killed) for client in clients]
        for count in range(1, CLIENTS + 1):
            eventually(
                lambda count=count: (
                    sum(client.saved > 0 for client in clients) >= count
                    or any(one.done() for one in running)
                )
            )
        is_killed.set()
        assert server.stop(signal.SIGKILL) == -signal.SIGKILL
        for one in running:
            one.result()
        server.start()
        list(threads.map(Client.check, clients))
        assert Sandbox.list().next_items() == []

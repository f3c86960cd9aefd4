"""get_host, for HTTP and WebSockets, and the SDKs' lasting set-up: a domain and TLS."""

import contextlib
import http.client
import os
import socket
import ssl
import subprocess
import sys

import pytest

from e2b_server import SDKS, Server
from harness import CHECKOUT, PATIENCE_SECONDS

# isort: split
from e2b_code_interpreter import Sandbox

RAW_SERVER = (CHECKOUT / "tests/e2b/raw_server.py").read_text()
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
SWITCH = b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"


@pytest.fixture(scope="class")
def server():
    with Server("--no-network", "--pool", "0") as server:
        yield server


@contextlib.contextmanager
def serving(**options):
    with Sandbox.create(timeout=3600, **options) as box:
        box.files.write("raw.py", RAW_SERVER)
        handle = box.commands.run("python3 raw.py", background=True, timeout=0)
        next(iter(handle))
        handle.disconnect()
        yield box


@pytest.fixture(scope="class")
def box(server):
    with serving() as box:
        yield box


def ask(server, box, method="GET", path="/", body=None, reply=None, **headers):
    headers = {"Host": box.get_host(8000), **headers, **({"X-Reply": reply.hex()} if reply else {})}
    link = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_SECONDS)
    with contextlib.closing(link):
        link.request(method, path, body, headers)
        response = link.getresponse()
        response.content = response.read()
        return response


def check_websocket(link, host):
    request = f"GET / HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    link.sendall(f"{request}X-Reply: {(SWITCH + b'first').hex()}\r\n\r\n".encode())
    stream = link.makefile("rb")
    head = list(iter(stream.readline, b"\r\n"))
    assert (head[0].split()[1], b"Upgrade: websocket\r\n" in head) == (b"101", True)
    link.sendall(b"a" * 50_000)
    assert stream.read(50_005) == b"first" + b"A" * 50_000
    return stream


class TestPorts:
    def test_a_request_arrives_as_it_was_sent(self, server, box):
        large = os.urandom(3 << 20)
        for body in (large, iter([large[:5], large[5:]])):
            echo = ask(server, box, "PATCH", "/a%2Fb%00?c=%20&d", body, Cookie="a=b").content
            head, _, echoed = echo.partition(b"\r\n\r\n")
            lines = head.decode().splitlines()
            assert lines[:2] == ["PATCH /a%2Fb%00?c=%20&d HTTP/1.1", f"Host: {box.get_host(8000)}"]
            assert ("Cookie: a=b" in lines, echoed == large) == (True, True)
        by_headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "8000"}
        assert server.call("GET", "/v2/sandboxes", headers=by_headers)[1].startswith(
            b"GET /v2/sand"
        )

    @pytest.mark.parametrize(
        ("reply", "status", "content"),
        [
            (b"HTTP/1.1 404 No\r\nContent-Length: 2\r\n\r\nabcd", 404, b"ab"),
            (
                CHUNKED + b"2;x=y\r\nab\r\nA\r\n0123456789\r\n0\r\nT: 1\r\n\r\n",
                200,
                b"ab0123456789",
            ),
            (b"HTTP/1.1 103 Hints\r\nLink: a\r\n\r\nHTTP/1.0 201 Made\n\nbody", 201, b"body"),
            (b"HTTP/1.1 204 None\r\n\r\n", 204, b""),
            (b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", 200, b""),
        ],
        ids=["length", "chunks", "interim", "no content", "empty"],
    )
    def test_each_way_to_frame_a_response(self, server, box, reply, status, content):
        response = ask(server, box, reply=reply)
        assert (response.status, response.content) == (status, content)

    def test_headers_come_back_and_a_head_has_no_body(self, server, box):
        reply = b"HTTP/1.1 302 X\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 9\r\n\r\n"
        response = ask(server, box, "HEAD", reply=reply)
        assert response.headers.get_all("Set-Cookie") == ["a", "b"]
        assert (response.status, response.headers["Content-Length"]) == (302, "9")

    def test_a_bad_answer_is_never_taken_for_a_whole_one(self, server, box):
        for reply in (b"SSH-2.0\r\n\r\n", b"HTTP/1.1 999 X\r\n\r\n", b"HTTP/1.1 200", SWITCH):
            assert ask(server, box, reply=reply).status == 502
        for reply in (CHUNKED + b"5\r\nab", b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nab"):
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                ask(server, box, reply=reply)
        closed = ask(server, box, Host=box.get_host(8001))
        assert (closed.status, b"port 8001 is not open" in closed.content) == (502, True)

    def test_a_websocket_goes_both_ways_until_a_pause(self, server, box):
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS) as link:
            stream = check_websocket(link, box.get_host(8000))
            box.pause()
            assert stream.read() == b""
        assert ask(server, box).status == 502
        assert ask(server, box.connect(3600)).status == 200

    def test_a_private_sandbox_wants_its_token(self, server):
        rules = {"allow_public_traffic": False, "mask_request_host": "localhost:${PORT}"}
        with serving(network=rules) as box:
            box.update_network({})
            assert ask(server, box).status == 403
            echo = ask(
                server, box, **{"E2B-Traffic-Access-Token": box.traffic_access_token}
            ).content
            assert b"Host: localhost:8000\r\n" in echo
            assert box.traffic_access_token.encode() not in echo


LASTING_WAY = """
import socket, sys, threading
from e2b_code_interpreter import Sandbox

# Stands in for a wildcard in DNS: a proxy that leads every name to the server.
def tunnel(client):
    client.recv(4096)
    server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    client.sendall(b"HTTP/1.1 200 OK\\r\\n\\r\\n")
    for pair in ((client, server), (server, client)):
        threading.Thread(target=copy, args=pair, daemon=True).start()
def copy(source, target):
    while piece := source.recv(65536):
        target.sendall(piece)
def serve():
    while True:
        tunnel(proxy.accept()[0])
proxy = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=serve, daemon=True).start()

box = Sandbox.create(proxy=f"http://127.0.0.1:{proxy.getsockname()[1]}", request_timeout=300)
box.files.write("raw.py", sys.stdin.read())
next(iter(box.commands.run("python3 raw.py", background=True, timeout=0)))
print(box.run_code("6 * 7").text, box.get_host(8000), box.sandbox_id)
"""


def test_the_sdk_needs_only_a_domain(cli, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=DNS:*.thaw.test", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*request.split(), *names, "-keyout", key, "-out", certificate], check=True)
    options = ["--domain", "thaw.test", "--tls-cert", certificate, "--tls-key", key]
    with Server("--no-network", "--pool", "0", *options) as secure:
        environment = {"E2B_DOMAIN": "thaw.test", "E2B_API_KEY": secure.key}
        environment |= {"SSL_CERT_FILE": str(certificate), "PYTHONPATH": str(SDKS / "python")}
        command = [sys.executable, "-c", LASTING_WAY, str(secure.port)]
        output = subprocess.check_output(command, env=environment, input=RAW_SERVER, text=True)
        answer, host, sandbox_id = output.split()
        assert (answer, host) == ("42", f"8000-{sandbox_id}.thaw.test")
        context = ssl.create_default_context(cafile=certificate)
        plain = socket.create_connection(("127.0.0.1", secure.port), PATIENCE_SECONDS)
        with context.wrap_socket(plain, server_hostname=host) as link:
            check_websocket(link, host)
            assert secure.stop() == 0
    cli("rm", f"e2b-{sandbox_id}", status=0)

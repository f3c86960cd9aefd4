"""A company's HTTP proxy in the test world. It knows names that the world's resolver does not."""

import base64
import socket
import ssl
import urllib.parse

from harness import await_readable
from world import PRIVATE, PUBLIC, in_background, make_certificates

PORT = 3128
ADDRESS = f"{PRIVATE}:{PORT}"
OUTSIDE = "outside.example.com"
USER, PASSWORD = "CORP\\ann", "p@ss/w:rd%zz"
URL = f"http://{urllib.parse.quote(USER)}:{urllib.parse.quote(PASSWORD, safe='')}@{ADDRESS}"
TOKEN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head.decode()


def carry(one, other):
    peers = {one: other, other: one}
    while peers:
        for source in await_readable(*peers):
            if data := source.recv(65536):
                peers[source].sendall(data)
            else:
                peers.pop(source).shutdown(socket.SHUT_WR)


def error_page(status, head):
    """It quotes the request, as some real ones do."""
    return f"HTTP/1.1 {status} No {TOKEN}\r\nContent-Length: {len(head)}\r\n\r\n{head}".encode()


class CompanyProxy:
    def __init__(self, world, folder):
        self.world = world
        make_certificates(folder, "company")
        self.ca_file = folder / "ca.pem"
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(folder / "server.pem", folder / "server.key")
        self.reset()
        world.listen(PORT, self._serve)

    def reset(self):
        self.heads = []
        self.wants_credentials = False
        self.tunnel_ports = None  # any
        self.intercepts = False
        self.answer = None  # bytes to send in place of any service

    @property
    def lines(self):
        return [head.split(" HTTP/")[0] for head in self.heads]

    def _refusal(self, head, method, place):
        if self.wants_credentials and f"\r\nProxy-Authorization: Basic {TOKEN}\r\n" not in head:
            return 407
        if method == "CONNECT" and place.port not in (self.tunnel_ports or [place.port]):
            return 403
        return {"blocked": 403, "missing": 503}.get(place.hostname.split(".")[0])

    def _serve(self, client):
        head = read_head(client)
        if not head:
            return
        self.heads.append(head)
        method, target, _ = head.split(" ", 2)
        place = urllib.parse.urlsplit(target if "://" in target else f"//{target}")
        if self.answer is not None:
            client.sendall(self.answer)
        elif status := self._refusal(head, method, place):
            client.sendall(error_page(status, head))
        else:
            with self.world.connect((PUBLIC, place.port or 80), timeout=None) as server:
                if method == "CONNECT":
                    self._tunnel(client, server, place.hostname)
                else:
                    self._forward(client, server, head)

    def _tunnel(self, client, server, host):
        client.sendall(ESTABLISHED)
        if not self.intercepts:
            carry(client, server)
            return
        trust = ssl.create_default_context(cafile=self.world.ca_file)
        with (
            self._tls.wrap_socket(client, server_side=True) as inner,
            trust.wrap_socket(server, server_hostname=host) as outer,
        ):
            # One request without a body, in turns, since two threads may not share a TLS socket.
            outer.sendall(read_head(inner).replace("\r\n", "\r\nConnection: close\r\n", 1).encode())
            self._copy(outer, inner)

    def _copy(self, source, sink):
        while data := source.recv(65536):
            sink.sendall(data)

    def _forward(self, client, server, head):
        in_background(self._copy, server, client)
        while head:
            first, *headers = head.split("\r\n")
            method, url, version = first.split(" ")
            kept = [line for line in headers if not line.startswith("Proxy-")]
            server.sendall(
                "\r\n".join([f"{method} /{url.split('/', 3)[3]} {version}", *kept]).encode()
            )
            lengths = [line.split()[1] for line in kept if line.startswith("Content-Length")]
            server.sendall(client.recv(int(lengths[0]), socket.MSG_WAITALL) if lengths else b"")
            if head := read_head(client):
                self.heads.append(head)

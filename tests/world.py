"""A small Internet in a namespace: a resolver, a CA and servers, which note what reaches them."""

import base64
import contextlib
import gzip
import hashlib
import http.server
import ipaddress
import json
import queue
import socket
import ssl
import struct
import subprocess
import threading
import urllib.parse

from namespace import Namespace

PUBLIC = "203.0.113.10"
OTHER_PUBLIC = "203.0.113.20"
RESOLVER = "203.0.113.53"
PRIVATE = "10.9.8.7"
METADATA = "169.254.169.254"
PUBLIC_IPV6 = "2001:db8::10"
ECHO_PORT = 7
BANNER_PORT = 25
HOARD_PORT = 9
RESET_PORT = 13

# A name's addresses, or the name that it is an alias of. Every answer has a TTL of 0.
ZONE = {
    "api.example.com": [PUBLIC],
    "www.example.com": [PUBLIC],
    "packages.example.com": [PUBLIC],
    "other.example.org": [OTHER_PUBLIC],
    "forged.example.org": [OTHER_PUBLIC],  # which is not in the servers' certificate
    "alias.example.com": "second.example.net",
    "second.example.net": "www.example.com",
    "_ldap._tcp.example.com": [],  # which has records of other types only
    "six.example.com": [PUBLIC_IPV6],
    "mixed.example.com": [PRIVATE, "203.0.113.99", PUBLIC],
    "private.example.com": [PRIVATE],
    "loopback.example.com": ["127.0.0.1"],
    "zero.example.com": ["0.0.0.0"],
    "metadata.example.com": [METADATA],
    "mapped.example.com": [f"::ffff:{PRIVATE}"],
    "nat64.example.com": [f"64:ff9b::{METADATA}"],
    "loopback6.example.com": ["::1"],
}
TYPE_A, TYPE_CNAME, TYPE_AAAA, TYPE_SRV = 1, 5, 28, 33
NO_SUCH_NAME = 3


def wire_name(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


def dns_record(name, kind, data):
    return wire_name(name) + struct.pack("!HHIH", kind, 1, 0, len(data)) + data


def in_background(function, *arguments):
    def run():
        # Clients go away in the middle of things, and so do the sockets when the world ends.
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()


def make_certificates(folder, owner="test"):
    def openssl(name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={owner} {name}"]
        command = ["openssl", "req", "-x509", *key, *files, *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    openssl("ca", "-addext", "keyUsage=keyCertSign")
    names = f"subjectAltName=DNS:*.example.com,DNS:other.example.org,IP:{PUBLIC}"
    leaf = ["-addext", names, "-addext", "basicConstraints=CA:FALSE"]
    openssl("server", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)


class Site(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        if body is not None:
            headers["Content_Length"] = len(body)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body)

    def reply_in_chunks(self, chunks):
        self.reply(None, Transfer_Encoding="chunked")
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def serve(self):
        world = self.server
        self.body = self.read_body()
        self.credential = self.headers["Authorization"] or ""
        seen = {"path": self.path, "headers": self.headers, "body": self.body}
        world.requests.append({**seen, "peer": self.client_address})
        _, page, self.argument = (self.path.split("?")[0] + "/").split("/", 2)
        if self.path in world.files:
            self.reply(world.files[self.path], Content_Type="text/html")
        else:
            getattr(self, f"page_{page}", lambda: self.reply(b"hello\n"))()

    do_GET = do_HEAD = do_POST = serve

    def page_echo(self):
        token = self.credential.split(" ")[-1]
        forms = {
            "headers": dict(self.headers),
            "quoted": urllib.parse.quote(token, safe=""),
            "encoded": [base64.b64encode(b"x" * n + token.encode()).decode() for n in range(3)],
        }
        self.reply(json.dumps(forms).encode(), X_Echo=self.credential)

    def page_drip(self):
        self.reply_in_chunks(character.encode() for character in self.credential)

    def page_stream(self):
        self.reply_in_chunks(iter(self.server.stream.get, None))

    def page_counted(self):
        self.reply(None, Content_Length=self.argument.strip("/"))
        self.wfile.write(self.server.stream.get())

    def page_gzip(self):
        self.reply(gzip.compress(self.credential.encode()), Content_Encoding="gzip")

    def page_unframed(self):
        self.reply(None, Connection="close")
        self.wfile.write(self.credential.encode())

    def page_cut(self):
        self.reply(None, Content_Length=100, Connection="close")
        self.wfile.write(b"only this")

    def page_mirror(self):
        self.reply_in_chunks([self.body])

    def page_digest(self):
        self.reply(hashlib.sha256(self.body).hexdigest().encode())

    def page_bytes(self):
        self.reply(pattern(int(self.argument.strip("/"))))

    def page_socket(self):
        self.reply(None, 101, Upgrade="websocket", Connection="Upgrade")
        self.wfile.write(self.credential.encode())
        self.close_connection = True
        while data := self.rfile.read1():
            self.wfile.write(data)


def pattern(size):
    return (bytes(range(251)) * (size // 251 + 1))[:size]


class World(Namespace):
    def __init__(self, folder):
        super().__init__()
        addresses = [PUBLIC, OTHER_PUBLIC, RESOLVER, PRIVATE, METADATA, PUBLIC_IPV6]
        self.ip(*(f"address add {address} dev lo" for address in addresses))
        make_certificates(folder)
        self.ca_file = folder / "ca.pem"
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "server.pem", folder / "server.key")
        self.zone = dict(ZONE)
        self.files = {}
        self.stream = queue.Queue()  # chunks for /stream, and None to end it
        self.queries = []
        self.requests = []
        self.arrivals = []  # the local address of every connection and datagram
        self._sockets = []
        in_background(self._resolve, self._bind(socket.SOCK_DGRAM, 53))
        in_background(self._echo_datagrams, self._bind(socket.SOCK_DGRAM, ECHO_PORT))
        for port, handler in {
            80: self._serve_http,
            8080: self._serve_http,
            443: self._serve_https,
            8443: self._serve_https,
            53: self._echo,
            ECHO_PORT: self._echo,
            BANNER_PORT: self._greet,
            HOARD_PORT: lambda connection: self._sockets.append(connection.dup()),
            RESET_PORT: self._reset,
        }.items():
            self.listen(port, handler)

    def listen(self, port, handler):
        """Calls `handler` in a thread for each connection to that port of any address."""
        in_background(self._accept, self._bind(socket.SOCK_STREAM, port), handler)

    def forget(self):
        for notes in (self.queries, self.requests, self.arrivals):
            notes.clear()

    def close(self):
        for one in self._sockets:
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()
        super().close()

    def _bind(self, kind, port):
        is_stream = kind == socket.SOCK_STREAM
        one = self.new_socket(kind, socket.AF_INET6 if is_stream else socket.AF_INET)
        # A reply to a datagram must come from the address that was asked.
        one.bind(("::" if is_stream else RESOLVER if port == 53 else PUBLIC, port))
        if is_stream:
            one.listen(1024)
        self._sockets.append(one)
        return one

    def _accept(self, listener, handler):
        def handle(connection):
            with connection:
                handler(connection)

        while True:
            connection, _ = listener.accept()
            self.arrivals.append(connection.getsockname()[0].removeprefix("::ffff:"))
            in_background(handle, connection)

    def _serve_http(self, connection):
        Site(connection, connection.getpeername(), self)

    def _serve_https(self, connection):
        with self.tls.wrap_socket(connection, server_side=True) as secure:
            self._serve_http(secure)

    def _echo(self, connection):
        while data := connection.recv(65536):
            connection.sendall(data)
        connection.sendall(b"bye")

    def _greet(self, connection):
        connection.sendall(b"220 ready\r\n")
        self._echo(connection)

    def _reset(self, connection):
        connection.sendall(connection.recv(100))
        connection.recv(1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _echo_datagrams(self, server):
        while (received := server.recvfrom(65536))[1]:
            self.arrivals.append(PUBLIC)
            server.sendto(*received)

    def _resolve(self, server):
        while (received := server.recvfrom(512))[1]:
            server.sendto(self._answer(received[0]), received[1])

    def _answer(self, query):
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode().lower())
            at += 1 + query[at]
        name = ".".join(labels)
        (kind,) = struct.unpack_from("!H", query, at + 1)
        self.queries.append(name)
        records = []
        while isinstance(self.zone.get(name), str):
            records.append(dns_record(name, TYPE_CNAME, wire_name(self.zone[name])))
            name = self.zone[name]
        for address in map(ipaddress.ip_address, self.zone.get(name, [])):
            if kind == (TYPE_A if address.version == 4 else TYPE_AAAA):
                records.append(dns_record(name, kind, address.packed))
        flags = 0x8180 | (0 if name in self.zone else NO_SUCH_NAME)
        header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        return header + query[12 : at + 5] + b"".join(records)

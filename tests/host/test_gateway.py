"""The gateway's policy, DNS and relay, against servers in a namespace that has no way out."""

import concurrent.futures
import hashlib
import os
import socket
import ssl
import struct
import time
from pathlib import Path

import pytest
from gateway_rig import CONFIGURE, MARKS, NAMES, OWN_ADDRESS, Gateway, RefusedError, fetch, read_all

from harness import SOAK
from world import (
    BANNER_PORT,
    ECHO_PORT,
    HOARD_PORT,
    METADATA,
    OTHER_PUBLIC,
    PRIVATE,
    PUBLIC,
    RESET_PORT,
    RESOLVER,
    TYPE_A,
    TYPE_AAAA,
    TYPE_SRV,
    pattern,
)

pytestmark = MARKS

WWW = "www.example.com"
OTHER = "other.example.org"
BIG = (500 if SOAK else 12) << 20


def refused(gateway, host, port):
    """Returns the reason."""
    with pytest.raises(ConnectionRefusedError):
        gateway.connect(host, port)
    return gateway.denials()


def test_an_empty_policy_denies_everything(gateway, world):
    gateway.configure()
    assert gateway.resolve(WWW) is None
    assert f"denied {PUBLIC}:80: no rule allows" in refused(gateway, PUBLIC, 80)
    assert (world.queries, world.arrivals) == ([], [])


def test_an_allowed_name_is_reached_and_its_tls_left_alone(gateway):
    gateway.configure("allow=WWW.Example.COM.")
    assert gateway.get(WWW, port=80).body == b"hello\n"
    assert gateway.get("wWw.example.com").body == b"hello\n"
    assert gateway.denials() == ""


def test_no_query_for_a_denied_name_leaves(gateway, world):
    gateway.configure("allow=*.example.com", f"allow={RESOLVER}")
    for name in ["data.evil.test", "example.com", "badexample.com", "example.com.evil.test"]:
        assert gateway.resolve(name) is None
    assert b"denied by thaw: no rule allows this name" in gateway.query("evil.test", TYPE_AAAA)
    assert b"denied by thaw" in gateway.query("evil.test", server=RESOLVER)
    assert b"not a host name" in gateway.query("a b.example.com")
    assert "port 53" in refused(gateway, RESOLVER, 53)
    assert (world.queries, world.arrivals) == ([], [])


def test_aliases_with_no_lifetime_connect_and_missing_names_fail(gateway):
    gateway.configure("allow=alias.example.com", "allow=missing.example.com")
    assert gateway.get("alias.example.com").body == b"hello\n"
    assert gateway.resolve("missing.example.com") is None
    assert [event["result"] for event in gateway.events("dns")] == ["found", "not_found"]


def test_a_name_with_no_address_gets_an_empty_answer(gateway):
    gateway.configure("allow=*.example.com")
    for kind in TYPE_SRV, TYPE_A:
        reply = gateway.query("_ldap._tcp.example.com", kind)
        code, answer_count = reply[3] & 15, reply[7]
        assert (code, answer_count) == (0, 0)


def test_ports_are_part_of_a_rule(gateway, world):
    gateway.configure(f"allow=https://user@{WWW}/path?q", f"allow={OTHER}:8000-8099")
    assert f"denied {WWW}:80: " in refused(gateway, WWW, 80)
    assert f"denied {OTHER}:443: " in refused(gateway, OTHER, 443)
    assert world.arrivals == []
    assert gateway.get(WWW).status == gateway.get(OTHER, port=8080).status == 200


def test_a_name_does_not_open_its_address(gateway):
    gateway.configure(f"allow={WWW}", "allow=203.0.113.16/28")
    gateway.get(WWW)
    refused(gateway, PUBLIC, 443)
    assert gateway.get(OTHER_PUBLIC, port=80).status == 200


@pytest.mark.parametrize("rule", ["allow=*.example.com", "allow=0.0.0.0/0", "observe=1"])
def test_closed_addresses_stay_closed(gateway, world, rule):
    gateway.configure(rule, "allow=0.0.0.0/1", "allow=128.0.0.0/1", "allow=::/0")
    names = ["private", "loopback", "zero", "metadata", "mapped", "nat64", "loopback6"]
    hosts = [f"{name}.example.com" for name in names]
    for host in [*hosts, PRIVATE, METADATA, "host.thaw.internal", "198.18.0.4"]:
        assert "address, which opens only to a rule" in refused(gateway, host, 80), host
    assert world.arrivals == []


@pytest.mark.parametrize("switch", ["unfiltered=0", "unfiltered=", "observe=0", "observe=11"])
def test_a_switch_with_another_value_than_1_opens_nothing(gateway, world, switch):
    gateway.configure("allow=api.example.com")
    with pytest.raises(RefusedError, match=f"'{switch}' can only have the value 1"):
        gateway.ask(CONFIGURE, [switch])
    refused(gateway, PUBLIC, 80)
    assert world.arrivals == []


def test_an_unfiltered_guest_reaches_private_addresses_and_its_own_name_server(gateway, world):
    gateway.ask(CONFIGURE, ["unfiltered=1"])
    reply = gateway.query("private.example.com", server=RESOLVER)
    assert socket.inet_ntoa(reply[-4:]) == PRIVATE
    assert gateway.get(PRIVATE, port=80).status == 200
    with pytest.raises(RefusedError, match="an unfiltered network has no rule"):
        gateway.ask(CONFIGURE, ["unfiltered=1", "deny=example.com"])
    gateway.configure("allow=*")
    refused(gateway, PRIVATE, 80)
    assert world.arrivals == [PRIVATE]


def test_an_address_rule_opens_a_closed_address(gateway, world):
    gateway.configure("allow=private.example.com", "allow=10.9.0.0/16:80", "allow=127.0.0.1:8080")
    assert gateway.get("private.example.com", port=80).status == 200
    assert gateway.get("host.thaw.internal", port=8080).status == 200
    refused(gateway, "private.example.com", 8080)
    refused(gateway, "host.thaw.internal", 80)
    assert world.arrivals == [PRIVATE, "127.0.0.1"]


def test_each_dial_checks_the_address_again(gateway, world):
    gateway.configure("allow=moving.example.com")
    world.zone["moving.example.com"] = [PUBLIC]
    address = gateway.resolve("moving.example.com")
    world.zone["moving.example.com"] = [METADATA]
    assert METADATA in refused(gateway, address, 80)
    assert world.arrivals == []


def test_the_first_address_that_works_is_used(gateway, world):
    gateway.configure("allow=*.example.com")
    assert gateway.get("mixed.example.com").status == gateway.get("six.example.com").status == 200
    assert world.arrivals == [PUBLIC, "2001:db8::10"]


def test_observing_lets_public_hosts_through_but_for_deny_rules(gateway, world):
    gateway.configure("observe=1", f"deny={OTHER_PUBLIC}", "deny=api.example.com")
    assert gateway.get(WWW).status == gateway.get(PUBLIC, port=80).status == 200
    assert "a rule denies it" in refused(gateway, OTHER, 80)
    assert gateway.resolve("api.example.com") is None
    assert "api.example.com" not in world.queries
    gateway.configure("observe=1", "deny=0.0.0.0/0", f"allow={OTHER}")
    assert gateway.get(OTHER).status == 200
    assert gateway.resolve(WWW) is None


def test_a_closed_port_is_a_refusal_and_no_denial(gateway):
    gateway.configure(f"allow={WWW}")
    assert refused(gateway, WWW, 81) == ""
    assert gateway.events("connect")[0]["error"] == "Connection refused"


def test_another_name_in_the_tls_hello_is_denied(gateway, world):
    gateway.configure(f"allow={WWW}")
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        gateway.secure(WWW, name="api.example.com")
    assert f"the connection to {WWW} asked for api.example.com" in gateway.denials()


def test_another_host_is_denied_on_a_kept_connection(gateway, world):
    gateway.configure(f"allow={WWW}")
    client = gateway.client(WWW, 8080)
    assert fetch(client, body=iter([b"Host: evil.test\r\n\r\n"])).status == 200
    response = fetch(client, Host="api.example.com")
    assert (response.status, response.reason) == (403, "Denied by thaw")
    assert b"asked for api.example.com" in response.body
    assert len(world.requests) == 1


@pytest.mark.parametrize(
    "request_text",
    [
        f"GET http://evil.test/ HTTP/1.1\r\nHost: {WWW}\r\n\r\n",
        f"GET http://{WWW}@evil.test/ HTTP/1.1\r\nHost: {WWW}\r\n\r\n",
        f"GET http://{WWW}:80@evil.test/ HTTP/1.1\r\nHost: {WWW}\r\n\r\n",
        f"GET http://{WWW}:22/ HTTP/1.1\r\nHost: {WWW}\r\n\r\n",
        f"GET http://{WWW}/ HTTP/1.1\r\nHost: evil.test\r\n\r\n",
        f"GET / HTTP/1.1\r\nHost: {WWW}\r\nHost: evil.test\r\n\r\n",
        "\r\nget / http/1.1\r\nHost: evil.test\r\n\r\n",
        "GET / HTTP/1.1\nHost: evil.test\n\n",
        "\0nonsense",
    ],
)
def test_a_request_that_does_not_parse_is_refused(gateway, world, request_text):
    gateway.configure(f"allow={WWW}")
    with gateway.connect(WWW, 80) as connection:
        connection.sendall(request_text.encode())
        assert read_all(connection).startswith(b"HTTP/1.1 403 ")
    assert world.requests == []


def test_a_whole_url_of_the_same_host_and_an_empty_port_are_valid(gateway):
    client = gateway.configure(f"allow={WWW}").client(WWW, 80)
    for url in f"http://{WWW}/a", f"HTTP://{WWW.upper()}:80/?q":
        assert fetch(client, url, Host=f"{WWW}:").body == b"hello\n"


def request_for(path, *headers, method="GET", body=""):
    lines = [f"{method} {path} HTTP/1.1", f"Host: {WWW}", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", body]).encode()


def read_until(connection, end):
    received = b""
    while end not in received:
        data = connection.recv(65536)
        assert data, received[-200:]
        received += data


# Each with how its response ends.
EARLIER_REQUESTS = [
    (request_for("/bytes/99", method="HEAD"), b"\r\n\r\n"),
    (request_for("/bytes/200000"), pattern(200_000)),
    (request_for("/mirror", "Expect: 100-continue", method="POST", body="x"), b"0\r\n\r\n"),
    (request_for("/", "Upgrade: refused"), b"hello\n"),
]


@pytest.mark.parametrize("earlier", ["none", "answered", "pipelined"])
def test_a_plain_websocket_is_passed_on(gateway, earlier):
    gateway.configure(f"allow={WWW}")
    with gateway.connect(WWW, 80) as connection:
        for request, end in EARLIER_REQUESTS if earlier != "none" else []:
            connection.sendall(request)
            if earlier == "answered":
                read_until(connection, end)
        connection.sendall(request_for("/socket", "Upgrade: websocket"))
        read_until(connection, b"Connection: Upgrade\r\n\r\n")
        connection.sendall(b"\x81\x00")
        assert connection.recv(10) == b"\x81\x00"


def test_a_body_cannot_pose_as_a_switch_of_protocols(gateway, world):
    forged = b"HTTP/1.1 101 Switching Protocols\r\n\r\n"
    gateway.configure(f"allow={WWW}")
    with gateway.connect(WWW, 80) as connection:
        connection.sendall(
            request_for(f"/counted/{len(forged)}") + request_for("/", "Upgrade: websocket")
        )
        read_until(connection, b"\r\n\r\n")
        world.stream.put(forged)
        read_until(connection, b"hello\n")
        connection.sendall(b"GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n")
        assert read_all(connection).startswith(b"HTTP/1.1 403 ")


def test_nobody_is_kept_waiting_for_a_host_name(gateway):
    gateway.configure(f"allow={WWW}")
    with gateway.connect(WWW, BANNER_PORT) as connection:
        assert connection.recv(100) == b"220 ready\r\n"
        for byte in b"GET ":
            connection.send(bytes([byte]))
            assert connection.recv(1) == bytes([byte])


def test_a_half_close_and_a_reset_are_passed_on(gateway):
    gateway.configure(f"allow={WWW}")
    with gateway.connect(WWW, ECHO_PORT) as connection:
        connection.sendall(b"hello ")
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == b"hello bye"
    with gateway.connect(WWW, RESET_PORT) as connection:
        connection.sendall(b"first")
        assert connection.recv(100) == b"first"
        connection.sendall(b"!")
        with pytest.raises(ConnectionResetError):
            connection.recv(1)


def test_large_transfers_are_exact_and_counted(gateway):
    gateway.configure(f"allow={WWW}")
    data = os.urandom(BIG)
    with gateway.connect(WWW, ECHO_PORT) as connection:

        def send():
            connection.sendall(b"\0" + data)
            connection.shutdown(socket.SHUT_WR)

        with concurrent.futures.ThreadPoolExecutor() as pool:
            sender = pool.submit(send)
            time.sleep(0.3)  # so that every queue on the way fills up
            assert read_all(connection) == b"\0" + data + b"bye"
            sender.result()
    gateway.stop()
    (close,) = gateway.events("close")
    assert (close["host"], close["address"], close["port"]) == (WWW, PUBLIC, ECHO_PORT)
    assert (close["sent"], close["received"]) == (BIG + 1, BIG + 4)


def test_many_downloads_at_once(gateway):
    gateway.configure(f"allow={WWW}")
    size = 300_000
    with concurrent.futures.ThreadPoolExecutor(40) as pool:
        replies = pool.map(lambda _: gateway.get(WWW, f"/bytes/{size}", port=80), range(80))
        assert {reply.body for reply in replies} == {pattern(size)}
    client = gateway.client(WWW, 80)
    assert fetch(client, "/digest", pattern(BIG)).body.decode() == sha256(pattern(BIG))


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def count_sockets(world):
    lines = Path(f"/proc/{world.pid}/net/unix").read_text().splitlines()
    return len(lines)


def test_connections_leave_nothing_behind(gateway, world):
    gateway.configure(f"allow={PUBLIC}")
    before = count_sockets(world)
    for _ in range(2000):
        gateway.connect(PUBLIC, ECHO_PORT).close()
    gateway.await_events("close", 2000)
    assert count_sockets(world) == before


def test_a_server_that_never_closes_does_not_stop_the_rest(gateway):
    gateway.configure(f"allow={PUBLIC}")
    for _ in range(2000 if SOAK else 1100):
        gateway.connect(PUBLIC, HOARD_PORT).close()
    assert gateway.get(PUBLIC, port=80).status == 200


def test_datagrams_are_checked_one_destination_at_a_time(gateway, world):
    gateway.configure(f"allow={WWW}")
    with gateway.connect(WWW, ECHO_PORT, socket.SOCK_DGRAM) as connection:
        for data in [b"ping", b"", pattern(30000)]:
            connection.send(data)
            assert connection.recv(65536) == data
        world.forget()
        for address in [(PUBLIC, ECHO_PORT), (gateway.resolve(WWW), 443)]:
            connection.connect(address)
            connection.send(b"ping")
            with pytest.raises(ConnectionRefusedError):
                connection.recv(10)
    assert "QUIC" in gateway.denials()
    assert world.arrivals == []


def test_a_new_policy_takes_effect_on_open_connections(gateway):
    gateway.configure(f"allow={WWW}", f"allow={OTHER}")
    with gateway.connect(WWW, ECHO_PORT) as kept, gateway.connect(OTHER, ECHO_PORT) as lost:
        address = lost.getpeername()[0]
        with pytest.raises(RefusedError, match="cannot understand"):
            gateway.configure("allow=exa mple.com")
        lost.send(b"\1")
        assert lost.recv(1) == b"\1"
        gateway.configure(f"allow={WWW}")
        with pytest.raises(ConnectionResetError):
            lost.recv(1)
        kept.send(b"\1")
        assert kept.recv(1) == b"\1"
    refused(gateway, address, ECHO_PORT)


def test_the_next_gateway_knows_the_addresses_but_grants_nothing_for_them(gateway, world, card):
    gateway.configure("allow=*.example.com", f"allow={OTHER}")
    www, other = gateway.resolve(WWW), gateway.resolve(OTHER)
    (names,) = gateway.ask(NAMES)
    gateway.stop()
    successor = Gateway(world, *card, names=names.removeprefix("names="))
    try:
        successor.configure("allow=*.example.com")
        assert successor.resolve("api.example.com") not in (www, other)
        successor.connect(www, 80).close()
        assert f"denied {OTHER}:80" in refused(successor, other, 80)
        assert "look it up again" in refused(successor, "198.19.9.9", 80)
    finally:
        successor.stop()


@pytest.mark.parametrize("bound", ["0.0.0.0", "127.0.0.1"])
def test_a_published_port_leads_into_the_guest(gateway, world, bound):
    with gateway.guest.new_socket() as listener:
        listener.bind((bound, 0))
        listener.listen()
        inside = listener.getsockname()[1]
        outside = int(gateway.configure(f"publish=0:{inside}").reply[str(inside)])
        with pytest.raises(RefusedError, match="127.0.0.1:8080: Address already in use"):
            gateway.configure("publish=8080")
        assert gateway.configure(f"publish=0:{inside}").reply == {str(inside): str(outside)}
        with world.connect(("127.0.0.1", outside)) as visitor, listener.accept()[0] as server:
            visitor.sendall(b"question")
            visitor.shutdown(socket.SHUT_WR)
            assert read_all(server) == b"question"
            server.sendall(b"answer")
            server.close()
            assert read_all(visitor) == b"answer"
        events = gateway.await_events("inbound")
        assert (events[0]["port"], events[0]["sent"], events[0]["received"]) == (inside, 6, 8)
        with pytest.raises(ConnectionRefusedError):
            world.connect((PUBLIC, outside))
        gateway.configure()
        with pytest.raises(ConnectionRefusedError):
            world.connect(("127.0.0.1", outside))


def test_the_guest_can_read_why_it_was_denied(gateway):
    gateway.configure(f"allow={WWW}:443")
    gateway.resolve("evil.test")
    refused(gateway, WWW, 22)
    page = gateway.get("gateway.thaw.internal", port=80).body.decode()
    assert "denied evil.test: no rule allows this name" in page
    assert f"denied {WWW}:22: no rule allows this host and port" in page
    events = [(e["protocol"], e["host"], e["cause"]) for e in gateway.events("denied")]
    assert events == [("dns", "evil.test", "no_rule"), ("tcp", WWW, "no_rule")]


def datagram_frame(destination, port, data, fragment=0):
    """With its virtio header, and no checksums."""
    ends = socket.inet_aton("198.18.0.2") + socket.inet_aton(destination)
    ip = struct.pack("!BBHHHBBH", 0x45, 0, 28 + len(data), 1, fragment, 64, 17, 0) + ends
    return bytes(24) + b"\x08\x00" + ip + struct.pack("!4H", 999, port, 8 + len(data), 0) + data


def test_fragments_and_broken_frames_are_dropped(gateway, world):
    gateway.configure(f"allow={PUBLIC}")
    whole = datagram_frame(PUBLIC, ECHO_PORT, b"ping")
    for length in range(len(whole)):
        gateway.frames.send(whole[:length])
    for fragment in (0x2000, 1):
        gateway.frames.send(datagram_frame(PUBLIC, ECHO_PORT, b"ping", fragment))
    gateway.frames.send(b"\1" + b"\xff" * 11 + whole[12:])
    assert gateway.get(PUBLIC, port=80).status == 200
    gateway.frames.send(whole)
    assert [event["protocol"] for event in gateway.await_events("connect", 2)] == ["tcp", "udp"]


def test_events_that_the_log_has_no_room_for_are_counted(gateway):
    gateway.configure()
    flood = 15000
    for port in range(1000, 1000 + flood):
        gateway.frames.send(datagram_frame("192.0.2.1", port, b""))
    gateway.query("gateway.thaw.internal", server=OWN_ADDRESS)
    events = []
    while events != (events := gateway.events()):
        pass
    dropped = sum(event["count"] for event in events if event["type"] == "dropped")
    kept = sum(event["type"] != "dropped" for event in events)
    assert dropped > 0
    assert dropped + kept == flood + 1


def test_the_hosts_file_is_read(gateway, world):
    gateway.configure("allow=localhost", "allow=127.0.0.1:80")
    assert gateway.get("localhost", port=80).status == 200
    assert world.queries == []


@pytest.fixture(params=[False, True], ids=["as started", "as a user"])
def either_gateway(request, world, card):
    made = Gateway(world, *card, as_user=request.param)
    yield made
    made.stop()


def test_the_gateway_is_confined(either_gateway):
    gateway = either_gateway.configure("secret=K", f"host={WWW}", "value=hush")
    assert gateway.get(WWW).status == 200
    lines = Path(f"/proc/{gateway.process.pid}/status").read_text().splitlines()
    status = {name: value.split() for name, value in (line.split(":", 1) for line in lines)}
    assert "0" not in status["Uid"] + status["Gid"]
    assert int(status["CapEff"][0], 16) == int(status["CapPrm"][0], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
    # No mount lies within its root.
    assert Path(f"/proc/{gateway.process.pid}/mountinfo").read_text() == ""

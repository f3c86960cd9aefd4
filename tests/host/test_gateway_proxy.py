"""The gateway behind an upstream proxy: one of the tests' own, and Debian's tinyproxy."""

import contextlib
import json
import socket
import ssl
import subprocess

import pytest
from gateway_rig import CONFIGURE, MARKS, Gateway, fetch, read_all

import company_proxy
from company_proxy import ADDRESS, ESTABLISHED, OUTSIDE, PORT, TOKEN, URL, CompanyProxy
from namespace import AS_USER
from world import BANNER_PORT, ECHO_PORT, METADATA, PRIVATE, PUBLIC, RESOLVER, pattern

pytestmark = MARKS

WWW = "www.example.com"
VALUE = "sk-live-7f3a9c1e5b2d4086"
BEARER = "Bearer thaw-secret-KEY-placeholder"
SECRET = ["secret=KEY", f"host={OUTSIDE}", f"value={VALUE}"]


@pytest.fixture(scope="module")
def running_proxy(world, tmp_path_factory):
    return CompanyProxy(world, tmp_path_factory.mktemp("company"))


@pytest.fixture
def proxy(running_proxy):
    running_proxy.reset()
    return running_proxy


def through(url=ADDRESS):
    return [f"https_proxy={url}", f"http_proxy={url}"]


def is_refused(gateway, host, port=443):
    with pytest.raises(ConnectionRefusedError):
        gateway.connect(host, port)
    return gateway.denials()


def exchange(gateway, request, host=OUTSIDE, port=80):
    with gateway.connect(host, port) as connection:
        connection.sendall(request.encode())
        return read_all(connection).decode()


def test_a_name_that_only_the_proxy_can_resolve(gateway, proxy, world):
    proxy.wants_credentials = True
    gateway.configure(f"allow={OUTSIDE}", *through(URL))
    assert gateway.get(OUTSIDE, "/bytes/3000000").body == pattern(3000000)
    assert proxy.lines == [f"CONNECT {OUTSIDE}:443"]
    assert world.requests[0]["headers"]["Proxy-Authorization"] is None
    assert gateway.events("dns", "connect") == [
        {"type": "dns", "name": OUTSIDE, "query": "A", "result": "proxied"},
        {"type": "connect", "host": OUTSIDE, "port": 443, "protocol": "tcp", "proxy": ADDRESS},
    ]


def test_a_resolver_that_never_answers(gateway, proxy, world):
    with world.new_socket(socket.SOCK_DGRAM) as silent:
        silent.bind((RESOLVER, 5353))
        gateway.ask(CONFIGURE, [f"allow={OUTSIDE}", f"resolver={RESOLVER}:5353", *through()])
        assert gateway.get(OUTSIDE, port=80).body == b"hello\n"
        assert b"outside" in silent.recv(512)


def test_the_rules_hold_and_the_proxy_hears_nothing_that_they_deny(gateway, proxy):
    gateway.configure(f"allow={OUTSIDE}:443", *through())
    assert gateway.resolve(WWW) is None
    assert "no rule allows" in is_refused(gateway, OUTSIDE, 8443)
    assert "no rule allows" in is_refused(gateway, PUBLIC)
    assert proxy.heads == []
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        gateway.secure(OUTSIDE, name=WWW)


@pytest.mark.parametrize("port", [80, 443])
def test_no_closed_address_is_reached_through_the_proxy(gateway, proxy, port):
    gateway.configure("allow=*", *through())
    names = ["private", "loopback", "zero", "metadata", "mapped", "nat64", "loopback6", "mixed"]
    for host in [PRIVATE, METADATA, "host.thaw.internal", *(f"{n}.example.com" for n in names)]:
        assert "opens only to a rule" in is_refused(gateway, host, port)
    for name in ["metadata.google.internal", "instance-data", "a.localhost", "printer.local"]:
        assert gateway.resolve(name) is None
    assert proxy.heads == []


def test_a_closed_address_that_a_rule_opens_is_dialled_directly(gateway, proxy, world):
    gateway.configure("allow=*.example.com", f"allow={PRIVATE}:443", *through())
    for host in "private.example.com", "mixed.example.com":
        assert gateway.get(host).body == b"hello\n"
    assert (world.arrivals, proxy.heads) == ([PRIVATE, PRIVATE], [])


@pytest.mark.parametrize("host", [PRIVATE, PUBLIC, WWW])
def test_the_proxy_itself_stays_closed(gateway, proxy, host):
    gateway.configure("allow=*", *through(f"{host}:{PORT}"), "direct=*")
    for target in [PRIVATE] if host == PRIVATE else [PUBLIC, WWW, "alias.example.com"]:
        assert "opens only to a rule" in is_refused(gateway, target, PORT)
    gateway.configure(f"allow={PUBLIC}:{PORT}", *through(f"{host}:{PORT}"), "direct=*")
    gateway.connect(PUBLIC, PORT).close()


@pytest.mark.parametrize(
    ("exceptions", "is_direct"),
    [
        ("example.com", True),
        ("localhost, .EXAMPLE.com", True),
        ("<local>;10.* *.example.com", True),
        (f"{WWW}:443,", True),
        ("*", True),
        (f"{WWW}:80", False),
        ("ww.example.com,ample.com", False),
    ],
)
def test_hosts_that_go_around_the_proxy(gateway, proxy, exceptions, is_direct):
    gateway.configure(f"allow={WWW}", *through(), f"direct={exceptions}")
    assert gateway.get(WWW).body == b"hello\n"
    assert proxy.lines == ([] if is_direct else [f"CONNECT {WWW}:443"])


def test_each_variable_has_its_ports(gateway, proxy):
    for entry in through():
        gateway.configure("allow=*", entry)
        for port in 80, 443, 8443:
            assert gateway.get(PUBLIC, port=port).body == b"hello\n"
    other = f"CONNECT {PUBLIC}:8443"
    assert proxy.lines == [f"CONNECT {PUBLIC}:443", other, f"GET http://{PUBLIC}/", other]


def test_udp_goes_around_the_proxy(gateway, proxy):
    gateway.configure(f"allow={WWW}", *through())
    with gateway.connect(WWW, ECHO_PORT, socket.SOCK_DGRAM) as connection:
        connection.send(b"ping")
        assert (connection.recv(10), proxy.heads) == (b"ping", [])


def test_a_proxy_by_a_short_name(world, card, proxy, tmp_path):
    (tmp_path / "resolv.conf").write_text(f"search example.com\nnameserver {RESOLVER}\n")
    own_mounts = ["unshare", "--mount", *["--map-root-user"] * AS_USER]
    script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
    gateway = Gateway(
        world, *card, wrapper=[*own_mounts, "sh", "-c", script, tmp_path / "resolv.conf"]
    )
    try:
        gateway.configure(f"allow={OUTSIDE}", "allow=www", *through(f"private:{PORT}"))
        assert gateway.get(OUTSIDE).body == b"hello\n"
        assert gateway.resolve("www") is None
    finally:
        gateway.stop()


def test_a_greeting_that_comes_with_the_answer(gateway, proxy):
    gateway.configure(f"allow={OUTSIDE}", *through())
    with gateway.connect(OUTSIDE, BANNER_PORT) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == b"220 ready\r\nbye"
    proxy.answer = b"HTTP/1.1 100 Wait\r\n\r\n" + ESTABLISHED + b"220 ready\r\n"
    with gateway.connect(OUTSIDE, BANNER_PORT) as connection:
        assert read_all(connection) == b"220 ready\r\n"


@pytest.mark.parametrize("port", [80, 8080])
def test_plain_http_needs_no_tunnel(gateway, proxy, world, port):
    proxy.wants_credentials, proxy.tunnel_ports = True, [443]
    gateway.configure(*SECRET, *through(URL))
    with contextlib.closing(gateway.client(OUTSIDE, port)) as client:
        assert fetch(client, "/mirror?a=b", pattern(300000)).body == pattern(300000)
        own = {"Authorization": BEARER, "Proxy_Authorization": "Basic b3du", "Upgrade": "h2c"}
        assert fetch(client, "/gzip", **own).headers["Content-Encoding"] == "gzip"
    site = f"http://{OUTSIDE}" + ("" if port == 80 else f":{port}")
    assert proxy.lines[-2:] == [f"POST {site}/mirror?a=b", f"GET {site}/gzip"]
    assert "b3du" not in proxy.heads[-1] and "h2c" not in proxy.heads[-1]
    assert world.requests[1]["headers"]["Authorization"] == BEARER


@pytest.mark.parametrize(
    "asked",
    [
        f"GET http://{METADATA}/ HTTP/1.1\r\nHost: {OUTSIDE}",
        f"GET / HTTP/1.1\r\nHost: {WWW}",
        f"CONNECT {WWW}:443 HTTP/1.1",
        "CONNECT / HTTP/1.1",
        "TRACE / HTTP/1.1\r\nMax-Forwards: 0",
        f"GET @{WWW}/ HTTP/1.1",
        "POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
    ],
)
def test_the_guest_cannot_speak_to_the_proxy(gateway, proxy, asked):
    gateway.configure(f"allow={OUTSIDE}", *through(URL))
    answer = exchange(gateway, f"GET / HTTP/1.1\r\n\r\n{asked}\r\n\r\n")
    assert "hello\nHTTP/1.1 403 Denied by thaw" in answer
    assert proxy.lines == [f"GET http://{OUTSIDE}/"]


def test_another_protocol_on_a_port_with_no_tunnel(gateway, proxy):
    proxy.tunnel_ports = [443]
    gateway.configure(f"allow={OUTSIDE}", *through())
    with pytest.raises(ConnectionResetError):
        exchange(gateway, "SSH-2.0-OpenSSH_9.2 Debian\r\n", port=22)
    assert f"{OUTSIDE}:22: the proxy {ADDRESS} answered 403" in gateway.denials()
    assert proxy.lines == [f"CONNECT {OUTSIDE}:22"]


@pytest.mark.parametrize(
    ("url", "host", "cause"),
    [
        (ADDRESS, OUTSIDE, "answered 407: it wants credentials"),
        (f"ann:wrong@{ADDRESS}", OUTSIDE, "answered 407: it rejected the credentials"),
        (URL, "blocked.example.com", "answered 403: it does not allow this host"),
        (URL, "missing.example.com", "answered 503: it could not reach this host"),
        (f"{PRIVATE}:1", OUTSIDE, f"cannot use the proxy {PRIVATE}:1: Connection refused"),
        ("absent.example.com", OUTSIDE, "absent.example.com:80: its name does not resolve"),
    ],
)
def test_the_cause_of_a_failure_is_told(gateway, proxy, url, host, cause):
    proxy.wants_credentials = True
    gateway.configure("allow=*", *through(url))
    assert cause in is_refused(gateway, host)
    assert [event["cause"] for event in gateway.events("denied")] == ["proxy"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "closed the connection without an answer"),
        (b"\x05\xff", "not well-formed"),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 40000, "longer than 32 KiB"),
        (b"HTTP/1.1 100 Wait\r\n\r\n" * 2000, "longer than 32 KiB"),
    ],
    ids=["none", "SOCKS", "long", "endless"],
)
def test_a_bad_answer(gateway, proxy, answer, cause):
    proxy.answer = answer
    gateway.configure("allow=*", *through())
    assert cause in is_refused(gateway, OUTSIDE)


def test_the_credentials_reach_neither_the_guest_nor_the_log(gateway, proxy):
    gateway.configure("allow=*", *through(URL))
    page = gateway.get("blocked.example.com", port=80)
    assert page.status == 403 and b"Proxy-Authorization: Basic ****" in page.body
    denials = is_refused(gateway, "blocked.example.com")
    proxy.answer = company_proxy.error_page(407, TOKEN)
    refusal = gateway.get(OUTSIDE, port=80)
    assert refusal.status == 502 and b"rejected the credentials" in refusal.body
    seen = f"{page.reason} {page.body} {refusal.body} {denials} {json.dumps(gateway.events())}"
    assert TOKEN.rstrip("=") not in seen and "w:rd" not in seen and "w%3Ard" not in seen


def test_a_secret_through_the_proxy(gateway, proxy, world):
    gateway.configure(*SECRET, *through())
    assert VALUE.encode() not in gateway.get(OUTSIDE, "/echo", Authorization=BEARER).body
    assert world.requests[0]["headers"]["Authorization"] == f"Bearer {VALUE}"
    assert proxy.lines == [f"CONNECT {OUTSIDE}:443"]


def test_a_proxy_that_intercepts_tls(gateway, proxy, world):
    proxy.intercepts = True
    gateway.configure(*SECRET, f"allow={WWW}", *through())
    refusal = gateway.get(OUTSIDE, Authorization=BEARER)
    assert refusal.status == 502 and b"if the proxy intercepts TLS" in refusal.body
    with pytest.raises(ssl.SSLCertVerificationError):
        gateway.secure(WWW, cafile=world.ca_file)
    assert "give its CA with --ca-file" in gateway.await_events("denied", 2)[1]["reason"]
    assert world.requests == []
    with proxy.ca_file.open() as trusted:
        gateway.ask(CONFIGURE, [*SECRET, f"resolver={RESOLVER}", *through()], [trusted.fileno()])
    assert gateway.get(OUTSIDE, Authorization=BEARER).body == b"hello\n"
    assert world.requests[0]["headers"]["Authorization"] == f"Bearer {VALUE}"


def test_a_change_resets_only_what_it_concerns(gateway, proxy):
    gateway.configure("allow=*", *through())
    with gateway.connect(OUTSIDE, ECHO_PORT) as kept, gateway.connect(WWW, ECHO_PORT) as denied:
        gateway.configure(f"allow={OUTSIDE}", *through(URL))
        kept.sendall(b"1")
        assert kept.recv(1) == b"1"
        with pytest.raises(ConnectionResetError):
            denied.recv(1)
        gateway.configure(f"allow={OUTSIDE}")
        with pytest.raises(ConnectionResetError):
            kept.recv(1)


@pytest.fixture
def tinyproxy(world, tmp_path):
    """Its address. It wants credentials, and tunnels only to port 443."""
    settings = ["Port 8888", f"Listen {PRIVATE}", "BasicAuth ann opensesame", "ConnectPort 443"]
    (tmp_path / "conf").write_text("\n".join([*settings, "Timeout 60", "LogLevel Info", ""]))
    command = [*world.enter, "tinyproxy", "-d", "-c", tmp_path / "conf"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert any("Accepting connections" in line for line in process.stdout)
        yield f"{PRIVATE}:8888"
        process.kill()


def test_a_real_proxy(gateway, world, tinyproxy):
    """By address, since tinyproxy would ask this machine's resolver for a name."""
    rules = ["secret=KEY", f"host={PUBLIC}", f"value={VALUE}"]
    gateway.configure(*rules, *through(f"http://ann:opensesame@{tinyproxy}/"))
    for port in 443, 80, 8080:
        assert gateway.get(PUBLIC, "/bytes/300000", port, Authorization=BEARER).body == pattern(
            300000
        )
    seen = [request["headers"] for request in world.requests]
    assert [headers["Authorization"] for headers in seen] == [f"Bearer {VALUE}", BEARER, BEARER]
    assert ["tinyproxy" in headers.get("Via", "") for headers in seen] == [False, True, True]
    for credentials, cause in ("", "wants credentials"), ("ann:wrong@", "rejected the credentials"):
        gateway.configure(*rules, *through(credentials + tinyproxy))
        assert cause in is_refused(gateway, PUBLIC)

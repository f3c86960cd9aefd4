"""Secrets: where the gateway puts them, where it does not, and what it hides in replies."""

import base64
import hashlib
import http.client
import json
import ssl
import urllib.parse
from pathlib import Path

import pytest
from gateway_rig import MARKS, Gateway, fetch, read_all

from world import PUBLIC, pattern

pytestmark = MARKS

API = "api.example.com"
VALUE = "sk-live/7f3a+9c1e5b2d4086"
MASKED = "*" * len(VALUE)
PLACEHOLDER = "thaw-secret-KEY-placeholder"
BEARER = f"Bearer {PLACEHOLDER}"


def secret(host=API, *more, name="KEY", value=VALUE):
    return [f"secret={name}", f"host={host}", f"value={value}", *more]


@pytest.fixture
def api(gateway):
    """A kept connection to the host of the secret."""
    client = gateway.configure(*secret()).client(API)
    yield client
    client.close()


def test_the_value_goes_into_one_header_only(api, gateway, world):
    body = f"my history mentions {PLACEHOLDER}".encode()
    fetch(api, f"/v1?key={PLACEHOLDER}", body, Authorization=BEARER, User_Agent=PLACEHOLDER)
    fetch(api)
    first, second = world.requests
    assert first["headers"]["Authorization"] == f"Bearer {VALUE}"
    assert first["headers"]["User-Agent"] == PLACEHOLDER
    assert (first["path"], first["body"]) == (f"/v1?key={PLACEHOLDER}", body)
    assert second["headers"]["Authorization"] is None
    assert first["peer"] == second["peer"]
    where = {"host": API, "port": 443}
    assert gateway.events("secret", "http") == [
        {"type": "secret", **where, "name": "KEY", "header": "Authorization"},
        {"type": "http", **where, "method": "POST", "path": "/v1", "status": 200},
        {"type": "http", **where, "method": "GET", "path": "/", "status": 200},
    ]
    assert VALUE not in json.dumps(gateway.events())
    assert VALUE.encode() not in Path(f"/proc/{gateway.process.pid}/cmdline").read_bytes()


def test_a_secret_is_bound_to_its_host_and_header(gateway, world):
    other = secret("*.example.com:8443", "header=X-Api-Key", name="OTHER", value="second-value")
    gateway.configure(*secret(f"{API}:443"), *other, "allow=other.example.org")
    both = f"{PLACEHOLDER} thaw-secret-OTHER-placeholder"
    gateway.get("www.example.com", port=8443, Authorization=both, x_api_key=both)
    untouched = gateway.client("other.example.org", cafile=world.ca_file)
    fetch(untouched, Authorization=both)
    assert [request["headers"]["Authorization"] for request in world.requests] == [both, both]
    assert world.requests[0]["headers"]["X-Api-Key"] == f"{PLACEHOLDER} second-value"


def test_basic_authentication(api, world):
    def basic(password):
        return "Basic " + base64.b64encode(f"git:{password}".encode()).decode()

    response = fetch(api, "/echo", Authorization=basic(PLACEHOLDER))
    assert world.requests[0]["headers"]["Authorization"] == basic(VALUE)
    assert "*" * 30 in response.headers["X-Echo"]


def test_a_whole_header_replaces_the_guests(gateway, world):
    plain = secret(PUBLIC, "whole=1", "header=X-Mode", name="MODE", value="l")
    gateway.configure(*secret(PUBLIC, "whole=1", value=f"Bearer {VALUE}"), *plain)
    assert gateway.get(PUBLIC, Authorization="mine").body == b"hello\n"
    assert world.requests[0]["headers"].get_all("Authorization") == [f"Bearer {VALUE}"]
    assert world.requests[0]["headers"]["X-Mode"] == "l"
    assert json.loads(gateway.get(PUBLIC, "/echo").body)["quoted"].strip("*") == ""


def test_never_over_plain_http(gateway, world):
    gateway.configure(*secret(), *secret(API, "whole=1", "header=X-Key"))
    gateway.get(API, port=80, Authorization=BEARER)
    assert VALUE not in str(world.requests[0]["headers"])


@pytest.mark.parametrize(
    ("host", "trusting", "why"),
    [("forged.example.org", True, "hostname mismatch"), (API, False, "local issuer")],
)
def test_never_to_a_server_that_fails_its_check(gateway, world, host, trusting, why):
    gateway.configure(*secret(host), trusting=trusting)
    response = gateway.get(host, Authorization=BEARER)
    assert response.status == 502
    assert why in response.body.decode()
    assert (world.requests, gateway.events("secret")) == ([], [])


def test_a_whole_url_is_passed_on_as_its_path_if_it_names_the_host(api, world):
    for url in f"https://{API}/v1", f"https://{API}:443?q":
        assert fetch(api, url, Host=f"{API}:").status == 200
    assert fetch(api, "https://www.example.com/", Host=API).status == 403
    assert [request["path"] for request in world.requests] == ["/v1", "/?q"]


def test_host_must_equal_the_tls_name(gateway, world):
    gateway.configure(*secret(), "allow=www.example.com")
    response = gateway.get(API, Authorization=BEARER, Host="www.example.com")
    assert (response.status, world.requests) == (403, [])
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        gateway.secure(API, name="www.example.com")


@pytest.mark.parametrize(
    "headers",
    [
        f"Host: {API}\r\nContent-Length: 4\r\nTransfer-Encoding: chunked",
        f"Host: {API}\r\nX: folded\r\n line",
        f"Host: {API}\r\nHost: evil.test",
        f"Host : {API}",
        "X: no host",
    ],
)
def test_what_does_not_parse_is_refused(api, world, headers):
    api.sock.sendall(f"POST / HTTP/1.1\r\nAuthorization: {BEARER}\r\n{headers}\r\n\r\n".encode())
    assert read_all(api.sock).startswith(b"HTTP/1.1 403 Denied by thaw")
    assert world.requests == []


def test_an_echo_is_masked(api, world):
    response = fetch(api, "/echo", Authorization=BEARER, Accept_Encoding="gzip, br")
    forms = json.loads(response.body)
    assert response.headers["X-Echo"] == forms["headers"]["Authorization"] == f"Bearer {MASKED}"
    assert forms["quoted"] == "*" * len(urllib.parse.quote(VALUE, safe=""))
    assert all("*" * 30 in form for form in forms["encoded"])
    assert world.requests[0]["headers"].get_all("Accept-Encoding") == ["identity"]
    for page in ["/drip", "/unframed"]:
        assert fetch(api, page, Authorization=BEARER).body.decode() == f"Bearer {MASKED}"


def test_a_reply_that_cannot_be_checked_is_withheld(api):
    response = fetch(api, "/gzip", Authorization=BEARER)
    assert response.status == 502
    assert b"encoded its response unasked" in response.body


def test_a_stream_arrives_as_it_is_made(api, world):
    api.request("GET", "/stream")
    response = api.getresponse()
    for number in range(3):
        event = b"data: %d\n" % number
        world.stream.put(event)
        assert response.readline() == event
    world.stream.put(VALUE[:5].encode())
    world.stream.put(None)
    assert response.read() == VALUE[:5].encode()


def test_bodies_of_every_kind_on_one_connection(api):
    data = pattern(5_000_000)
    digest = hashlib.sha256(data).hexdigest().encode()
    chunks = (data[at : at + 70_001] for at in range(0, len(data), 70_001))
    assert fetch(api, "/digest", chunks).body == digest
    assert fetch(api, "/digest", data, Expect="100-continue").body == digest
    assert fetch(api, "/bytes/99", method="HEAD").headers["Content-Length"] == "99"
    assert fetch(api, f"/bytes/{len(data)}").body == data
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError, ssl.SSLEOFError)):
        fetch(api, "/cut")


def test_pipelined_requests_are_each_checked(api, world):
    requests = [f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n" for host in (API, API, "evil.test")]
    api.sock.sendall("".join(requests).encode())
    replies = read_all(api.sock)
    assert (replies.count(b" 200 OK"), replies.count(b" 403 "), len(world.requests)) == (2, 1, 2)


def test_a_websocket(api):
    upgrade = f"Host: {API}\r\nUpgrade: websocket\r\nAuthorization: {BEARER}"
    api.sock.sendall(f"GET /socket HTTP/1.1\r\n{upgrade}\r\n\r\n".encode())
    received = b""
    while not received.endswith(MASKED.encode()):
        received += api.sock.recv(4096)
        assert VALUE.encode() not in received
    api.sock.sendall(b"\x81\x01s")
    assert api.sock.recv(10) == b"\x81\x01s"


def test_a_client_that_does_not_trust_the_ca_is_explained(gateway, world):
    gateway.configure(*secret())
    with pytest.raises(ssl.SSLCertVerificationError):
        gateway.secure(API, cafile=world.ca_file)
    gateway.await_events("denied")
    assert "trust $SSL_CERT_FILE" in gateway.denials()


def test_secrets_follow_the_policy_on_open_connections(gateway, world):
    before = gateway.configure(f"allow={API}").client(API)
    gateway.configure(*secret())
    with pytest.raises((ConnectionError, ssl.SSLError)):
        fetch(before)
    client = gateway.client(API)
    for entries in [secret(value="rotated-value"), [f"allow={API}"]]:
        gateway.configure(*entries)
        fetch(client, Authorization=PLACEHOLDER)
    sent = [request["headers"]["Authorization"] for request in world.requests]
    assert sent == ["rotated-value", PLACEHOLDER]


@pytest.mark.parametrize(("seed", "trusted"), [("5a" * 32, True), ("ff" * 32, False)])
def test_the_ca_follows_from_its_seed(gateway, world, card, seed, trusted):
    certificate = gateway.configure(*secret()).reply["ca"]
    gateway.stop()
    successor = Gateway(world, *card, seed=seed).configure(*secret())
    try:
        if trusted:
            assert fetch(successor.client(API, cadata=certificate)).status == 200
        else:
            with pytest.raises(ssl.SSLCertVerificationError):
                successor.client(API, cadata=certificate)
    finally:
        successor.stop()

"""Real clients in real guests, through both back ends, in a namespace that has no way out."""

import contextlib
import io
import json
import os
import signal
import socket
import subprocess
import time
import zipfile

import pytest

import thaw
from company_proxy import ADDRESS, OUTSIDE, PASSWORD, TOKEN, URL, CompanyProxy
from harness import SOAK, helpers_of
from world import ECHO_PORT, METADATA, PUBLIC, RESOLVER, World, pattern

# The whole process enters the namespace, and with it every gateway that it starts.
pytestmark = pytest.mark.root

API = "api.example.com"
WWW = "www.example.com"
VALUE = "sk-live-7f3a9c1e5b2d4086"
PLACEHOLDER = "thaw-secret-KEY-placeholder"
TAP = {"address": "192.0.2.2/24", "router": "192.0.2.1", "dns": RESOLVER}
DOWNLOAD = 50_000_000 if SOAK else 500_000
PRELUDE = f"""
import os, socket, ssl, urllib.request
def get(url, context=None):
    request = urllib.request.Request(url, headers=dict(Authorization=os.environ.get("KEY", "")))
    return urllib.request.urlopen(request, context=context).read()
def echoed(connection):
    connection.sendall(b"\\1")
    return connection.recv(1) == b"\\1"
def dial(host="{WWW}"):
    return socket.create_connection((host, {ECHO_PORT}))
"""


def make_wheel():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42\n")
        info = "tiny-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return archive.getvalue()


@pytest.fixture(scope="module", autouse=True)
def inside(tmp_path_factory):
    with contextlib.closing(World(tmp_path_factory.mktemp("world"))) as made:
        wheel = "/tiny-1.0-py3-none-any.whl"
        made.files = {"/simple/tiny/": f'<a href="{wheel}">w</a>'.encode(), wheel: make_wheel()}
        with made.entered():
            yield made


@pytest.fixture
def world(inside):
    inside.forget()
    return inside


@pytest.fixture
def tap(world):
    """A new tap0 for each test, since a destroyed monitor holds the last one until it has gone."""
    with os.fdopen(world.tap("tap0")) as device:
        world.ip("address add 192.0.2.1/24 dev tap0", "link set tap0 up")
        yield device
    world.ip("link delete tap0")


def rules(world, *allow, secret=False, **more):
    secrets = [thaw.Secret("KEY", API, value=VALUE)] if secret else []
    return thaw.Network(
        allow=allow, secrets=secrets, resolver=RESOLVER, ca_file=world.ca_file, **more
    )


@pytest.fixture(scope="module")
def prepared(inside):
    """A snapshot whose interpreter has PRELUDE, made with no network."""
    with thaw.Sandbox() as box:
        value(box, PRELUDE)
        box.files.write("/world.pem", inside.ca_file.read_bytes())
        box.snapshot("network-prepared")
    return "network-prepared"


@pytest.fixture(scope="module")
def with_pip(prepared):
    """Loading pip is most of its cost, so both back ends share that."""
    with thaw.Sandbox(prepared) as box:
        value(box, "import pip._internal.commands.install, pip._internal.cli.main as pip")
        box.snapshot("network-with-pip")
    return "network-with-pip"


def value(box, code):
    result = box.eval(code, timeout=300)
    assert result.exception is None, result.exception
    return result.value


def failure(box, code):
    exception = box.eval(code, timeout=300).exception
    assert exception, f"{code} did not fail"
    return f"{exception.name}: {exception.message}"


def gateways():
    return sorted(helpers_of(os.getpid(), "thaw-gateway"))


def try_real_clients(box, world):
    curl = f"curl -fsS --cacert /world.pem https://{WWW}/bytes/{DOWNLOAD} -o /tmp/got"
    upload = f"curl -fsS --data-binary @/tmp/got http://{WWW}/"
    assert box.run(f"{curl} && {upload}", check=True).stdout == "hello\n"
    assert world.requests[-1]["body"] == pattern(DOWNLOAD)
    context = "ssl.create_default_context(cafile='/world.pem')"
    assert value(box, f"get('https://{WWW}/', {context})") == repr(b"hello\n")
    index = "--index-url https://packages.example.com/simple --cert /world.pem"
    words = f"install --disable-pip-version-check --no-warn-conflicts {index} tiny".split()
    assert value(box, f"pip.main({words})") == "0"
    assert value(box, "import tiny; tiny.ANSWER") == "42"


def test_real_clients_through_the_gateway(with_pip, world):
    with thaw.Sandbox(with_pip, network=rules(world, "*.example.com")) as box:
        try_real_clients(box, world)
        assert "gaierror" in failure(box, "dial('other.example.org')")
        assert "ConnectionRefused" in failure(box, f"dial('{METADATA}')")
        assert "other.example.org" not in world.queries
        assert METADATA not in world.arrivals
        assert [line.split(":")[0] for line in box.denials()] == [
            "denied other.example.org",
            f"denied {METADATA}",
        ]
        assert box.denials() == []
    assert gateways() == []


def test_downloads_side_by_side_in_a_sandbox_and_its_fork(world, cpus):
    fetch = f"curl -fsS http://{WWW}/bytes/{DOWNLOAD} -o"
    with thaw.Sandbox(cpus=cpus, network=rules(world, WWW)) as box, box.fork()[0] as fork:
        for copy in (box, fork):
            copy.run(f"{fetch} /tmp/one & {fetch} /tmp/two && wait $!", check=True)
            assert copy.files.read_bytes("/tmp/one") == pattern(DOWNLOAD)
            assert copy.files.read_bytes("/tmp/two") == pattern(DOWNLOAD)


def test_real_clients_through_a_tap_device(with_pip, world, tap):
    tap.close()
    with thaw.Sandbox(with_pip, network=thaw.Network(tap="tap0", **TAP)) as box:
        assert gateways() == []
        try_real_clients(box, world)


def test_a_tap_device_survives_snapshots_under_traffic(prepared, world, tap):
    size = 2_000_000
    slow = thaw.Network(tap=tap.fileno(), rate="500K", **TAP)
    with contextlib.ExitStack() as stack:
        box = stack.enter_context(thaw.Sandbox(prepared, network=slow))
        began = time.monotonic()
        download = box.start(f"curl -fsS http://{WWW}/bytes/{size} -o /tmp/got", background=True)
        while not world.requests:
            time.sleep(0.05)
        box.snapshot("network-mid-transfer")
        box.suspend("network-on-tap")
        box = stack.enter_context(thaw.Sandbox.open("network-on-tap", network=slow))
        assert box.attach(download.pid).wait().ok
        # A slow machine only makes this more true.
        assert time.monotonic() - began > 1
        assert box.files.read_bytes("/tmp/got") == pattern(size)
    assert len(world.requests) == 1


def test_rules_come_and_go_while_it_runs(prepared, world):
    with thaw.Sandbox(prepared) as box:
        assert gateways() == []
        assert "unreachable" in failure(box, f"dial('{PUBLIC}')")
        box.set_network(rules(world, WWW, API))
        value(box, f"kept, lost = dial(), dial('{API}')")
        value(box, "handed_out = kept.getpeername(), lost.getpeername()")
        with pytest.raises(thaw.InvalidError, match="cannot understand"):
            box.set_network(rules(world, "www.*.com"))
        box.set_network(rules(world, WWW))
        assert "ConnectionReset" in failure(box, "lost.recv(1)")
        assert value(box, "echoed(kept)") == "True"

        box.set_network(rules(world, secret=True))
        value(box, f"get('https://{API}/')")
        assert world.requests[-1]["headers"]["Authorization"] == VALUE

        (gateway,) = gateways()
        os.kill(gateway, signal.SIGKILL)
        with pytest.raises(thaw.DisconnectedError, match="gateway has ended"):
            box.denials()
        box.set_network(rules(world, WWW))
        assert value(box, "kept = dial(); echoed(kept)") == "True"
        assert value(box, "kept.getpeername() in handed_out") == "False"
        box.set_network(thaw.Network())
        # The gateway resets it as it leaves, and the guest aborts it. Either may come first.
        assert failure(box, "kept.recv(1)").startswith(("ConnectionReset", "ConnectionAborted"))
        assert "unreachable" in failure(box, f"dial('{PUBLIC}')")
        assert gateways() == []


def test_clones_forks_and_resets(prepared, world):
    with thaw.Sandbox(prepared, network=rules(world, "*.example.com", publish=["0:81"])) as box:
        value(box, f"dial('{API}').close(); old = dial(); cached = old.getpeername()[0]")
        value(box, "server = socket.create_server(('127.0.0.1', 81))")
        value(box, "local = socket.create_connection(('127.0.0.1', 81)); peer = server.accept()[0]")
        box.snapshot("network-connected")
        (fork,) = box.fork()
        assert value(box, "echoed(old)") == "True"
        port = box.host_port(81)
        box.reset("network-connected")
        with fork, thaw.Sandbox("network-connected", network=rules(world, WWW)) as clone:
            for copy in (box, fork, clone):
                assert "ConnectionAborted" in failure(copy, "old.recv(1)")
                assert value(copy, "echoed(dial(cached)), local.send(b'x')") == "(True, 1)"
            with pytest.raises(thaw.NotFoundError):
                fork.host_port(81)
        with socket.create_connection(("127.0.0.1", port)) as visitor:
            value(box, "server.accept()[0].sendall(b'inside')")
            assert visitor.recv(10) == b"inside"
    with thaw.Sandbox("network-connected") as unplugged:
        assert gateways() == []
        assert "unreachable" in failure(unplugged, "dial(cached)")


def data_written(since, *folders):
    """What is not a hole in the files that are this new."""
    for path in (path for folder in folders for path in folder.rglob("*")):
        if not path.is_file() or path.stat().st_mtime < since:
            continue
        end = 0
        with path.open("rb") as file, contextlib.suppress(OSError):  # past the last data
            while True:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
                end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
                yield os.pread(file.fileno(), end - start, start)


def test_a_secret_is_used_and_stored_nowhere(
    cli, prepared, world, tmp_path, monkeypatch, thaw_home
):
    began = time.time()
    log = tmp_path / "log.jsonl"
    with thaw.Sandbox(prepared, network=rules(world, secret=True), audit=log) as box:
        # As the very first command, with a certificate made this instant.
        echo = box.run(f'curl -fsS -H "Authorization: Bearer $KEY" https://{API}/echo', check=True)
        assert world.requests[0]["headers"]["Authorization"] == f"Bearer {VALUE}"
        assert json.loads(echo.stdout)["headers"]["Authorization"] == "Bearer " + "*" * len(VALUE)
        box.files.write("/echo.json", echo.stdout)
        value(box, "loaded = ssl.create_default_context()")
        box.snapshot("network-after-secret")
        box.suspend("network-keeper")
    stored = b"".join(data_written(began - 1, thaw_home, tmp_path))
    # The placeholder shows that the search covers what the guest had in hand.
    assert (PLACEHOLDER.encode() in stored, VALUE.encode() in stored) == (True, False)
    assert '"type":"secret"' in log.read_text()

    with pytest.raises(thaw.InvalidError, match="the secret KEY has no value"):
        thaw.Sandbox.open("network-keeper")
    copied = cli("cp", "network-keeper:/echo.json", tmp_path, status=0)
    assert "no network for now: the secret KEY has no value" in copied.stderr
    assert (tmp_path / "echo.json").read_text() == echo.stdout
    monkeypatch.setenv("KEY", "a-rotated-value")
    with thaw.Sandbox.open("network-keeper") as box:
        value(box, f"get('https://{API}/', loaded)")
        assert world.requests[-1]["headers"]["Authorization"] == "a-rotated-value"
    for source in ("network-after-secret", "network-keeper"):
        with thaw.Sandbox(source) as clone:
            assert gateways() == []
            left = clone.run("env; tail -n 20 /etc/ssl/certs/ca-certificates.crt").stdout
            assert not [word for word in ("KEY=", "SSL_CERT", "gateway") if word in left]


def test_a_secret_adds_to_the_sandboxs_own_cas(prepared, world):
    own = {"SSL_CERT_FILE": "/own.pem", "GIT_SSL_CAINFO": "/own.pem", "PIP_CERT": "/absent.pem"}
    key = (world.ca_file.parent / "ca.key").read_text()
    with thaw.Sandbox(prepared, env=own, network=rules(world, WWW, secret=True)) as box:
        box.files.write("/own.pem", key + world.ca_file.read_text())
        both = f'curl -fsS -H "Authorization: $KEY" https://{WWW}/ https://{API}/'
        assert box.run(both, check=True).stdout == "hello\nhello\n"
        sent = [request["headers"]["Authorization"] for request in world.requests]
        assert sent == [PLACEHOLDER, VALUE]
        shown = box.run('echo "$PIP_CERT $REQUESTS_CA_BUNDLE"; cat "$GIT_SSL_CAINFO"').stdout
        assert shown.startswith("/absent.pem /etc/ssl/certs/ca-certificates.crt\n")
        assert (shown.count("BEGIN CERTIFICATE"), "PRIVATE KEY" in shown) == (2, False)


def test_the_stream_of_events(prepared, world):
    audit = thaw.Audit(stream=True)
    with thaw.Sandbox(prepared, network=rules(world, WWW), audit=audit) as box:
        box.run(["sh", "-c", f"curl -s {WWW} >/tmp/$'\\x1b'; kill -9 $$", '\x1b[2J\udcff"\n'])
        box.files.read_bytes("/world.pem")
        box.flush_audit()
        # The guest's root can silence its reporter, but not unnoticed.
        box.run("kill -9 $(grep -l '^PPid:.1$' /proc/*/status | cut -d/ -f3 | grep -vx $$)")
        box.kill()
        events = []
        with pytest.raises(thaw.StoppedError):
            while True:
                events.append(box.read_event(timeout=60))

    def find(kind, **members):
        wanted = {"type": kind, **members}.items()
        found = [event for event in events if wanted <= event.items()]
        assert found, (wanted, [event for event in events if event["type"] == kind])
        return found[0]

    assert (events[0]["type"], events[-1]["type"]) == ("start", "end")
    assert find("call", call="exec", source="host")["argv"][3] == '\x1b[2J\ufffd"\n'
    find("call", target="/world.pem", source="host")
    find("dns", name=WWW, result="found", source="host")
    assert find("close", host=WWW, port=80, address=PUBLIC, source="host")["received"] > 0
    curl = find("process_start", argv=["curl", "-s", WWW], path="/usr/bin/curl", source="guest")
    shell = find("process_fork", pid=curl["pid"])["parent"]
    find("process_end", pid=curl["pid"], status=0, source="guest")
    find("process_end", pid=shell, signal=9)
    find("file_open", path="/etc/resolv.conf", pid=curl["pid"], source="guest")
    assert find("file_write", source="guest")["path"].startswith("/tmp/")
    find("guest_silent", source="host")


def test_a_full_log_counts_what_it_drops(prepared, tmp_path):
    log = tmp_path / "log.jsonl"
    with thaw.Sandbox(prepared, audit=thaw.Audit(log, max_size="20K")) as box:
        value(box, "for _ in range(300): open('/world.pem').close()")
        box.files.read_bytes("/etc/hosts")
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert any(event.get("target") == "/etc/hosts" for event in events)
    opened = sum(event["type"] == "file_open" for event in events)
    (dropped,) = (event["count"] for event in events if event["type"] == "dropped")
    assert 0 < opened < 100 < dropped


def test_the_command_line(cli, world, tmp_path):
    log = tmp_path / "log.jsonl"
    site = ["--resolver", RESOLVER, "--ca-file", world.ca_file]
    script = f'curl -fsS -H "X-Key: $KEY" https://{API}/v1 && curl -fsS {WWW}'
    secret = ["--secret", f"KEY@{API}=X-Key"]
    options = {"env": {"KEY": VALUE}}

    def run(*flags, status=0):
        return cli("run", *site, *flags, "--", "sh", "-c", script, status=status, **options)

    assert run(*secret, "--observe", "--audit", log).stdout == "hello\nhello\n"
    assert world.requests[0]["headers"]["X-Key"] == VALUE
    proposal = cli("audit", log, status=0).stdout.split("would have sufficed\n")[1].split()
    assert " ".join(proposal) == f"--allow {API}:443 --allow {WWW}:80 --secret KEY@{API}:443=X-Key"
    assert run(*proposal).stderr == ""
    assert f"thaw: denied {WWW}: no rule allows this name" in run(*secret, status=6).stderr
    assert " ".join(proposal) in run(*secret, "--observe").stderr

    (tmp_path / "rules.txt").write_text(f"\ufeff{API}\r\n\r\n{WWW}:80  # the site\r\n")
    rules_file = ["--allow-file", tmp_path / "rules.txt"]
    created = cli("create", "network-cli", *site, *rules_file, "--publish", "0:80", status=0)
    assert "only while this command runs; `thaw start network-cli` keeps it" in created.stderr
    assert cli("exec", "network-cli", "--", "curl", "-fsS", WWW, status=0).stdout == "hello\n"
    unplugged = cli("exec", "network-cli", "--no-network", "--", "curl", "-sS", WWW, status=6)
    assert f"it loses allow={API}, allow={WWW}:80, publish=0:80, resolver=" in unplugged.stderr


def test_mcp_obeys_the_operators_rules_and_tells_the_model(cli, world):
    arguments = {"command": f"curl -fsS {WWW}; curl -fs {API}"}
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "run_command", "arguments": arguments},
    }
    served = cli("mcp", "--resolver", RESOLVER, "--allow", WWW, input=json.dumps(call), status=0)
    text = json.loads(served.stdout)["result"]["content"][0]["text"]
    assert text.startswith(f"hello\n[exit status 6]\n[denied {API}: no rule allows this name")


def test_an_images_setup_has_the_callers_network_and_the_image_has_none(cli, world):
    setup = f"curl -sS http://{WWW}/simple/tiny/ -o /fetched && ! curl -s http://{API}/"
    network = ["--allow", WWW, "--resolver", RESOLVER]
    added = cli("image", "add", "fetcher", "python", "--setup", setup, *network, status=0)
    assert API in added.stderr
    check = f"cat /fetched && ! curl -s http://{WWW}/"
    later = cli("run", "--from", "fetcher", "--cold", "sh", "-c", check, status=0)
    assert later.stdout.encode() == world.files["/simple/tiny/"]


def test_a_company_network(world, tmp_path, cli, thaw_home):
    proxy = CompanyProxy(world, tmp_path)
    proxy.wants_credentials, proxy.tunnel_ports, proxy.intercepts = True, [443], True
    # As a company hands it out: its CA among others.
    cas = tmp_path / "company.pem"
    cas.write_text(world.ca_file.read_text() * 400 + proxy.ca_file.read_text())
    flags = ["--resolver", RESOLVER, "--ca-file", cas, "--allow", "*.example.com"]
    env = {"HTTPS_PROXY": URL, "http_proxy": URL, "NO_PROXY": WWW, "KEY": VALUE}
    cli("create", "company", *flags, "--secret", f"KEY@{API}", env=env, status=0)
    urls = f"https://{OUTSIDE} http://{OUTSIDE} http://{WWW} https://blocked.example.com"
    script = f"""curl -sSH "Authorization: $KEY" https://{API} {urls}
        env | grep -ci _proxy; grep -c "^# The CA of" $SSL_CERT_FILE"""
    result = cli("exec", "company", "--", "sh", "-c", script, env=env, status=0)
    assert result.stdout == "hello\n" * 4 + "0\n402\n"
    assert f"denied blocked.example.com:443: the proxy {ADDRESS} answered 403" in result.stderr
    assert world.requests[0]["headers"]["Authorization"] == VALUE
    assert WWW not in "".join(proxy.heads)

    around = thaw.Network(allow=["*.example.com"], resolver=RESOLVER, proxy=URL, no_proxy=[WWW])
    assert ADDRESS not in repr(around)
    proxy.reset()
    with thaw.Sandbox.open("company", network=around) as box:
        assert box.run(f"curl -sS http://{WWW} http://{OUTSIDE}").stdout == "hello\n" * 2
        assert b"# The CA of" not in box.files.read_bytes("/etc/ssl/certs/ca-certificates.crt")
        box.suspend()
    assert proxy.lines == [f"GET http://{OUTSIDE}/"]
    needles = [f"-e{text}" for text in (TOKEN, PASSWORD, URL.split("@")[0])]
    (stored,) = thaw_home.glob("**/names/company")
    assert subprocess.run(["grep", "-rqF", *needles, stored]).returncode == 1
    cli("rm", "company", status=0)

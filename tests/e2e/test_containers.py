"""Containers in a guest: what they need of it, and in the soak Debian's Docker and Podman."""

import contextlib
import urllib.request

import pytest

import thaw
from image_kit import CONTAINER_PACKAGES, busybox_layer
from mirror import PACKAGES, USE_THE_MIRROR, inside_mirror
from world import BANNER_PORT, pattern

WWW = "www.example.com"
API = "api.example.com"
SECRET = thaw.Secret("KEY", API, value="the-real-value")

ESCAPE = """
import os
os.mkdir("/sys/fs/cgroup/escaped")
open("/sys/fs/cgroup/escaped/cgroup.procs", "wb", buffering=0).write(b"0")
def cpu_us(path):
    return int(open(f"/sys/fs/cgroup/{path}/cpu.stat").read().split()[1])
"""
WATCH = """
import select
cgroup = open("/proc/{pid}/cgroup").read().strip().removeprefix("0::")
events = open("/sys/fs/cgroup" + cgroup + "/cgroup.events")
events.read()
changes = select.poll()
changes.register(events, select.POLLPRI)
"""


def value(box, code):
    result = box.eval(code, timeout=300)
    assert result.exception is None, result.exception
    return result.value


@contextlib.contextmanager
def expecting_a_freeze(box, pid):
    """The cgroup of a process that lives on has no other event to report."""
    value(box, WATCH.format(pid=pid))
    assert value(box, "changes.poll(0)") == "[]"
    yield
    assert value(box, "len(changes.poll())") == "1"


def test_a_process_in_a_cgroup_of_its_own_is_frozen_and_counted():
    with thaw.Sandbox() as box:
        value(box, ESCAPE)
        with expecting_a_freeze(box, "self"):
            box.snapshot("escaped")
        assert value(box, "0 < cpu_us('escaped') <= cpu_us('.')") == "True"
        # What it sees as the root is the cgroup that is frozen, and no way out of that.
        assert box.run("cat /sys/fs/cgroup/cgroup.freeze /proc/1/cgroup").stdout == "0\n0::/..\n"
        assert not box.run("echo 0 >/sys/fs/cgroup/cgroup.procs").ok


def test_the_kernel_has_what_runtimes_use():
    script = """set -e
        cat /sys/fs/cgroup/cgroup.controllers
        ip link add bridge0 type bridge
        ip link add near master bridge0 type veth peer name far
        ls /sys/class/net/bridge0/brif
        cat /proc/sys/net/bridge/bridge-nf-call-iptables
        truncate -s 1M /tmp/disk; losetup --find --show /tmp/disk"""
    with thaw.Sandbox() as box:
        found = box.run(script, check=True).stdout.splitlines()
    assert found == ["cpuset cpu io memory pids", "near", "1", "/dev/loop0"]


# The recipes of docs/containers.md.
INSTALL = "apt-get update && apt-get install -y --no-install-recommends"
RECIPES = {
    "docker": (
        "docker.io docker-compose",
        ["--start", "mount -t tmpfs run /run && exec dockerd", "--ready", "docker info"],
    ),
    "podman": (
        "podman aardvark-dns iptables slirp4netns uidmap",
        ["--start", "mount -t tmpfs run /run", "--ready", "mountpoint /run"],
    ),
}

DOCKERFILE = f"""
FROM scratch
ADD busybox.tar /
RUN mkdir /www && wget -qO /www/index.html http://{WWW}/
CMD ["httpd", "-f", "-h", "/www"]
"""
COMPOSE_FILE = """
services:
  server: {image: web}
  client: {image: web, command: "wget -qO- http://server/", depends_on: [server]}
"""


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    with inside_mirror(tmp_path_factory.mktemp("mirror")) as made:
        made.repository = CONTAINER_PACKAGES
        yield made


class Engine:
    """Docker or Podman in a sandbox."""

    def __init__(self, name, box):
        self.name, self.box = name, box

    def __call__(self, *words, **options):
        return self.box.run([self.name, *words], check=True, **options).stdout

    def page(self):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.box.host_port(8080)}/") as reply:
            return reply.read()


def add_image(cli, mirror, name):
    packages, start = RECIPES[name]
    flags = ["--setup", f"{USE_THE_MIRROR}; {INSTALL} {packages}", *start, *mirror.flags(PACKAGES)]
    cli("image", "add", name, "python", *flags, "--ready-timeout", "20m", status=0)


@pytest.fixture(scope="module", params=RECIPES)
def engine(request, cli, mirror):
    """It has built the image "web", and runs that as "server" on the published port."""
    add_image(cli, mirror, request.param)
    rules = mirror.rules(WWW, publish=["0:8080"], secrets=[SECRET], ca_file=mirror.ca_file)
    with thaw.Sandbox(request.param, memory="1G", network=rules, start_timeout="30m") as box:
        engine = Engine(request.param, box)
        box.files.mkdir("/project")
        box.files.write("/project/busybox.tar", busybox_layer())
        box.files.write("/project/Dockerfile", DOCKERFILE)
        engine("build", "--tag", "web", "/project")
        engine("run", "--detach", "--name", "server", "--publish", "8080:80", "web")
        await_in(engine, "wget -qO- http://127.0.0.1/")
        yield engine


def library_folders(box):
    return box.run("ls -d /usr /lib*", check=True).stdout.split()


def await_in(engine, condition):
    return engine("exec", "server", "sh", "-c", f"until {condition}; do sleep 1; done")


@pytest.mark.soak
@pytest.mark.root
class TestEngines:
    def test_a_published_port_leads_to_the_container(self, engine):
        assert engine.page() == b"hello\n"

    def test_containers_reach_each_other_and_what_the_rules_allow(self, engine, mirror):
        size = 300_000
        script = f"""wget -qO- http://$0/ && wget -qO /got http://{WWW}/bytes/{size} &&
            ! wget -qO- http://other.example.org/ && cat /got >&2"""
        address = engine("inspect", "--format", "{{.NetworkSettings.IPAddress}}", "server").strip()
        result = engine.box.run([engine.name, "run", "--rm", "web", "sh", "-c", script, address])
        assert result.stdout.startswith("hello\n")
        assert result.stderr_bytes.endswith(pattern(size))
        assert "other.example.org" not in mirror.queries

    def test_a_container_uses_a_secret_that_it_is_handed(self, engine, mirror):
        """BusyBox checks no certificate, so this borrows the guest's curl."""
        handed = ["--env", "KEY", "--volume", "/etc/ssl/certs/ca-certificates.crt:/tmp/ca.crt"]
        borrowed = [f"--volume={path}:{path}:ro" for path in library_folders(engine.box)]
        script = f'/usr/bin/curl -sS -H "Authorization: $KEY" https://{API}/'
        flags = [*handed, "--env", "SSL_CERT_FILE=/tmp/ca.crt", *borrowed]
        assert engine("run", "--rm", *flags, "web", "sh", "-c", script) == "hello\n"
        assert mirror.requests[-1]["headers"]["Authorization"] == SECRET.value

    def test_an_ordinary_user_runs_a_container(self, engine):
        if engine.name == "docker":
            engine.box.run("adduser user docker", check=True)
        else:
            engine("import", "/project/busybox.tar", "web", user="user")
        said = engine("run", "--rm", "web", "/bin/wget", "-qO-", f"http://{WWW}/", user="user")
        assert said == "hello\n"

    def test_limits_hold(self, engine):
        limits = ["--memory", "64m", "--pids-limit", "9", "--cpus", "0.5", "--cpuset-cpus", "0"]
        script = "cd /sys/fs/cgroup && cat memory.max pids.max cpu.max cpuset.cpus"
        found = engine("run", "--rm", *limits, "web", "sh", "-c", script)
        assert found.splitlines() == [str(64 << 20), "9", "50000 100000", "0"]

    def test_a_snapshot_and_a_fork_keep_the_container(self, engine, mirror):
        name = f"{engine.name}-running"
        reader = f"sleep 9999 | {{ nc {WWW} {BANNER_PORT}; >/aborted; }} >/banner"
        engine("exec", "--detach", "server", "sh", "-c", reader)
        assert await_in(engine, "[ -s /banner ] && cat /banner") == "220 ready\r\n"
        pid = engine("inspect", "--format", "{{.State.Pid}}", "server").strip()
        with expecting_a_freeze(engine.box, pid):
            engine.box.snapshot(name)
        (fork,) = engine.box.fork(1)
        with fork, thaw.Sandbox(name, network=mirror.rules(WWW, publish=["0:8080"])) as restored:
            assert Engine(engine.name, restored).page() == b"hello\n"
            for clone in Engine(engine.name, fork), Engine(engine.name, restored):
                await_in(clone, "[ -e /aborted ]")
                assert clone("run", "--rm", "web", "wget", "-qO-", f"http://{WWW}/") == "hello\n"
        assert engine.page() == b"hello\n"
        assert "aborted" not in engine("exec", "server", "ls", "/")

    def test_the_engine_works_after_a_cold_boot(self, engine):
        name = f"{engine.name}-stopped"
        engine.box.snapshot(name)
        with thaw.Sandbox(name, cold=True, start_timeout="30m") as box:
            booted = Engine(engine.name, box)
            assert booted("ps", "--quiet") == ""
            booted("start", "server")
            assert await_in(booted, "wget -qO- http://127.0.0.1/") == "hello\n"

    def test_services_find_each_other_by_name(self, engine):
        if engine.name == "docker":
            engine.box.files.write("/project/docker-compose.yml", COMPOSE_FILE)
            said = engine.box.run("docker-compose run --rm -T client", workdir="/project").stdout
        else:
            engine("network", "create", "own")
            engine("run", "--detach", "--network", "own", "--name", "named", "web")
            said = engine("run", "--rm", "--network", "own", "web", "wget", "-qO-", "http://named/")
        assert said == "hello\n"

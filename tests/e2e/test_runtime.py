"""thaw-runtime with a guest and no engine. tests/engines has the real ones."""

import contextlib
import errno
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import thaw
from harness import PATIENCE_SECONDS, eventually
from runtime_kit import (
    add_local_address,
    as_engine,
    bind,
    configuration,
    greeting,
    in_network_of,
    thaw_processes,
)
from world import RESOLVER, World

pytestmark = pytest.mark.root


@pytest.fixture
def runtime(tmp_path):
    with as_engine(tmp_path) as runtime:
        yield runtime


def test_a_containers_life(runtime, tmp_path):
    volume = tmp_path / "volume"
    volume.mkdir()
    os.chown(volume, 1500, 1500)
    config = configuration("trap 'exit 7' TERM; echo $$ >/data/made; echo up; sleep 999 & wait")
    config["hostname"] = "box"
    config["process"]["user"] = {"uid": 1500, "gid": 1600}
    config["mounts"] += [bind(volume, "/data"), bind(volume, "/same", "ro")]
    container = runtime.create(config)
    assert json.loads(container("state").stdout)["pid"] == container.pid
    assert (container.status(), container.output()) == ("created", "")

    container("start")
    eventually(lambda: container.output() == "up\n")
    made = (volume / "made").stat()
    assert (made.st_uid, made.st_gid) == (1500, 1600)
    script = "cat - /same/made /proc/sys/kernel/hostname; echo >/same/other || exit 3"
    assert container.run(script, input="in\n", status=3) == "in\n1\nbox\n"

    container("pause")
    assert container.status() == "paused"
    container("resume")
    container("kill", "TERM")
    assert container.wait() == 7
    assert container.status() == "stopped"
    assert "container not running" in container("kill", status=1).stderr
    container("delete")
    assert runtime.names() == []


def run_to_its_end(runtime, config):
    container = runtime.create(config)
    container("start")
    status = container.wait()
    container("delete")
    return status, container.output()


def in_cgroup(config, name):
    config["linux"]["cgroupsPath"] = f"/{name}"
    return config, Path("/sys/fs/cgroup", name)


@pytest.mark.soak
def test_the_process_gets_its_settings(runtime):
    script = """
        id -G; umask; ulimit -n; ulimit -Hn
        cat /proc/self/oom_score_adj /proc/sys/net/ipv4/ip_default_ttl
        grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status; wc -c </proc/version
        echo 1 >/proc/sys/vm/swappiness; mkdir /dev/new; mknod /dev/disk b 254 0; cat /dev/disk"""
    config = configuration(script)
    config["process"] |= {
        "user": {"uid": 0, "gid": 7, "additionalGids": [8, 9], "umask": 0o27},
        "rlimits": [{"type": "RLIMIT_NOFILE", "soft": 100, "hard": 200}],
        "capabilities": {name: ["CAP_MKNOD"] for name in ("bounding", "effective", "permitted")},
        "noNewPrivileges": True,
        "oomScoreAdj": 123,
    }
    no_mkdir = {"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": errno.EMLINK}
    config["linux"] |= {
        "sysctl": {"net.ipv4.ip_default_ttl": "42"},
        "maskedPaths": ["/proc/version", "/missing"],
        "readonlyPaths": ["/proc/sys"],
        "seccomp": {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [no_mkdir]},
    }
    _, output = run_to_its_end(runtime, config)
    assert [line.split(": ")[-1].split("\t")[-1] for line in output.splitlines()] == [
        *(
            "7 8 9",
            "0027",
            "100",
            "200",
            "123",
            "42",
            f"{1 << 27:016x}",
            f"{1 << 27:016x}",
            "1",
            "0",
        ),
        *("Read-only file system", "Too many links", "Permission denied"),
    ]


@pytest.mark.soak
def test_a_missing_program_fails_the_creation_and_leaves_nothing(runtime):
    config, cgroup = in_cgroup(configuration(), "thaw-test-missing")
    config["process"]["args"] = ["missing"]
    with leaving_nothing(runtime, cgroup):
        result = runtime("create", "--bundle", runtime.bundle(config), "box", status=1)
    assert result.stderr == 'thaw-runtime: exec: "missing": executable file not found in $PATH\n'


@pytest.mark.soak
def test_hooks_get_the_state_in_order(runtime, tmp_path):
    log = tmp_path / "hooks"
    kinds = ["prestart", "createRuntime", "poststart", "poststop"]
    config = configuration()
    config["hooks"] = {
        kind: [
            {
                "path": "/bin/sh",
                "args": ["sh", "-c", f"(echo $KIND; cat) >>{log}"],
                "env": [f"KIND={kind}"],
            }
        ]
        for kind in kinds
    }
    assert run_to_its_end(runtime, config) == (0, "")
    lines = log.read_text().splitlines()
    assert lines[::2] == kinds
    statuses = [json.loads(line)["status"] for line in lines[1::2]]
    assert statuses == ["creating", "creating", "running", "stopped"]


@pytest.mark.soak
def test_limits_and_their_update(runtime):
    config, cgroup = in_cgroup(configuration("sleep 999"), "thaw-test-limits")
    config["mounts"].append({"destination": "/cgroup", "type": "cgroup"})
    config["linux"]["resources"] = {"cpu": {"quota": 90000}, "pids": {"limit": 50}}
    container = runtime.create(config)
    container("start")
    assert (cgroup / "cpu.max").read_text() == "90000 100000\n"
    assert json.loads(container("ps", "--format", "json").stdout) == [container.pid]

    def update(status, **resources):
        return container("update", "--resources", "-", input=json.dumps(resources), status=status)

    update(0, cpu={"quota": 100000}, memory={"limit": 1 << 30})
    assert (cgroup / "cpu.max").read_text() == "100000 100000\n"
    assert container.run("cat /cgroup/memory.max /cgroup/pids.max") == f"{1 << 30}\n50\n"
    assert "memory.limit" in update(1, memory={"limit": 4 << 30}).stderr
    container("kill", "9")
    assert container.wait() in (137, -signal.SIGKILL)
    container("delete")
    assert not cgroup.exists()


@pytest.mark.soak
def test_an_exec_follows_its_stand_in_and_carries_much_data(runtime):
    container = runtime.create(configuration("sleep 999"))
    container("start")
    data = os.urandom(3 << 20)
    assert container.run("cat", input=data) == data
    script = "trap 'exit 6' USR1; echo $$; while :; do sleep 1; done"
    for number, status in ((signal.SIGUSR1, 6), (signal.SIGKILL, -signal.SIGKILL)):
        with runtime.start(
            "exec", "--process", container.process_file(script), container.name
        ) as stand_in:
            pid = int(stand_in.stdout.readline())
            stand_in.send_signal(number)
            assert stand_in.wait() == status
        container.run(f"while [ -e /proc/{pid} ]; do sleep 1; done")


@pytest.mark.soak
def test_ports_follow_the_guest_and_no_visitor_seems_local(runtime, tmp_path):
    server = """
import select, socket
wide, narrow = socket.create_server(("", 80)), socket.create_server(("127.0.0.1", 81))
while True:
    client, (address, _) = select.select([wide, narrow], [], [])[0][0].accept()
    client.sendall(address.encode())
    client.close()"""
    config = configuration()
    config["process"]["args"] = ["python3", "-I", "-S", "-c", server]
    config["linux"]["sysctl"] = {"net.ipv4.ip_unprivileged_port_start": "0"}
    container = runtime.create(config)
    container("start")
    with in_network_of(container.pid):
        add_local_address("192.0.2.1")
        assert eventually(lambda: greeting("192.0.2.1", 80)) == "198.18.0.2"
        assert eventually(lambda: greeting("127.0.0.1", 81)) == "127.0.0.1"
        assert greeting("192.0.2.1", 81) is None


@pytest.mark.soak
def test_a_udp_port_answers_each_client(runtime):
    server = """
import socket
server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
server.bind(("::", 5353))
while True:
    data, peer = server.recvfrom(65535)
    server.sendto(data[::-1], peer)"""
    config = configuration()
    config["process"]["args"] = ["python3", "-I", "-S", "-c", server]
    container = runtime.create(config)
    container("start")
    eventually(lambda: ":14E9 " in Path(f"/proc/{container.pid}/net/udp6").read_text())
    with in_network_of(container.pid):
        add_local_address("192.0.2.1")
        clients = {
            host: socket.socket(type=socket.SOCK_DGRAM) for host in ("192.0.2.1", "127.0.0.1")
        }
    for size in (0, 100, 60000):
        for host, client in clients.items():
            data = os.urandom(size)
            client.settimeout(PATIENCE_SECONDS)
            client.sendto(data, (host, 5353))
            assert client.recvfrom(65535) == (data[::-1], (host, 5353))
    for client in clients.values():
        client.close()


@pytest.mark.soak
def test_a_request_gets_the_secret_on_its_way(runtime, tmp_path, monkeypatch):
    config = configuration('curl -fsS -H "Authorization: $KEY" https://api.example.com/')
    config["annotations"] = {"thaw.allow": "api.example.com", "thaw.secrets": "KEY@api.example.com"}
    config["process"]["env"].append("KEY=the-real-value")
    (tmp_path / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
    config["mounts"].append(bind(tmp_path / "resolv.conf", "/etc/resolv.conf"))
    with contextlib.closing(World(tmp_path)) as world:
        monkeypatch.setenv("SSL_CERT_FILE", str(world.ca_file))
        config["linux"]["namespaces"][-1]["path"] = f"/proc/{world.pid}/ns/net"
        assert run_to_its_end(runtime, config) == (0, "hello\n")
        assert world.requests[0]["headers"]["Authorization"] == "the-real-value"


@pytest.mark.soak
def test_a_secret_stays_out_of_the_guest(runtime):
    config = configuration("sleep 999")
    config["annotations"] = {"thaw.allow": "api.example.com", "thaw.secrets": "KEY@api.example.com"}
    config["process"]["env"].append("KEY=the-real-value")
    container = runtime.create(config)
    container("start")
    script = "echo $KEY; tr '\\0' '\\n' </proc/1/environ | grep ^KEY; head -n 1 $SSL_CERT_FILE"
    assert container.run(script, env=config["process"]["env"]).splitlines() == [
        "thaw-secret-KEY-placeholder",
        "KEY=thaw-secret-KEY-placeholder",
        "-----BEGIN CERTIFICATE-----",
    ]


@pytest.mark.soak
@pytest.mark.parametrize(("option", "written"), [("ro", ["disk"]), ("rro", [])])
def test_only_rro_reaches_the_mounts_within_a_volume(runtime, tmp_path, option, written):
    volume = tmp_path / "volume"
    script = """for place in . disk; do touch /volume/$place/new && echo $place; done
        echo 1 >/volume/kernel/sys/vm/stat_refresh && echo kernel; true"""
    config = configuration(f"exec 2>/dev/null; {script}")
    config["mounts"].append(bind(volume, "/volume", option))
    with contextlib.ExitStack() as mounts:
        for name, kind in (("disk", "tmpfs"), ("kernel", "proc")):
            (volume / name).mkdir(parents=True)
            subprocess.run(["mount", "-t", kind, kind, volume / name], check=True)
            mounts.callback(subprocess.run, ["umount", "--lazy", volume / name], check=True)
        assert run_to_its_end(runtime, config)[1].split() == written


@pytest.mark.soak
def test_a_mounted_file_follows_the_host(runtime, tmp_path):
    file = tmp_path / "hosts"
    file.write_text("before\n")
    config = configuration("cat /file; until grep after /file; do sleep 1; done")
    config["mounts"].append(bind(file, "/file"))
    container = runtime.create(config)
    container("start")
    eventually(container.output)
    file.write_text("after\n")
    assert (container.wait(), container.output()) == (0, "before\nafter\n")


@contextlib.contextmanager
def leaving_nothing(runtime, cgroup):
    def traces():
        return (
            thaw_processes(),
            Path("/proc/self/mountinfo").read_text(),
            runtime.names(),
            cgroup.exists(),
        )

    before = traces()
    yield
    assert traces() == before


@pytest.mark.soak
@pytest.mark.parametrize("victim", ["thaw-runtime", "thaw-vmm", "thaw-gateway", "thaw-share"])
@pytest.mark.parametrize("moment", ["creating", "running"])
def test_a_kill_leaves_nothing_after_a_forced_delete(runtime, victim, moment):
    config, cgroup = in_cgroup(configuration("sleep 999"), "thaw-test-killed")

    def find_victim():
        with contextlib.suppress(FileNotFoundError):
            members = map(int, (cgroup / "cgroup.procs").read_text().split())
            living = thaw_processes()
            return next((pid for pid in members if living.get(pid) == victim), None)

    with leaving_nothing(runtime, cgroup):
        quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        creation = runtime.start("create", "--bundle", runtime.bundle(config), "box", **quiet)
        if moment == "running":
            assert creation.wait() == 0
            runtime("start", "box")
        os.kill(eventually(find_victim), signal.SIGKILL)
        creation.kill()
        creation.wait()
        runtime("delete", "--force", "box")


@pytest.mark.soak
def test_many_containers_leave_nothing(runtime, thaw_home):
    config, cgroup = in_cgroup(configuration(), "thaw-test-many")
    config["process"]["args"] = ["true"]
    assert run_to_its_end(runtime, config) == (0, "")
    stored = set(thaw_home.rglob("*"))
    with leaving_nothing(runtime, cgroup):
        for _ in range(200):
            assert run_to_its_end(runtime, config) == (0, "")
    assert set(thaw_home.rglob("*")) == stored


@pytest.mark.soak
def test_a_passthrough_mount_rules_out_a_snapshot_until_it_is_removed(tmp_path):
    with thaw.Sandbox(mounts=[thaw.Mount(tmp_path, "/data", thaw.MountMode.PASSTHROUGH)]) as box:
        assert box.run("touch /data/file && chown 12:34 /data/file").ok
        assert (tmp_path / "file").stat().st_gid == 34
        with pytest.raises(thaw.UnsupportedError, match="passthrough mount /data"):
            box.fork()
        box.unmount("/data")
        box.snapshot("after-passthrough")

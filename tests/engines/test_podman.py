"""Podman with thaw-runtime, as root and rootless."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from engine_kit import (
    IMAGE,
    ORDINARY_USER,
    UNTIL_STOPPED,
    WEB_SERVER,
    Engine,
    check_forced_deletes,
    check_interactive_shell,
    fetch,
    greeter,
    kill_all,
    root_archive,
    scratch,
)
from harness import BUILD, await_readable, eventually
from runtime_kit import thaw_processes


def as_ordinary_user():
    user, kvm = ORDINARY_USER, os.stat("/dev/kvm").st_gid
    variables = ["HOME=/home/ordinary", f"XDG_RUNTIME_DIR=/run/user/{user}"]
    return ["setpriv", f"--reuid={user}", f"--regid={user}", f"--groups={kvm}", "env", *variables]


@pytest.fixture(scope="module", params=["root", "rootless"])
def podman(request):
    engine = Engine(*(as_ordinary_user() if request.param == "rootless" else []), "podman")
    engine.is_rootless = request.param == "rootless"
    engine("import", root_archive(), IMAGE)
    yield engine
    engine("rm --all --force --time 0")
    eventually(lambda: not thaw_processes())


only_as_root = pytest.mark.parametrize("podman", ["root"], indirect=True)


def test_run_has_its_streams_variables_and_status(podman):
    script = """
        uname -r; cat; echo "$A" $$ $(hostname) $PWD; grep Seccomp: /proc/1/status
        echo no >&2; exit 9"""
    options = "run --rm -i -e 'A=b \"c' --hostname box --workdir /tmp"
    result = podman(options, IMAGE, "sh", "-c", script, input="typed\n", status=9)
    kernel, *rest = result.stdout.splitlines()
    assert kernel.endswith("-thaw")
    assert rest == ["typed", 'b "c 1 box /tmp', "Seccomp:\t2"]
    assert result.stderr == "no\n"


def test_a_program_that_cannot_run_gives_127_or_126(podman):
    assert "not found" in podman("run --rm", IMAGE, "missing", status=127).stderr
    assert "permission denied" in podman("run --rm", IMAGE, "/etc/passwd", status=126).stderr


def test_run_on_a_terminal(podman):
    check_interactive_shell(podman.line("run --rm -it", IMAGE, "sh"))


def test_volumes(podman):
    folder = scratch(f"volume-{podman.is_rootless}")
    (folder / "one").write_text("first\n")
    for path in (folder, folder / "one"):
        os.chown(path, ORDINARY_USER * podman.is_rootless, ORDINARY_USER * podman.is_rootless)
    script = """
        cat /file; echo made >/rw/two; chown web /rw/two; chmod 4750 /rw/two
        mount -o remount,bind,rw /ro; echo >/ro/three || echo refused
        echo one >>/etc/group; echo two >>/etc/group; tail -n 2 /etc/group"""
    options = f"-v {folder}:/rw -v {folder}:/ro:ro -v {folder}/one:/file --cap-add SYS_ADMIN"
    assert podman.script(options, script) == "first\nrefused\none\ntwo\n"
    made = (folder / "two").stat()
    assert (made.st_uid, made.st_mode) == (101499 if podman.is_rootless else 1500, 0o104750)


def test_user_init_and_read_only(podman):
    script = """
        id; echo $HOME; cat /proc/1/comm /run/kept; grep CapEff /proc/self/status
        cat /etc/private || echo private; touch /tmp/a && stat -c %U /tmp/a; touch /a 2>&1; true"""
    assert podman.script("--user web --init --read-only", script).splitlines() == [
        "uid=1500(web) gid=1500(web) groups=50(staff),1500(web)",
        "/home/web",
        "podman-init",
        "from the image",
        "CapEff:\t0000000000000000",
        "private",
        "web",
        "touch: /a: Read-only file system",
    ]


def test_memory_is_limited(podman):
    script = "cat /sys/fs/cgroup/memory.max; exec dd if=/dev/zero of=/dev/null bs=100M count=1"
    assert podman.script("--memory 64m", script, status=137) == f"{64 << 20}\n"


def test_a_published_port(podman):
    with podman.detached("-p 8080:80", WEB_SERVER) as name:
        assert fetch("http://127.0.0.1:8080/") == "served\n"
        assert "url:/" in podman("logs", name).stderr


def test_a_published_udp_port(podman):
    program = shutil.copy(BUILD / "tests/images/udp_echo", scratch("programs"))
    options = f"-p 8053:53/udp -v {program}:/echo"
    with podman.detached(options, "exec /echo"), socket.socket(type=socket.SOCK_DGRAM) as client:

        def answer():
            client.sendto(b"echo", ("127.0.0.1", 8053))
            return await_readable(client, timeout=5) and client.recv(100)

        assert eventually(answer) == b"echo"


@only_as_root
@pytest.mark.parametrize("moment", ["thaw-runtime", "thaw-vmm", "running"])
def test_a_killed_engine_leaves_nothing_after_a_forced_delete(podman, moment):
    line = podman.line("run --name doomed", IMAGE, "sh", "-c", UNTIL_STOPPED)
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, cwd="/") as engine:
        if moment == "running":
            assert engine.stdout.readline() == "up\n"
        else:
            eventually(lambda: moment in thaw_processes().values())
        engine.kill()
        kill_all("conmon")
    check_forced_deletes(Path("/run/thaw-runtime"))
    podman("rm --force --time 0 doomed")


def test_exec_logs_and_stop(podman):
    with podman.detached("", UNTIL_STOPPED) as name:
        eventually(lambda: podman("logs", name).stdout == "up\n")
        script = "cat; id -u; cat /proc/1/comm; exit 4"
        result = podman("exec -i --user web", name, "sh", "-c", script, input="in\n", status=4)
        assert result.stdout == "in\n1500\nsh\n"
        podman("exec", name, "missing", status=127)
        check_interactive_shell(podman.line("exec -it", name, "sh"))
        podman("stop --time 120", name)
        assert podman("logs", name).stdout == "up\nstopping\n"
        assert podman("inspect --format {{.State.ExitCode}}", name).stdout == "3\n"


def test_pause(podman):
    with podman.detached("", UNTIL_STOPPED) as name:
        podman("pause", name)
        assert podman("inspect --format {{.State.Status}}", name).stdout == "paused\n"
        podman("unpause", name)
        assert podman("exec", name, "echo", "awake").stdout == "awake\n"


@only_as_root
def test_containers_reach_each_other_by_name_and_the_host_from_their_own_address(podman):
    podman("network create --subnet 10.99.0.0/24 inner")
    with greeter() as port, podman.detached("--network inner --name web", WEB_SERVER):
        script = f"until wget -qO- web; do sleep 1; done; wget -qO- 10.99.0.1:{port}"
        assert (
            podman.script("--network inner --ip 10.99.0.77", script) == "served\nhello 10.99.0.77\n"
        )


@only_as_root
def test_annotations_give_rules_and_a_log(podman):
    with greeter() as allowed, greeter() as denied:
        options = f"--annotation thaw.allow=10.88.0.1:{allowed} --annotation thaw.audit=ruled"
        script = f"wget -qO- 10.88.0.1:{allowed}; wget -qO- 10.88.0.1:{denied} || echo denied"
        reply, denial = podman.script(options, script).splitlines()
    assert (reply.split()[0], denial) == ("hello", "denied")
    log = Path("/var/lib/thaw/containers/logs/ruled.jsonl").read_text()
    events = [json.loads(line) for line in log.splitlines()]
    assert [event["port"] for event in events if event["type"] == "denied"] == [denied]


@only_as_root
@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--pid host", "pid namespace"),
        ("--privileged", "linux.devices"),
        ("--uidmap 0:100000:5000", "uidMappings"),
    ],
)
def test_what_a_guest_cannot_do_is_refused_by_name(podman, option, named):
    result = podman(f"run --rm {option}", IMAGE, "true", status=None)
    assert result.returncode != 0
    assert named in result.stderr

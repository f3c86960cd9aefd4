"""Docker, and containerd's stock shim, with thaw-runtime."""

import json
from pathlib import Path

import pytest

from engine_kit import (
    IMAGE,
    PREFIX,
    UNTIL_STOPPED,
    WEB_SERVER,
    Engine,
    check_forced_deletes,
    check_interactive_shell,
    daemon,
    fetch,
    kill_all,
    root_archive,
    scratch,
    shell,
)
from harness import eventually
from runtime_kit import thaw_processes

RUNTIME = f"{PREFIX}/bin/thaw-runtime"
CONTAINERD_SOCKET = Path("/run/containerd/containerd.sock")


@pytest.fixture(scope="module")
def ctr():
    settings = scratch("containerd") / "config.toml"
    settings.write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
    with daemon(["containerd", "--config", settings], CONTAINERD_SOCKET.exists):
        yield Engine("ctr")
    eventually(lambda: not thaw_processes())


@pytest.fixture(scope="module")
def docker(ctr):
    settings = {"runtimes": {"thaw": {"path": RUNTIME}}}
    Path("/etc/docker").mkdir(exist_ok=True)
    Path("/etc/docker/daemon.json").write_text(json.dumps(settings))
    with daemon(["dockerd", "--containerd", CONTAINERD_SOCKET], Path("/run/docker.sock").exists):
        engine = Engine("docker")
        engine("import", root_archive(), IMAGE)
        yield engine


def test_docker_runs(docker):
    output = docker.script("--runtime thaw -i", "uname -r; cat; exit 9", input="in\n", status=9)
    assert output.endswith("-thaw\nin\n")
    docker("run --rm --runtime thaw", IMAGE, "missing", status=127)
    check_interactive_shell(docker.line("run --rm --runtime thaw -it", IMAGE, "sh"))


def test_docker_executes_updates_and_stops(docker):
    with docker.detached("--runtime thaw", UNTIL_STOPPED) as name:
        docker("update --pids-limit 77", name)
        script = "cat /sys/fs/cgroup/pids.max; exit 4"
        assert docker("exec", name, "sh", "-c", script, status=4).stdout == "77\n"
        assert "thaw-runtime" in docker("top", name).stdout
        docker("stop --time 120", name)
        assert docker("logs", name).stdout == "up\nstopping\n"
        assert docker("wait", name).stdout == "3\n"


def test_docker_publishes_a_port_and_resolves_names(docker):
    docker("network create inner")
    with docker.detached(
        "--runtime thaw --network inner --name web -p 8080:80", WEB_SERVER
    ) as name:
        assert fetch("http://127.0.0.1:8080/") == "served\n"
        script = "grep nameserver /etc/resolv.conf; wget -qO- web"
        assert docker("exec", name, "sh", "-c", script).stdout == "nameserver 127.0.0.11\nserved\n"


def test_containerd_runs_executes_and_stops(ctr):
    root = scratch("plain-root")
    shell(f"tar -xf {root_archive()} -C {root}")
    run = f"run --runc-binary {RUNTIME} --rootfs"
    output = ctr(f"{run} --rm {root} once sh -c", "uname -r; exit 9", status=9).stdout
    assert output.endswith("-thaw\n")
    ctr(f"{run} --detach --null-io {root} lasting sh -c", UNTIL_STOPPED)
    assert (
        ctr("task exec --exec-id one lasting sh -c", "echo in; exit 4", status=4).stdout == "in\n"
    )
    ctr("task kill lasting")
    eventually(lambda: "STOPPED" in ctr("task list").stdout)
    assert "exit code 3" in ctr("task delete lasting", status=None).stderr
    ctr("container delete lasting")


def test_killed_daemons_leave_nothing_after_a_forced_delete(docker):
    """It comes last, since the others need the daemons."""
    name = docker("run --detach --runtime thaw", IMAGE, "sh", "-c", UNTIL_STOPPED).stdout.strip()
    for program in ("dockerd", "containerd", "containerd-shim"):
        kill_all(program)
    (state,) = Path("/run/docker").glob(f"runtime-*/moby/{name}")
    check_forced_deletes(state.parent)

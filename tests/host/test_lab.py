"""`thaw lab`. Every lab here has no network card, and talks only to the test itself."""

import fcntl
import json
import os
import pty
import signal
import socket
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest


def start(cli, script, *options, **keywords):
    """Starts a shell script in a lab, and waits for its first line."""
    keywords.setdefault("stdin", subprocess.PIPE)
    lab = cli.start("lab", *options, "--", "sh", "-c", script, **keywords)
    assert lab.stdout.readline() == "ready\n", lab.stderr.read()
    return lab


def python(cli, code, *options, **keywords):
    return cli("lab", *options, "--", sys.executable, "-Sc", code, status=0, **keywords).stdout


@pytest.fixture(scope="module", autouse=True)
def prepared(cli):
    """The first use reports its progress on stderr, which the tests below read."""
    cli("lab", "--", "true", status=0)


def test_the_command_is_the_callers_own(cli, tmp_path):
    data = bytes(range(256)) * 4096
    script = (
        'printf "%s|" "$PWD" "$WORD" "$1" "$(id -u)" "$(umask)" "$THAW_IN_LAB" >&2; cat; exit 7'
    )
    result = cli(
        *("lab", "--", "sh", "-c", script, "sh", "two\nlines"),
        input=data,
        cwd=tmp_path,
        env={"WORD": "a b=ü"},
        umask=0o027,
        status=7,
    )
    assert result.stdout == data
    assert result.stderr.decode() == f"{tmp_path}|a b=ü|two\nlines|{os.geteuid()}|0027|1|"


def test_a_command_that_cannot_run(cli, tmp_path):
    assert "no-such-thing" in cli("lab", "--", "no-such-thing", status=127).stderr
    assert "denied" in cli("lab", "--", tmp_path, status=126).stderr


def test_one_pipe_for_both_outputs_keeps_their_order(cli):
    script = "for i in 1 2 3; do echo out; echo err >&2; done; sleep 600 & kill -9 $$"
    result = cli("lab", "--", "sh", "-c", script, stderr=subprocess.STDOUT, status=137)
    assert result.stdout == "out\nerr\n" * 3


def test_a_reader_that_leaves_ends_the_writer(cli):
    with start(cli, "echo ready; exec yes") as lab:
        lab.stdout.close()
        assert lab.wait() == 128 + signal.SIGPIPE


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gets_past_stalled_streams(cli, number):
    script = "trap 'echo caught >&2; exit 3' INT TERM; echo ready; yes & wait"
    with open("/dev/zero") as endless, start(cli, script, stdin=endless) as lab:
        lab.send_signal(number)
        assert lab.stderr.readline() == "caught\n"
        # Back-pressure: only a few buffers' worth of `yes` was ever taken.
        assert len(lab.stdout.read()) < 1 << 20
        assert lab.wait() == 3


def processes_in(session):
    members = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(its_session) == session and state != "Z":
            members.append(stat.parent.name)
    return members


def test_killing_the_caller_ends_the_machine(cli):
    with start(cli, "echo ready; sleep 600") as lab:
        machine = int(subprocess.check_output(["ps", "-o", "sid=", "--ppid", str(lab.pid)]))
        assert machine != os.getsid(0)
        assert len(processes_in(machine)) >= 2
        lab.kill()
    while processes_in(machine):
        time.sleep(0.05)


def test_a_terminal(cli):
    master, slave = pty.openpty()
    cooked = termios.tcgetattr(slave)

    def resize(rows, columns):
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(text):
        seen = b""
        while text not in seen:
            seen += os.read(master, 1)

    resize(31, 97)
    script = "trap 'stty size' WINCH; trap 'exit 9' INT; stty size; while :; do sleep 0.1; done"
    with cli.start(
        *("lab", "--", "sh", "-c", script),
        stdin=slave,
        stdout=slave,
        stderr=slave,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as lab:
        expect(b"31 97\r\n")
        resize(40, 120)
        expect(b"40 120\r\n")
        os.write(master, b"\x03")
        assert lab.wait() == 9
    assert termios.tcgetattr(slave) == cooked
    os.close(master)
    os.close(slave)


FILE_WORK = """
import ctypes, mmap, os
for folder in (".", os.environ["THAW_SCRATCH_DIR"]):
    os.chdir(folder)
    here = os.open(".", os.O_RDONLY)
    fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o640)
    os.pwrite(fd, b"a" * 8192, 1 << 30)
    offset, length = ctypes.c_long(1 << 30), ctypes.c_long(4096)
    assert ctypes.CDLL(None).fallocate(fd, 3, offset, length) == 0
    assert os.lseek(fd, 0, os.SEEK_DATA) == (1 << 30) + 4096
    os.fsync(fd)
    os.link(f"/proc/self/fd/{fd}", "first", dst_dir_fd=here)
    os.link("first", "second")
    os.rename("first", "renamed")
    os.symlink("renamed", "symbolic")
    os.fsync(here)
    mmap.mmap(fd, 0, mmap.MAP_PRIVATE)[:4] = b"lost"
    shared = mmap.mmap(fd, 0)
    shared[4:8] = b"kept"
    os.mkdir("many")
    for number in range(200):
        os.mknod(f"many/a-name-that-is-long-{number}")
    assert len(set(os.listdir("many"))) == 200
"""


def test_files_behave_as_local_ones(cli, tmp_path):
    python(cli, FILE_WORK, cwd=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["many", "renamed", "second", "symbolic"]
    status = (tmp_path / "symbolic").stat()
    assert (status.st_nlink, status.st_size) == (2, (1 << 30) + 8192)
    assert status.st_blocks < 1024
    with open(tmp_path / "second", "rb") as file:
        assert file.read(8) == b"\0\0\0\0kept"


def test_more_files_than_descriptors(cli, tmp_path):
    for number in range(600):
        (tmp_path / str(number)).write_text("x")
    limited = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", cli.path]
    command = [*limited, "lab", "--", "sh", "-c", "cat * *"]
    assert subprocess.check_output(command, cwd=tmp_path, stdin=subprocess.DEVNULL) == b"x" * 1200


def test_the_store_and_its_locks_are_shared_with_the_host(cli, thaw_home):
    script = """
        cat note >&2; flock --nonblock lock true; echo $? >&2; echo ready
        flock lock sh -c 'cat note; read line'
    """
    (thaw_home / "note").write_text("old\n")
    with open(thaw_home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with start(cli, script, cwd=thaw_home) as lab:
            (thaw_home / "note").write_text("new\n")
            fcntl.flock(lock, fcntl.LOCK_UN)
            assert lab.stdout.readline() == "new\n"
            with pytest.raises(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            assert lab.communicate("\n") == ("", "old\n1\n")
    for name in ("note", "lock"):
        (thaw_home / name).unlink()


SURVEY = """
import ctypes, fcntl, json, os, socket, time
CREATE_VM, CREATE_VCPU, GET_TSC_KHZ = 0xAE01, 0xAE41, 0xAEA3
LANDLOCK_CREATE_RULESET, CLONE_NEWUSER = 444, 0x10000000
libc = ctypes.CDLL(None)
vcpu = fcntl.ioctl(fcntl.ioctl(os.open("/dev/kvm", os.O_RDWR), CREATE_VM), CREATE_VCPU)
open(os.environ["THAW_SCRATCH_DIR"] + "/left-behind", "x")
print(json.dumps({
    "uid": os.geteuid(),
    "time": time.time(),
    "random": os.urandom(16).hex(),
    "tsc": libc.ioctl(vcpu, GET_TSC_KHZ, 0),
    "cards": [name for _, name in socket.if_nameindex()],
    "controllers": open("/sys/fs/cgroup/cgroup.subtree_control").read().split(),
    "devices": os.listdir("/dev") + os.listdir("/dev/net"),
    "landlock": libc.syscall(LANDLOCK_CREATE_RULESET, 0, 0, 1),
    "unshare": libc.unshare(CLONE_NEWUSER),
}))
"""


def test_the_machine(cli):
    before = time.time()
    first = json.loads(python(cli, SURVEY, "--user", "0"))
    second = json.loads(python(cli, SURVEY, "--user", "1234", "--memory", "512M"))
    assert before < first["time"] < second["time"] < time.time()
    assert (first["uid"], second["uid"]) == (0, 1234)
    assert first["random"] != second["random"]
    assert first["tsc"] == second["tsc"]
    assert second["cards"] == ["lo"]
    assert {"cpu", "memory", "pids"} <= set(second["controllers"])
    assert {"shm", "pts", "tun", "loop-control"} <= set(second["devices"])
    assert second["landlock"] > 0
    assert second["unshare"] == 0


def test_another_kernel(cli):
    assert cli("lab", "--kernel", "6.1", "--", "uname", "-r", status=0).stdout.startswith("6.1.")


@pytest.mark.slow
def test_the_benchmark_can_count_instructions(cli):
    arguments = ("bench", "--json", "--clock=instructions", "--samples=1", "probe/warm")
    results = json.loads(cli(*arguments, env={"THAW_LAB": None}, status=0).stdout)
    places = {(item["where"], item["clock"]) for item in results["hosts"] + results["rows"]}
    assert places == {("lab", "instructions")}


def test_only_removals_of_cpu_features_reach_the_emulator(cli):
    result = cli("lab", "--", "true", env={"THAW_LAB_CPU": "-avx2 -monitor"}, status=125)
    assert "THAW_LAB_CPU" in result.stderr


def test_a_forwarded_port(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "in use" in cli("lab", "--forward", port, "--", "true", status=125).stderr
    server = f"""
import socket, sys
print("ready", flush=True)
sys.stdin.readline()
listener = socket.create_server(("127.0.0.1", {port}))
print("listening", flush=True)
idle, _ = listener.accept()
client, _ = listener.accept()
client.sendall(client.makefile("rb").read()[::-1])
"""
    address, data = ("127.0.0.1", port), os.urandom(1 << 20)
    script = f'exec {sys.executable} -Sc "$SERVER"'
    with start(cli, script, "--forward", port, env={"SERVER": server}) as lab:
        with socket.create_connection(address) as refused:
            assert refused.recv(1) == b""
        print(file=lab.stdin, flush=True)
        assert lab.stdout.readline() == "listening\n"
        with socket.create_connection(address), socket.create_connection(address) as client:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            assert client.makefile("rb").read() == data[::-1]
        assert lab.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no command"),
        (["--frob", "true"], "--frob"),
        (["--memory"], "needs a value"),
        (["--memory", "lots", "true"], "lots"),
        (["--memory", "1M", "true"], "256M"),
        (["--mem", "1M", "true"], "256M"),
        (["--c", "1", "true"], "unknown option"),
        (["--user", "-1", "true"], "no user"),
        (["--forward", "65536", "true"], "not a port"),
        (["--arch", "vax", "true"], "vax"),
        (["--kernel", "2.6", "true"], "6.1"),
        (["--clock", "sundial", "true"], "instructions"),
        (["--cpus", "0", "true"], "1 to 8"),
    ],
)
def test_bad_input(cli, arguments, cause):
    result = cli("lab", *arguments, status=125)
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_cache_that_cannot_be_made(cli):
    result = cli("lab", "--", "true", env={"THAW_CACHE": "/dev/null/cache"}, status=125)
    assert "THAW_CACHE" in result.stderr
    assert result.stderr.count("\n") == 1

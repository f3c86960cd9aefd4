"""Commands in a real guest: their streams, their endings, and what they cannot do to init."""

import hashlib
import random
import signal
import time
from contextlib import ExitStack

import pytest

import thaw
from harness import SOAK
from thaw import End

MIB = 1 << 20
WATCHDOG = 120
# Two vCPUs are slow in the lab, so outside a soak only the tests of streams get them.
USUAL_CPUS = [1, 2] if SOAK else [1]


@pytest.fixture(scope="module", params=USUAL_CPUS)
def box(request):
    with thaw.Sandbox(cpus=request.param) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def each_box(cpus):
    with thaw.Sandbox(cpus=cpus) as sandbox:
        yield sandbox


def sh(box, script, **options):
    return box.run(script, check=True, **options).stdout


def running(box, name):
    return sh(box, "cat /proc/[0-9]*/comm 2>/dev/null; :").split().count(name)


def wait_for(condition):
    deadline = time.monotonic() + WATCHDOG
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def read_until(process, ending):
    seen = b""
    while not seen.endswith(ending):
        seen += process.read(WATCHDOG).data
    return seen


def test_the_guest_looks_like_a_usual_system(box):
    mounts = sh(box, "cat /proc/mounts")
    for path in ("/proc", "/sys", "/dev", "/dev/pts", "/dev/shm", "/sys/fs/cgroup"):
        assert f" {path} " in mounts
    script = (
        "cat <(echo fd); ls /proc/$$/fd; hostname -i; cat /sys/class/net/lo/flags;"
        "grep -E 'SigBlk|SigIgn' /proc/self/status; unshare -Urn id -u; echo $HOME $PWD; umask"
    )
    assert sh(box, ["bash", "-c", script]).split() == [
        *("fd", "0", "1", "2", "127.0.0.1", "0x9"),
        *("SigBlk:", "0" * 16, "SigIgn:", "0" * 16, "0", "/root", "/", "0022"),
    ]


def test_fuse_and_tun_are_open_to_every_user(box):
    assert sh(box, "stat -c %a /dev/fuse /dev/net/tun") == "666\n666\n"


def test_users_in_every_form(box):
    sh(box, "printf extra:x:77:user >>/etc/group")
    for user, expected in {
        "user": "1000 1000 77 /home/user user",
        "1000": "1000 1000 77 /home/user user",
        "user:extra": "1000 77 /home/user user",
        "4321:8": "4321 8 /",
    }.items():
        script = "echo $(id -u) $(id -G) $HOME $USER >/dev/stdout"
        assert sh(box, script, user=user).strip() == expected
    for user in ("nobody-here", "user:no-group", "-1"):
        assert box.run("true", user=user).end == End.CANNOT_RUN


def test_no_output_is_lost_under_load(each_box):
    with each_box.start("while :; do :; done"):
        for _ in range(2000 if SOAK else 15):
            assert sh(each_box, "echo x") == "x\n"


def test_a_slow_reader_gets_both_streams_exactly(each_box):
    size = 1024 * MIB if SOAK else 2 * MIB
    digests = {False: hashlib.md5(), True: hashlib.md5()}
    script = f"yes out | head -c {size} & yes err | head -c {size} >&2; wait"
    with each_box.start(script) as process:
        time.sleep(5 if SOAK else 0.5)
        for event in process:
            if isinstance(event, thaw.Output):
                digests[event.is_stderr].update(event.data)
    for is_stderr, line in ((False, b"out\n"), (True, b"err\n")):
        assert digests[is_stderr].digest() == hashlib.md5(line * (size // 4)).digest()


def test_children_neither_hold_a_command_up_nor_die_of_its_end(each_box):
    sleeper = sh(each_box, "sleep 9999 & echo $!")
    chatter = each_box.run("yes & echo $! >&2", check=True).stderr
    sh(each_box, f"kill {sleeper.strip()} {chatter}")
    sh(
        each_box,
        "cd $(mktemp -d); mkfifo a b; ln -sfn $PWD /tmp/d; (cat a; seq 50000 && echo ok >b) &",
    )
    assert sh(each_box, ": >/tmp/d/a; cat /tmp/d/b") == "ok\n"
    wait_for(lambda: running(each_box, "yes") + running(each_box, "sleep") == 0)


def test_stdin_always_ends(each_box):
    data = random.Random(1).randbytes(100 * MIB if SOAK else 2 * MIB)
    assert sh(each_box, "cat") == sh(each_box, "cat", input=b"") == ""
    assert each_box.run("cat", input=data, max_output="1G").stdout_bytes == data
    assert each_box.run("head -c1", input=data, check=True).stdout_bytes == data[:1]


def test_bytes_pass_unchanged(each_box, cli, cpus):
    every_byte = bytes(range(256))
    split = r"cat; printf '\360\237'; sleep 0.1; printf '\230\200'"
    expected = every_byte + "😀".encode()
    assert each_box.run(split, input=every_byte).stdout_bytes == expected
    assert cli("run", "--cpus", cpus, "--", "sh", "-c", split, input=every_byte).stdout == expected


def test_many_commands_at_once(box):
    with ExitStack() as stack:
        processes = [stack.enter_context(box.start(["cat"], stdin=True)) for _ in range(50)]
        for number, process in reversed(list(enumerate(processes))):
            assert process.wait(WATCHDOG, input=str(number)).stdout == str(number)


def test_a_timeout_ends_the_whole_tree(box):
    result = box.run("(setsid sleep 9999 &); echo started; sleep 9999", timeout=1.5)
    assert (result.end, result.status) == (End.TIMEOUT, 124)
    wait_for(lambda: running(box, "sleep") == 0)


def test_closing_a_handle_kills_a_command_that_ignores_its_input(box):
    with box.start("exec sleep 9999", stdin=True) as process:
        with pytest.raises(thaw.TimedOutError):
            process.write(bytes(8 * MIB), timeout=1)
        wait_for(lambda: running(box, "sleep") == 1)
    wait_for(lambda: running(box, "sleep") == 0)


def test_a_signal_reaches_the_command(box):
    # Not `read`: dash holds a signal that comes just before it blocks, until the input ends.
    script = "trap 'echo caught; exit 5' INT; echo ready; while :; do sleep 0.2; done"
    with box.start(script) as process:
        read_until(process, b"ready\n")
        process.signal(signal.SIGINT)
        result = process.wait(WATCHDOG)
    assert (result.stdout, result.status) == ("caught\n", 5)


def test_a_terminal_is_the_users_and_can_be_resized(box):
    script = "stty -echo; stty size </dev/tty >$(tty); read x; stty size; exec cat"
    with box.start(script, pty=True, rows=30, columns=100, user="user") as process:
        assert read_until(process, b"\n") == b"30 100\r\n"
        process.resize(50, 132)
        process.write("\n")
        assert read_until(process, b"\n") == b"50 132\r\n"
        process.write("\x03")
        assert process.wait(WATCHDOG).signal == signal.SIGINT


def test_piped_input_ends_on_a_terminal(box):
    assert sh(box, ["wc", "-c"], pty=True, input="abc", timeout=WATCHDOG) == "abc3\r\n"
    assert "42" in sh(box, ["bash"], pty=True, input="echo $((6 * 7))\n", timeout=WATCHDOG)


def test_endless_output_meets_its_limit(box):
    result = box.run("yes", max_output="1M")
    assert (result.end, len(result.stdout_bytes)) == (End.OUTPUT_LIMIT, MIB)
    wait_for(lambda: running(box, "yes") == 0)


def test_only_background_commands_live_on_in_a_copy(box):
    with (
        box.start("echo up; exec cat", stdin=True, background=True) as server,
        box.start("echo up; exec sleep 9999") as foreground,
    ):
        read_until(foreground, b"up\n")
        with box.fork()[0] as copy:
            wait_for(lambda: [p.pid for p in copy.processes()] == [server.pid])
            assert running(copy, "sleep") == 0
            with copy.attach(server.pid) as joined:
                assert joined.wait(WATCHDOG, input="copy\n").stdout == "up\ncopy\n"
        assert running(box, "sleep") == 1
        assert server.wait(WATCHDOG, input="original\n").stdout == "up\noriginal\n"


def test_init_keeps_nothing_of_finished_commands(box):
    def held():
        return sh(box, "ls /proc/1/fd | wc -l; ls -d /sys/fs/cgroup/thaw-*/ | wc -l").split()

    before = held()
    for _ in range(2000 if SOAK else 10):
        box.run("true &")
        box.run(["missing"])
    wait_for(lambda: all(int(now) <= int(then) for now, then in zip(held(), before, strict=True)))


@pytest.fixture(scope="module", params=USUAL_CPUS)
def small_box(request):
    with thaw.Sandbox(cpus=request.param, memory="96M", cold=True) as sandbox:
        yield sandbox


def test_a_memory_hog_dies_alone(small_box):
    with small_box.start("cat", stdin=True) as bystander:
        result = small_box.run("tail /dev/zero; echo survived")
        assert (result.end, result.status, result.stdout) == (End.OUT_OF_MEMORY, 137, "")
        assert bystander.wait(WATCHDOG, input="alive").stdout == "alive"
    assert small_box.run("kill -9 $$").end == End.SIGNALED


def test_a_fork_bomb_leaves_init_able_to_serve_and_kill(small_box):
    bomb = "import os\nos.write(1, b'lit')\nwhile True:\n try: os.fork()\n except OSError: pass"
    with small_box.start(["python3", "-Sc", bomb]) as process:
        read_until(process, b"lit")
        time.sleep(2)
        small_box.processes()
        process.kill()
        assert process.wait(WATCHDOG).status == 128 + signal.SIGKILL
    wait_for(lambda: running(small_box, "python3") == 0)


def test_the_root_grows_to_its_disk():
    with thaw.Sandbox(disk="1T" if SOAK else "100G", cold=True) as box:
        blocks, size = map(int, sh(box, "stat -fc '%b %S' /").split())
        usage = box.usage()
    assert blocks * size > 0.95 * usage.disk_bytes
    assert usage.changed_disk_bytes < usage.disk_bytes / 2000

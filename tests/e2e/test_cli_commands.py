"""The command line against real guests: stdio, statuses, signals, terminals and named sandboxes."""

import base64
import contextlib
import itertools
import json
import os
import signal
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import SOAK, SUPPORT, await_readable

numbers = itertools.count()


@pytest.fixture(scope="module")
def original(cli):
    line = "create cli-original --env KEPT=yes --workdir /srv --label owner=tests"
    cli(*line.split(), status=0)
    yield "cli-original"
    cli("rm", "cli-original", status=0)


@pytest.fixture
def box(cli, original):
    name = f"cli-{next(numbers)}"
    cli("fork", original, name, status=0)
    yield name
    cli("rm", name, status=0)


def sh(script):
    return "--", "sh", "-c", script


def children_of(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


def test_stdio_and_the_status_pass_through(cli, original):
    data = bytes(range(256)) * 2048
    result = cli("run", *sh("cat; echo oops >&2; exit 3"), input=data, status=3)
    assert (result.stdout, result.stderr) == (data, b"oops\n")


def test_a_line_of_shell_given_as_one_word_gets_a_hint(cli, original):
    assert "put sh -c before it" in cli("run", "echo hello", status=127).stderr
    assert "sh -c" not in cli("run", "missing", status=127).stderr


def test_a_shell_works_in_a_named_sandbox_or_in_a_copy_of_a_snapshot(cli, box):
    cli("shell", box, input="echo ${BASH_VERSION:+bash} $KEPT >note", status=0)
    cli("snapshot", box, f"{box}-kept", status=0)
    assert cli("shell", f"{box}-kept", input="cat note; exit 3", status=3).stdout == "bash yes\n"
    cli("rm", f"{box}-kept", status=0)


def test_options_reach_the_command_and_its_own_do_not_reach_thaw(cli, original):
    script = "echo $A $PASSED $(id -un) $(pwd) $0"
    options = ["-eA=1=2", "--env", "PASSED", "--user=user", "-w", "/usr"]
    result = cli("run", *options, "sh", "-c", script, "--help", env={"PASSED": "on"}, status=0)
    assert result.stdout == "1=2 on user /usr --help\n"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--timeout", "200ms", "sleep", "999"], 124, "timed out"),
        (["/etc/passwd"], 126, "/etc/passwd"),
        (["no-such-program"], 127, "no-such-program"),
        (["--max-output", "1K", "yes"], 137, "too much output"),
        (["--lifetime", "1s", "sleep", "999"], 125, "lifetime"),
        (sh("kill -USR1 $$"), 138, ""),
    ],
)
def test_statuses(cli, original, arguments, status, said):
    assert said in cli("run", *arguments, status=status).stderr


def test_json_has_the_output_the_timings_and_the_usage(cli, original):
    result = cli("run", "--json", *sh(r"printf '\377'; echo é >&2; exit 2"), status=2)
    report = json.loads(result.stdout)
    assert (report["status"], report["end"], report["restored"]) == (2, "exited", True)
    assert (report["stdout"], base64.b64decode(report["stdout_base64"])) == ("\ufffd", b"\xff")
    assert (report["stderr"], "stderr_base64" in report) == ("é\n", False)
    assert 0 < report["timings"]["start_ms"] < report["timings"]["total_ms"]
    assert report["usage"]["memory_bytes"] == 512 << 20


def test_a_machine_of_ones_own(cli, tmp_path):
    disk = tmp_path / "a:disk"
    disk.write_bytes(b"from the host\n".ljust(1 << 20, b"\0"))
    machine = ["--kernel", SUPPORT / "kernel", "--kernel-args", "mark=1", "--cpus", "2"]
    machine += ["--memory", "0.25g", "--extra-disk", f"{disk}:rw", "--console", tmp_path / "log"]
    script = """nproc; grep -o mark=1 /proc/cmdline; head -1 /dev/vdb; echo '<0>noted' >/dev/kmsg
        printf FROM | dd of=/dev/vdb conv=fsync"""
    report = json.loads(cli("run", "--json", *machine, *sh(script), status=0).stdout)
    assert (report["stdout"], report["restored"]) == ("2\nmark=1\nfrom the host\n", False)
    assert report["usage"]["memory_bytes"] == 256 << 20
    assert disk.read_bytes().startswith(b"FROM the host")
    assert "noted" in (tmp_path / "log").read_text()


def test_ctrl_c_reaches_the_command_and_leaves_nothing(cli, original, thaw_home):
    stored = set(thaw_home.rglob("*"))
    script = "trap 'echo caught; exit 7' INT; echo ready; while :; do sleep 1; done"
    running = cli.start("run", *sh(script), start_new_session=True)
    assert running.stdout.readline() == "ready\n"
    (monitor,) = map(os.pidfd_open, children_of(running.pid))
    os.killpg(running.pid, signal.SIGINT)
    assert (running.communicate()[0], running.returncode) == ("caught\n", 7)
    await_readable(monitor)
    os.close(monitor)
    assert set(thaw_home.rglob("*")) <= stored


def test_insistent_ctrl_c_ends_a_deaf_command_and_keeps_its_work(cli, box):
    running = cli.start("exec", box, *sh("trap '' INT; echo $$ | tee pid; sleep 999"))
    running.stdout.readline()
    while running.returncode is None:
        running.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            running.communicate(timeout=0.2)
    assert running.returncode == 130
    cli("exec", box, *sh("test -s pid && while kill -0 $(cat pid); do :; done"), status=0)


FROZEN_CGROUP = "/sys/fs/cgroup/frozen"
FREEZE_INIT = f"echo 1 >{FROZEN_CGROUP}/cgroup.procs; sleep 999"
# Output passes through guest-init, so these say that they are ready, and stop it at a signal.
STUCK_COMMAND = sh(f"trap '{FREEZE_INIT}' INT TERM; echo ready; while :; do sleep 0.2; done")
STUCK_CELL = f"""import signal, time
def freeze(*_): open('{FROZEN_CGROUP}/cgroup.procs', 'wb', buffering=0).write(b'1')
signal.signal(signal.SIGINT, freeze)
print('ready', flush=True)
time.sleep(999)"""
STUCK_CASES = [
    (None, "exec", "--timeout", "3s", *sh(FREEZE_INIT)),
    (signal.SIGINT, "exec", *STUCK_COMMAND),
]
SLOW_STUCK_CASES = [
    (None, "eval", "--timeout", "5s", STUCK_CELL),
    (signal.SIGINT, "eval", STUCK_CELL),
    (signal.SIGTERM, "exec", *STUCK_COMMAND),
]


def end_stuck_command(cli, name, stop_signal, verb, *arguments):
    running = cli.start(verb, name, *arguments)
    if stop_signal:
        assert running.stdout.readline() == "ready\n"
        assert "in use" in cli("exec", name, "--wait", "100ms", "true", status=125).stderr
    while running.returncode is None:
        if stop_signal:
            running.send_signal(stop_signal)
        with contextlib.suppress(subprocess.TimeoutExpired):
            said = running.communicate(timeout=0.5)[1]
    assert running.returncode == 125, said
    assert "not answer" in said and "stays as it was" in said
    assert cli("exec", name, "--wait", "0", "echo", "well", status=0).stdout == "well\n"
    cli("rm", name, status=0)


def test_a_stuck_guest_defeats_neither_a_timeout_nor_a_signal(cli, box):
    make_frozen = f"mkdir {FROZEN_CGROUP} && echo 1 >{FROZEN_CGROUP}/cgroup.freeze"
    cli("exec", box, *sh(make_frozen), status=0)
    cases = STUCK_CASES + SLOW_STUCK_CASES * SOAK
    names = [f"{box}-stuck-{number}" for number in range(len(cases))]
    cli("fork", box, *names, status=0)
    # All at once, since they spend their time waiting.
    with ThreadPoolExecutor(len(cases)) as threads:
        list(threads.map(lambda name, case: end_stuck_command(cli, name, *case), names, cases))


def test_a_closed_stdout_ends_the_command_and_keeps_its_work(cli, box):
    running = cli.start("exec", box, *sh("echo $KEPT >note; trap '' PIPE; yes"))
    assert running.stdout.readline() == "y\n"
    running.stdout.close()
    assert (running.stderr.read(), running.wait()) == ("", 141)
    assert cli("fs", "read", box, "/srv/note", status=0).stdout == "yes\n"


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        seen += os.read(terminal, 4096)
    return seen


def test_a_terminal_is_raw_follows_resizes_and_is_put_back(cli, box):
    outer, inner = os.openpty()
    termios.tcsetwinsize(inner, (30, 100))
    before = termios.tcgetattr(inner)
    script = "trap 'stty size' WINCH; trap 'exit 9' INT; stty size; while :; do sleep 0.2; done"
    running = cli.start("exec", box, "-it", *sh(script), stdin=inner, stdout=inner)
    assert read_until(outer, b"\n") == b"30 100\r\n"
    termios.tcsetwinsize(inner, (40, 120))
    running.send_signal(signal.SIGWINCH)
    assert read_until(outer, b"\n") == b"40 120\r\n"
    os.write(outer, b"\x03")
    assert running.wait() == 9
    assert termios.tcgetattr(inner) == before
    os.close(outer)
    os.close(inner)


def test_background_commands(cli, box):
    script = "trap 'echo bye; exit 5' USR1; echo hi; while :; do sleep 0.2; done"
    pid = cli("exec", box, "-d", *sh(script), status=0).stdout.strip()
    attached = cli.start("attach", box, pid)
    assert attached.stdout.readline() == "hi\n"
    attached.send_signal(signal.SIGINT)
    assert attached.wait() == 130
    (listed,) = json.loads(cli("ps", box, "--json", status=0).stdout)
    assert (listed["pid"], listed["running"], listed["argv"][-1]) == (int(pid), True, script)
    cli("kill", box, pid, "--signal", "usr1", status=0)
    assert cli("attach", box, pid, status=5).stdout == "bye\n"
    cli("kill", box, pid, status=125)


def test_eval_keeps_variables_through_exceptions_and_ctrl_c(cli, box):
    failed = cli("eval", box, input="\ufeffx = 6\r\nprint('out')\r\nx / 0\r\n", status=1)
    assert (failed.stdout, "ZeroDivisionError" in failed.stderr) == ("out\n", True)
    running = cli.start("eval", box, "x += 1; print('ready', flush=True)\nwhile True: pass")
    assert running.stdout.readline() == "ready\n"
    running.send_signal(signal.SIGINT)
    assert ("KeyboardInterrupt" in running.communicate()[1], running.returncode) == (True, 130)
    cli("eval", box, "--timeout", "0.2", "while True: pass", status=124)
    flood = cli("eval", box, "--max-output", "1K", "while True: print(x)", status=137)
    assert len(flood.stdout) <= 1024
    assert cli("eval", box, "x * 6", status=0).stdout == "42\n"


def test_eval_gives_rich_results(cli, box, tmp_path):
    code = (
        "class Rich:\n  _repr_html_ = lambda _: '<b>'\n  _repr_png_ = lambda _: b'\\x89PNG'\nRich()"
    )
    (tmp_path / "result-1.html").write_text("older")
    value = json.loads(cli("eval", box, "--json", "-o", tmp_path, code, status=0).stdout)["value"]
    assert (value["text/html"], base64.b64decode(value["image/png"])) == ("<b>", b"\x89PNG")
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {b"older", b"<b>", b"\x89PNG"}


def test_cp_and_fs(cli, box, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/link\x1b").symlink_to("note")
    cli("cp", tmp_path / "tree", f"{box}:", status=0)
    cli("fs", "write", box, "-p", "--mode", "750", "tree/new/draft", input="text", status=0)
    cli("fs", "mv", box, "tree/new/draft", "tree/note", status=0)
    cli("fs", "rm", box, "tree/new", status=0)
    assert "link? -> note" in cli("fs", "ls", box, "tree", status=0).stdout
    assert json.loads(cli("fs", "stat", box, "tree/note", "--json").stdout)["mode"] == 0o100750
    cli("cp", f"{box}:/srv/tree", tmp_path / "back", status=0)
    assert (tmp_path / "back/link\x1b").read_text() == "text"
    assert "missing" in cli("cp", f"{box}:missing", tmp_path, status=125).stderr


def test_watch_and_vsock_meet_a_background_program(cli, box):
    code = """if True:
        import os, socket, threading, time
        def tick():
            while True: open('/tmp/tick', 'w').close(); os.remove('/tmp/tick'); time.sleep(0.2)
        def serve():
            with server.accept()[0] as peer: peer.sendall(peer.makefile('rb').read().upper())
        server = socket.socket(socket.AF_VSOCK); server.bind((socket.VMADDR_CID_ANY, 5000))
        server.listen()
        for work in tick, serve: threading.Thread(target=work).start()"""
    cli("eval", box, code, status=0)
    assert cli("vsock", box, 5000, input="ping", status=0).stdout == "PING"
    watching = cli.start("fs", "watch", box, "/tmp")
    assert "remove tick\n" in iter(watching.stdout.readline, "")
    watching.terminate()
    assert watching.wait() == 143


def test_snapshot_fork_reset_and_rm(cli, original, box):
    def names():
        return {entry["name"]: entry["kind"] for entry in json.loads(cli("ls", "--json").stdout)}

    cli("exec", box, *sh("echo one >log; false"), status=1)
    cli("snapshot", box, "cli-kept", status=0)
    assert "not a sandbox" in cli("exec", "cli-kept", "true", status=125).stderr
    cli("fork", box, "cli-twin", "cli-kept", status=125)
    cli("rm", "cli-kept", "cli-twin", status=125)
    assert (names()["cli-kept"], "cli-twin" in names()) == ("snapshot", False)

    cli("reset", box, status=0)
    cli("exec", box, *sh("echo two >>log"), status=0)
    cli("reset", box, "cli-kept", status=0)
    cli("rm", "cli-kept", status=0)
    assert cli("run", "--from", box, "cat", "log", status=0).stdout == "one\n"
    assert cli("label", original, "owner", status=0).stdout == "tests\n"
    assert "memory_bytes          512M\n" in cli("usage", box, status=0).stdout

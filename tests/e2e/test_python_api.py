"""The Python package against real guests."""

import asyncio
import contextlib
import errno
import itertools
import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import thaw
from harness import await_readable
from thaw import aio


@pytest.fixture(scope="module")
def box():
    with thaw.Sandbox(env={"KEPT": "yes"}, workdir="/srv") as sandbox:
        yield sandbox


def wait_for_file(box, path):
    box.run(f"until [ -e {path} ]; do sleep 0.1; done", check=True)


def wait_until_gone(box, pid_file):
    box.run(f"while kill -0 $(cat {pid_file}); do sleep 0.1; done", check=True)


def test_run(box):
    data = bytes(range(256)) * 8192
    assert box.run(["cat"], input=data).stdout_bytes == data
    assert box.run(["head", "-c1"], input=data).stdout_bytes == b"\0"
    result = box.run(
        r"printf '\342\202'; sleep 0.1; printf '\254'; echo $KEPT $A >&2", env={"A": "b"}
    )
    assert (result.ok, result.stdout, result.stderr) == (True, "€", "yes b\n")
    assert box.run("sleep 999", timeout=0).end == thaw.End.TIMEOUT
    assert box.run("yes", max_output="1K").end == thaw.End.OUTPUT_LIMIT
    with pytest.raises(thaw.CommandError, match=r"127 \(not_found\)\n.*no-such-program"):
        box.run(["no-such-program"], check=True)


def test_a_process_is_a_stream(box):
    with box.start(["cat"], stdin=True) as cat:
        cat.write("one")
        assert cat.read() == thaw.Output(b"one", is_stderr=False)
        with pytest.raises(TimeoutError):
            cat.wait(0.05)
        cat.write("two")
        cat.close_stdin()
        assert cat.wait().stdout == "two"
    with box.start("read line; stty size", pty=True) as shell:
        shell.resize(50, 132)
        assert "50 132" in shell.wait(input="\n").stdout
    with box.start(["no-such-program"]) as missing:
        assert (missing.pid, [event.status for event in missing]) == (0, [127])


def test_background_commands(box):
    with box.start(["sleep", "999"], background=True, env={"A": "b=c"}) as started:
        pid = started.pid
    (listed,) = box.processes()
    assert (listed.pid, listed.argv, listed.env["A"]) == (pid, ["sleep", "999"], "b=c")
    box.signal(pid)
    assert box.attach(pid).wait().signal == signal.SIGTERM


def test_eval(box):
    result = box.eval("x = 6; print('out'); x * 7")
    assert (result.ok, result.stdout, result.value) == (True, "out\n", "42")
    assert box.eval("x / 0").exception.name == "ZeroDivisionError"
    with box.start_eval("print('ready', flush=True)\nwhile True: pass") as cell:
        cell.read()
        cell.interrupt()
        assert cell.wait().end == thaw.CellEnd.INTERRUPTED
    figure = box.eval("type('Figure', (), {'_repr_png_': lambda _: bytes([x])})()")
    assert figure.images == [b"\6"]


def test_files(box, tmp_path):
    files, odd_name = box.files, os.fsdecode(b"not\xffutf8")
    files.mkdir("files")
    with files.watch("files") as watch:
        files.write(f"files/{odd_name}", "one", mode=0o600)
        assert watch.read() == thaw.WatchEvent(thaw.Change.CREATE, odd_name)
    (listed,) = files.list("files")
    assert (listed.name, listed.size, listed.mode) == (odd_name, 3, 0o100600)
    files.move(f"files/{listed.name}", "files/note")
    files.write("files/note", b" two", append=True)
    with pytest.raises(thaw.PermissionDeniedError):
        files.using(user="user").read_text("files/note")
    with pytest.raises(thaw.LimitError):
        files.read_bytes("/dev/zero", max_size="1M")
    files.copy_out("files", tmp_path)
    files.remove("files", recursive=True)
    assert not files.exists("files")
    files.copy_in(tmp_path / "files", "back")
    assert files.read_text("back/note") == "one two"


def test_a_failed_file_call_has_the_guests_errno(box):
    calls = {
        errno.EISDIR: lambda: box.files.read_bytes("/etc"),
        errno.ENOTDIR: lambda: box.files.write("/etc/passwd/below", "", parents=True),
        errno.ENOENT: lambda: box.files.stat("/missing"),
        errno.EEXIST: lambda: box.files.mkdir("/etc/passwd", exist_ok=True),
        None: lambda: box.files.stat(""),
    }
    for number, call in calls.items():
        with pytest.raises(thaw.Error) as failure:
            call()
        assert failure.value.errno == number


def test_links_are_followed_on_request(box):
    files = box.files
    files.mkdir("links/real/deep", parents=True)
    box.run("cd links; ln -s real/deep near; ln -s /srv/links/near far; ln -s loop loop")
    files.mkdir("links/far", exist_ok=True)
    assert not files.stat("links/far").is_dir
    assert files.stat("links/far", follow_symlinks=True).is_dir
    assert files.using(user="user").realpath() == "/srv"
    assert files.realpath("links/far/../missing/./x") == "/srv/links/real/missing/x"
    assert files.realpath("//etc/passwd/below") == "/etc/passwd/below"
    for follow in files.realpath, lambda path: files.stat(path, follow_symlinks=True):
        with pytest.raises(thaw.InvalidError) as failure:
            follow("links/loop")
        assert failure.value.errno == errno.ELOOP


def test_vsock_in_both_directions(box):
    code = """if True:
        import socket
        server = socket.socket(socket.AF_VSOCK); server.bind((socket.VMADDR_CID_ANY, 5000))
        server.listen()
        with socket.socket(socket.AF_VSOCK) as out: out.connect((2, 6000)); out.sendall(b'ready')
        server.accept()[0].sendall(b'hello')"""
    with box.listen(6000) as listener, box.start_eval(code):
        with listener.accept() as incoming:
            assert incoming.recv(5) == b"ready"
        with box.connect(5000) as outgoing:
            assert outgoing.recv(5) == b"hello"
    with pytest.raises(thaw.NotFoundError):
        box.connect(5001)


def test_state_and_the_store(box):
    store = thaw.Store()
    (copy,) = box.fork()
    with copy:
        copy.files.write("state", "one")
        copy.snapshot("py-kept")
        copy.files.write("state", "two")
        copy.pause()
        assert copy.usage().paused
        copy.resume()
        copy.reset("py-kept")
        copy.set_label("owner", "tests")
        copy.suspend("py-named")
        assert not copy.alive
    assert not box.files.exists("state")
    assert store.label("py-named", "owner") == "tests"
    with thaw.Sandbox.open("py-named") as again:
        assert again.files.read_text("state") == "one"
        assert (store.stat("py-named").kind, store.stat("py-named").in_use) == (
            thaw.Kind.SANDBOX,
            True,
        )
        with pytest.raises(TimeoutError):
            store.remove("py-named", timeout=0.15)
    for name in ("py-named", "py-kept"):
        store.remove(name)
        assert name not in [entry.name for entry in store.list()]


@contextlib.contextmanager
def only_free_descriptors(count):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir("/proc/self/fd")))
    held = []
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 1 + count, limits[1]))
    try:
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open("/dev/null", os.O_RDONLY))
        for _ in range(count):
            os.close(held.pop())
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for fd in held:
            os.close(fd)


def test_a_call_that_runs_out_of_descriptors_leaves_the_guest_awake(tmp_path):
    # The log makes a reset need descriptors after it has loaded the old state.
    with thaw.Sandbox(audit=tmp_path / "log") as box:

        def resume():
            box.pause()
            box.resume()

        for call in lambda: box.snapshot("py-scarce"), box.reset, resume:
            for free in itertools.count():
                with contextlib.suppress(thaw.SystemCallError), only_free_descriptors(free):
                    call()
                    break
                if box.usage().paused:
                    box.resume()
                assert box.files.exists("/"), (call, free)
            assert free > 0
        assert box.run(["true"]).ok
    thaw.Store().remove("py-scarce")


def test_a_pool():
    with thaw.Pool(1) as pool:
        pool.wait()
        assert pool.ready == 1
        taken = pool.take(env={"TENANT": "a"})
    with taken:
        assert taken.run("echo $TENANT").stdout == "a\n"


def interrupt_main_thread():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_ctrl_c_ends_a_wait_and_its_command(box):
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: (wait_for_file(box, "interrupted"), interrupt_main_thread()))
        with pytest.raises(KeyboardInterrupt):
            box.run("echo $$ >pid; mv pid interrupted; sleep 999")
    wait_until_gone(box, "interrupted")


def test_ctrl_c_ends_a_call_that_cannot_be_sliced_and_close_ends_the_rest():
    with thaw.Sandbox() as paused:
        paused.pause()
        monitor = os.pidfd_open(paused.usage().monitor_pid)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, interrupt_main_thread).start()
            paused.processes(timeout=None)
    await_readable(monitor)
    os.close(monitor)
    with pytest.raises(thaw.InvalidError, match="closed"):
        paused.run("true")


def test_a_forked_child_leaves_the_sandbox_alone(box):
    with box.start(["cat"], stdin=True) as cat:
        if (child := os.fork()) == 0:
            refused = False
            try:
                box.run("true")
            except thaw.InvalidError:
                refused = True
                cat.close()
                box.close()
            finally:
                os._exit(0 if refused else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert cat.wait(input="still here").stdout == "still here"


KILLED_WITH_A_WORKER = """
import concurrent.futures, multiprocessing, os, pathlib, sys, thaw
box = thaw.Sandbox(network=thaw.Network(publish=["0:80"]))
box.save("py-orphan")
helpers = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/children")]
workers = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
print(workers.submit(os.getpid).result(), *helpers, flush=True)
sys.stdin.read()
"""


@pytest.mark.soak
def test_a_killed_program_leaves_no_helper_and_no_lock_with_its_worker():
    command = [sys.executable, "-c", KILLED_WITH_A_WORKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        ids = map(int, program.stdout.readline().split())
        worker, monitor, gateway = map(os.pidfd_open, ids)
        program.kill()
    try:
        for helper in monitor, gateway:
            await_readable(helper)
        thaw.Store().remove("py-orphan", timeout=0)
    finally:
        signal.pidfd_send_signal(worker, signal.SIGKILL)
        for fd in worker, monitor, gateway:
            os.close(fd)


async def use_asyncio():
    async with aio.create_sandbox(workdir="/tmp") as box:
        # Each waits for all the others, so they end only if they run at once.
        script = "touch meet-$$; until set -- meet-*; [ $# = 8 ]; do sleep 0.5; done"
        assert all(
            result.ok for result in await asyncio.gather(*(box.run(script) for _ in range(8)))
        )

        async with await box.start("echo a; exit 4") as process:
            assert [type(event) async for event in process] == [thaw.Output, thaw.Ended]

        sleeper = asyncio.create_task(box.run("echo $$ >pid; mv pid cancelled; sleep 999"))
        await asyncio.to_thread(wait_for_file, box.sync, "cancelled")
        sleeper.cancel()
        await asyncio.to_thread(wait_until_gone, box.sync, "cancelled")

        await box.files.write("note", "text")
        return (await box.eval("open('/tmp/note').read()")).value


def test_asyncio():
    assert asyncio.run(use_asyncio()) == "'text'"

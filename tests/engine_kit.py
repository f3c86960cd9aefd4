"""What the tests of real container engines share."""

import contextlib
import functools
import http.server
import os
import pty
import shlex
import subprocess
import termios
import urllib.request
from pathlib import Path

from harness import BUILD, PATIENCE_SECONDS, await_readable, eventually, http_server
from image_kit import directory, file, symlink, tar
from runtime_kit import thaw_processes

ENGINES = BUILD / "tests/engines"
PREFIX = "/opt/thaw"
IMAGE = "localhost/box:latest"
ORDINARY_USER = 1000
WEB_SERVER = "echo served >/tmp/index.html; exec httpd -f -vv -p 80 -h /tmp"
UNTIL_STOPPED = "trap 'echo stopping; exit 3' TERM; echo up; while :; do sleep 1; done"


def scratch(name):
    path = Path(os.environ["THAW_SCRATCH_DIR"], "engines", name)
    path.mkdir(parents=True, exist_ok=True)
    return path


def shell(line):
    return subprocess.run(line, shell=True, check=True, text=True, stdout=subprocess.PIPE).stdout


@functools.cache
def root_archive():
    """BusyBox and two users, as a tar file."""
    busybox = ENGINES / "root/usr/bin/busybox"
    tools = set(shell(f"{busybox} --list").split()) - {"busybox"}
    archive = scratch("images") / "root.tar"
    archive.write_bytes(
        tar(
            file("bin/busybox", busybox.read_bytes(), mode=0o755),
            *(symlink(f"bin/{tool}", "busybox") for tool in sorted(tools)),
            file("etc/passwd", b"root:x:0:0::/root:/bin/sh\nweb:x:1500:1500::/home/web:\n"),
            file("etc/group", b"root:x:0:\nweb:x:1500:\nstaff:x:50:web\n"),
            file("etc/private", b"for root\n", mode=0o600),
            file("run/kept", b"from the image\n"),
            directory("tmp", mode=0o1777),
        )
    )
    return archive


class Engine:
    """`engine("run --rm", IMAGE, "true")`: the first argument is split as a shell would."""

    def __init__(self, *command):
        self.command = command

    def line(self, words, *more):
        return [*self.command, *shlex.split(words), *map(str, more)]

    def __call__(self, words, *more, status=0, input=""):
        line = self.line(words, *more)
        result = subprocess.run(
            line,
            input=input,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            cwd="/",
            check=False,
        )
        assert status in (None, result.returncode), f"{line}: {result.returncode}: {result.stderr}"
        return result

    def script(self, options, script, **keywords):
        """Runs it in a new container, and gives its stdout."""
        return self(f"run --rm {options}", IMAGE, "sh", "-c", script, **keywords).stdout

    @contextlib.contextmanager
    def detached(self, options, script):
        name = self(f"run --detach {options}", IMAGE, "sh", "-c", script).stdout.strip()
        try:
            yield name
        finally:
            self("kill", name, status=None)
            self("rm --force", name)


class Terminal:
    """A command on a terminal of 31 rows and 97 columns."""

    def __init__(self, line):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(self.master, (31, 97))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave)
        self.process = subprocess.Popen(["setsid", "--ctty", *line], cwd="/", **streams)
        os.close(slave)

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        seen = b""
        while text.encode() not in seen:
            assert await_readable(self.master, timeout=PATIENCE_SECONDS), seen
            try:
                seen += os.read(self.master, 4096)
            except OSError as error:
                raise AssertionError(seen) from error


def check_interactive_shell(line):
    terminal = Terminal(line)
    terminal.expect("# ")
    for size in ((31, 97), (40, 120)):
        termios.tcsetwinsize(terminal.master, size)
        terminal.type(
            f"until [ \"$(stty size)\" = '{size[0]} {size[1]}' ]; do sleep 1; done; tty\n"
        )
        terminal.expect("/dev/pts/")
    terminal.type("sh -c 'echo $((6 * 7)); exec sleep 999'\n")
    terminal.expect("42\r\n")
    terminal.type("\x03")
    terminal.expect("# ")
    terminal.type("exit 5\n")
    assert terminal.process.wait() == 5


def fetch(url):
    """Its content, once it answers."""

    def attempt():
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=60) as reply:
            return reply.read().decode()

    return eventually(attempt)


class Greeter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"hello {self.client_address[0]}\n".encode())


@contextlib.contextmanager
def greeter():
    """The port of a server on every address of the lab, which names its client's address."""
    with http_server(Greeter, host="") as server:
        yield server.server_port


@contextlib.contextmanager
def daemon(line, is_ready):
    name = Path(line[0]).name
    with (scratch("logs") / name).open("w") as log:
        process = subprocess.Popen(line, stdout=log, stderr=log, cwd="/")
    try:
        eventually(lambda: process.poll() is not None or is_ready())
        assert process.poll() is None, Path(log.name).read_text()
        yield process
    finally:
        process.terminate()
        process.wait()


def kill_all(name):
    """In the lab, every process is the tests' own."""
    assert os.environ["THAW_IN_LAB"]
    subprocess.run(["pkill", "-KILL", "-x", name], check=False)


def check_forced_deletes(root):
    """Deletes each container of the runtime's that is under `root`, and finds nothing left."""
    (container,) = eventually(lambda: list(root.iterdir()))
    Engine(f"{PREFIX}/bin/thaw-runtime", "--root", root)("delete --force", container.name)
    eventually(lambda: not thaw_processes())
    assert list(root.iterdir()) == []
    assert str(container) not in Path("/proc/self/mountinfo").read_text()

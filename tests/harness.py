"""What every Python test may import: where the build is, and a way to run its CLI."""

import contextlib
import http.server
import os
import selectors
import subprocess
import threading
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
BUILD = CHECKOUT / os.environ.get("THAW_BUILD", "build")
SUPPORT = BUILD / "lib/thaw"
SOAK = os.environ.get("THAW_SOAK") == "1"
BRIEF = os.environ.get("THAW_BRIEF") == "1"
PATIENCE_SECONDS = 300


@contextlib.contextmanager
def http_server(handler, host="127.0.0.1"):
    """On a free port, and on a thread."""
    with http.server.ThreadingHTTPServer((host, 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
        try:
            yield server
        finally:
            server.shutdown()


def await_readable(*files, timeout=None):
    """Those that are ready. select() would refuse a descriptor above 1023."""
    with selectors.PollSelector() as selector:
        for file in files:
            selector.register(file, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout)]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def helpers_of(parent, program):
    """The pids of its children of that name. /proc's own list skips some when another ends."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_child = f"\nPPid:\t{parent}\n" in (process / "status").read_text()
            if is_child and (process / "cmdline").read_text().split("\0")[0] == program:
                found.add(int(process.name))
    return found


class Cli:
    """`cli("run", "--", "true")` gives a CompletedProcess with its output as text.

    `status=N` asserts the exit status, `env` adds to the environment (None removes a name), and
    other keywords go to subprocess.
    """

    def __init__(self, path=BUILD / "bin/thaw"):
        self.path = path

    def __call__(self, *arguments, status=None, **options):
        result = subprocess.run(**self._options(arguments, **options))
        if status is not None:
            assert result.returncode == status, f"status {result.returncode}: {result.stderr}"
        return result

    def start(self, *arguments, **options):
        """Like a call, but gives a Popen at once."""
        return subprocess.Popen(**self._options(arguments, **options))

    def _options(self, arguments, env=None, **options):
        environment = {**os.environ, **(env or {})}
        return {
            "args": [str(word) for word in (self.path, *arguments)],
            "env": {name: str(value) for name, value in environment.items() if value is not None},
            "stdin": None if options.get("input") is not None else subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": not isinstance(options.get("input"), bytes),
            **options,
        }

"""Drives thaw-runtime as an engine does, with bundles that borrow this host's /usr."""

import contextlib
import ctypes
import fcntl
import itertools
import json
import os
import socket
import struct
from pathlib import Path

from harness import BUILD, Cli

PROGRAM = BUILD / "bin/thaw-runtime"
PR_SET_CHILD_SUBREAPER = 36
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP = 0x8914, 0x8916, 1
ROOT_CAPABILITIES = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_SETUID"]
NAMESPACES = ["pid", "mount", "ipc", "uts", "network"]


def process(script, **fields):
    sets = dict.fromkeys(["bounding", "effective", "permitted"], ROOT_CAPABILITIES)
    base = {"args": ["sh", "-c", script], "cwd": "/", "env": ["PATH=/usr/bin:/usr/sbin"]}
    return {**base, "capabilities": sets, **fields}


def bind(source, destination, *options):
    return {"source": str(source), "destination": destination, "options": ["rbind", *options]}


def configuration(script="true"):
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "root"},
        "process": process(script),
        "mounts": [
            {"destination": "/proc", "type": "proc"},
            {"destination": "/dev", "type": "tmpfs", "options": ["nosuid", "mode=755"]},
            {"destination": "/dev/pts", "type": "devpts"},
            bind("/usr", "/usr", "ro"),
        ],
        "linux": {"namespaces": [{"type": kind} for kind in NAMESPACES]},
    }


class Runtime:
    """`runtime("state", name)` runs a verb. The state of its containers is in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.state = folder / "state"
        self.cli = Cli(PROGRAM)
        self.numbers = itertools.count(1)

    def __call__(self, *arguments, status=0, **options):
        return self.cli("--root", self.state, *arguments, status=status, **options)

    def start(self, *arguments, **options):
        return self.cli.start("--root", self.state, *arguments, **options)

    def bundle(self, config):
        """`config` is an object, or the bytes of the file."""
        bundle = self.folder / f"bundle-{next(self.numbers)}"
        (bundle / "root").mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (bundle / "root" / name).symlink_to(f"usr/{name}")
        text = config if isinstance(config, bytes) else json.dumps(config).encode()
        (bundle / "config.json").write_bytes(text)
        return bundle

    def create(self, config, *options):
        return Container(self, self.bundle(config), options)

    def names(self):
        return sorted(path.name for path in self.state.glob("*"))


class Container:
    """Its output goes to a file, since its process outlives `create`."""

    def __init__(self, runtime, bundle, options):
        self.runtime = runtime
        self.bundle = bundle
        self.name = bundle.name
        pid_file = bundle / "pid"
        with (bundle / "output").open("w") as output:
            arguments = ["create", "--bundle", bundle, "--pid-file", pid_file, *options, self.name]
            result = runtime(*arguments, status=None, stdout=output, stderr=output)
        assert result.returncode == 0, self.output()
        self.pid = int(pid_file.read_text())

    def __call__(self, verb, *arguments, **options):
        return self.runtime(verb, self.name, *arguments, **options)

    def output(self):
        return (self.bundle / "output").read_text()

    def status(self):
        return json.loads(self("state").stdout)["status"]

    def process_file(self, script, **fields):
        path = self.bundle / f"process-{next(self.runtime.numbers)}.json"
        path.write_text(json.dumps(process(script, **fields)))
        return path

    def run(self, script, status=0, input=None, **fields):
        path = self.process_file(script, **fields)
        return self("exec", "--process", path, status=status, input=input).stdout

    def wait(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


@contextlib.contextmanager
def as_engine(folder):
    """Adopts the containers' processes, as a shim does, and deletes what is left at the end."""
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    runtime = Runtime(folder)
    try:
        yield runtime
    finally:
        for name in runtime.names():
            runtime("delete", "--force", name)
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def thaw_processes():
    """The names of those that live, by pid."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = path.read_text().partition("(")[2].rpartition(") ")
            if name.startswith("thaw-") and not rest.startswith("Z"):
                found[int(path.parent.name)] = name
    return found


@contextlib.contextmanager
def in_network_of(pid):
    """Moves this thread into the network namespace of a container."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as own, open(f"/proc/{pid}/ns/net") as other:
        assert setns(other.fileno(), 0) == 0
        try:
            yield
        finally:
            setns(own.fileno(), 0)


def add_local_address(address):
    """Beside 127.0.0.1, on the loopback interface, which it brings up."""
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        request = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(address))
        fcntl.ioctl(control, SIOCSIFADDR, request)


def greeting(address, port):
    """What the server says first, or None if there is none."""
    with contextlib.suppress(ConnectionError), socket.create_connection((address, port)) as server:
        return server.recv(100).decode()

"""A network namespace with no way out. Run as a program, this is the process that keeps it."""

import contextlib
import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

TUNSETIFF = 0x400454CA
TUNSETPERSIST = 0x400454CB
TUNSETOFFLOAD = 0x400454D0
TUNSETVNETHDRSZ = 0x400454D8
TAP_FLAGS = 0x0002 | 0x1000 | 0x4000  # IFF_TAP, IFF_NO_PI, IFF_VNET_HDR
CHECKSUM_AND_TSO = 0x01 | 0x02
VIRTIO_HEADER_SIZE = 12
AS_USER = os.geteuid() != 0


def switch_to(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


class Namespace:
    """A socket stays in the namespace that made it, so the tests ask the keeper for theirs."""

    def __init__(self):
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        user = ["--map-current-user", "--keep-caps"] if AS_USER else []
        with theirs:
            self._keeper = subprocess.Popen(
                ["unshare", "--net", *user, sys.executable, "-S", __file__], stdin=theirs
            )
        self.pid = self._keeper.pid
        self.ip("link set lo up")
        user = ["--user", "--preserve-credentials"] if AS_USER else []
        #: Put this before a command to run it in the namespace.
        self.enter = ["nsenter", "--target", str(self.pid), "--net", *user]

    def _ask(self, *request):
        # Each request brings a socket for its answer, so threads may share the keeper.
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                socket.send_fds(self._control, [json.dumps(request).encode()], [theirs.fileno()])
            answer, fds, _, _ = socket.recv_fds(ours, 4096, 1)
        assert answer == b"done", f"the namespace's keeper failed at {request}: {answer}"
        return fds[0] if fds else None

    @contextlib.contextmanager
    def entered(self):
        """Moves this thread in, with all that it starts meanwhile. That needs root."""
        with (
            Path("/proc/thread-self/ns/net").open() as outside,
            Path(f"/proc/{self.pid}/ns/net").open() as inside,
        ):
            switch_to(inside)
            try:
                yield
            finally:
                switch_to(outside)

    def shell(self, command):
        """Runs a command with the rights to configure the namespace."""
        self._ask("shell", command)

    def ip(self, *commands):
        self.shell("ip -batch - <<END\n" + "\n".join(commands) + "\nEND")

    def new_socket(self, kind=socket.SOCK_STREAM, family=socket.AF_INET):
        return socket.socket(fileno=self._ask("socket", family, kind))

    def connect(self, address, kind=socket.SOCK_STREAM, timeout=20):
        connection = self.new_socket(kind)
        connection.settimeout(timeout)
        try:
            connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection

    def tap(self, name):
        """Makes a TAP device that outlasts the descriptor which this returns."""
        return self._ask("tap", name)

    def close(self):
        self._control.close()
        self._keeper.wait()


def obey(what, *arguments):
    if what == "shell":
        subprocess.run(["sh", "-c", arguments[0]], check=True)
        return []
    if what == "socket":
        return [socket.socket(*arguments).detach()]
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", arguments[0].encode(), TAP_FLAGS))
    fcntl.ioctl(tap, TUNSETVNETHDRSZ, struct.pack("i", VIRTIO_HEADER_SIZE))
    fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUM_AND_TSO)
    fcntl.ioctl(tap, TUNSETPERSIST, 1)
    return [tap]


def keep():
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    control = socket.socket(fileno=0)
    while True:
        request, asker, _, _ = socket.recv_fds(control, 4096, 1)
        if not request:
            return
        with socket.socket(fileno=asker[0]) as answer:
            try:
                fds = obey(*json.loads(request))
            except (OSError, subprocess.CalledProcessError) as error:
                answer.send(str(error).encode())
                continue
            socket.send_fds(answer, [b"done"], fds)
            for fd in fds:
                os.close(fd)


if __name__ == "__main__":
    keep()

"""Raw vsock, for callers with a program of their own in the guest."""

from __future__ import annotations

import ctypes
import socket

from ._handle import Handle, Stream
from ._values import Duration


def open_socket(handle: Handle, function: str, *arguments: object) -> socket.socket:
    """Makes a call whose last argument yields a connection."""
    fd = ctypes.c_int32()
    handle.call(function, *arguments, ctypes.byref(fd))
    connection = socket.socket(fileno=fd.value)
    connection.settimeout(socket.getdefaulttimeout())
    return connection


class Listener(Stream[socket.socket]):
    """The guest's connections to one port of the host (CID 2)."""

    def accept(self, timeout: Duration | None = None) -> socket.socket:
        return self.read(timeout)

    def _read(self, wait_ms: int) -> socket.socket:
        return open_socket(self._handle, "listener_accept", wait_ms)

"""A socket of the caller's that leads to a connection on a node."""

from __future__ import annotations

import contextlib
import select
import socket
import threading

from ..errors import Error
from ._messages import PIECE_BYTES, Hosted
from ._remote import Handle, Remote


def _to_guest(ours: socket.socket, connection: Handle) -> None:
    with contextlib.suppress(OSError, Error):
        while data := ours.recv(PIECE_BYTES):
            connection._call("send", data)
        connection._call("finish")
        # The caller may still read. With no events asked for, this waits for the hang-up.
        waiting = select.poll()
        waiting.register(ours, 0)
        waiting.poll()


def _from_guest(ours: socket.socket, connection: Handle) -> None:
    try:
        while data := connection._call("receive"):
            ours.sendall(data)
        ours.shutdown(socket.SHUT_WR)
    except (OSError, Error):
        with contextlib.suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)


def _relay(ours: socket.socket, connection: Handle) -> None:
    reading = threading.Thread(target=_from_guest, args=(ours, connection), daemon=True)
    with ours:
        with connection:
            reading.start()
            _to_guest(ours, connection)
            with contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_RD)
        reading.join()


def bridge(opener: Remote, hosted: Hosted) -> socket.socket:
    """If the node is lost, the socket reads as ended, and the sandbox's `check` says why."""
    ours, theirs = socket.socketpair()
    ours.settimeout(None)
    threading.Thread(target=_relay, args=(ours, Handle(opener, hosted)), daemon=True).start()
    return theirs

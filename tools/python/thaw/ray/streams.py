"""Commands, cells, files and listeners that are open in a sandbox on some node."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from typing import Generic, TypeVar

from .. import files, interpreter, process
from .._values import Duration
from ._remote import Handle, forwarded
from ._sockets import bridge

T = TypeVar("T")


class _Stream(Handle, Generic[T]):
    def read(self, timeout: Duration | None = None) -> T:
        """The next event, or TimedOutError."""
        event: T = self._call("read", timeout)
        return event

    def __iter__(self) -> Iterator[T]:
        while (event := self._call("next")) is not None:
            yield event


class Process(_Stream[process.Output | process.Ended]):
    write = forwarded(process.Process.write)
    close_stdin = forwarded(process.Process.close_stdin)
    signal = forwarded(process.Process.signal)
    kill = forwarded(process.Process.kill)
    resize = forwarded(process.Process.resize)
    wait = forwarded(process.Process.wait)

    @property
    def pid(self) -> int:
        return int(self._call("pid"))


class Cell(_Stream[interpreter.CellEvent]):
    interrupt = forwarded(interpreter.Cell.interrupt)
    wait = forwarded(interpreter.Cell.wait)


class Watch(_Stream[files.WatchEvent]):
    pass


class Reader(_Stream[bytes]):
    pass


class Writer(Handle):
    """A `with` block that ends well calls `finish`."""

    write = forwarded(files.Writer.write)
    _is_open = True

    def finish(self) -> None:
        try:
            self._call("finish")
        finally:
            self.close()

    def close(self) -> None:
        self._is_open = False
        super().close()

    def __exit__(self, *failure: object) -> None:
        if self._is_open and not any(failure):
            self.finish()
        self.close()


class Listener(Handle):
    def accept(self, timeout: Duration | None = None) -> socket.socket:
        return bridge(self, self._call("accept", timeout))

    read = accept

    def __iter__(self) -> Iterator[socket.socket]:
        while True:
            yield self.accept()

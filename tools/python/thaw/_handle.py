"""Owns libthaw's handles, so that no order of closing, on any thread, can use a freed one."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from . import _native, _values
from ._values import Duration
from ._waiting import in_slices, interruptibly
from .errors import InvalidError

T = TypeVar("T")
R = TypeVar("R", bound="Resource")

WRITE_BYTES = 256 << 10


class Handle:
    """A pointer to a thaw_`kind`, which is freed once it is closed and no call is using it."""

    def __init__(self, kind: str, free: str = "close", pointer: int | None = None) -> None:
        self.pointer = ctypes.c_void_p(pointer)
        self.closed = False
        self.kind = kind
        self.reading = threading.Lock()
        self._users = 0
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._free = _native.function(f"{kind}_{free}")

    @property
    def out(self) -> Any:
        """The argument through which a call fills this handle."""
        return ctypes.pointer(self.pointer)

    @property
    def ours(self) -> bool:
        """False in a forked child, which must leave its parent's sandboxes alone."""
        return self._pid == os.getpid()

    @contextlib.contextmanager
    def use(self) -> Iterator[ctypes.c_void_p]:
        if not self.ours:
            raise InvalidError(f"the {self.kind} belongs to the process that this one forked from")
        with self._lock:
            if self.closed:
                raise InvalidError(f"the {self.kind} is closed")
            self._users += 1
        try:
            yield self.pointer
        finally:
            with self._lock:
                self._users -= 1
                self._free_if_unused()

    def call(self, name: str, *arguments: object) -> None:
        """Makes a call that returns promptly."""
        with self.use() as pointer:
            _native.call(name, pointer, *arguments)

    def wait(self, name: str, *arguments: object) -> None:
        """Makes a call that may take long."""
        interruptibly(lambda: self.call(name, *arguments))

    def open(self, name: str, child: Handle, *arguments: object) -> Handle:
        """Makes a call that may take long, and whose last argument fills `child`."""
        interruptibly(lambda: self.call(name, *arguments, child.out))
        return child

    def get(self, name: str) -> Any:
        """Makes a call that cannot fail."""
        with self.use() as pointer:
            return _native.function(name)(pointer)

    def close(self, wake: str | None = None) -> None:
        """`wake` names a call that ends the ones under way on other threads."""
        if self.ours:
            with self._lock:
                if wake and self._users:
                    _native.function(wake)(self.pointer)
                self.closed = True
                self._free_if_unused()

    def _free_if_unused(self) -> None:
        if self.closed and not self._users and self.pointer:
            pointer, self.pointer = self.pointer, ctypes.c_void_p()
            self._free(pointer)

    def __del__(self) -> None:
        # While the interpreter shuts down, what close() needs may be gone; so will the guest be.
        with contextlib.suppress(AttributeError, TypeError):
            self.close()


class Resource:
    """Closed by `close()`, at the end of a `with` block, or when it is garbage."""

    _handle: Handle

    def close(self) -> None:
        self._handle.close()

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Stream(Resource, Generic[T]):
    """A source of events inside a sandbox. Iterating reads them until the last."""

    def __init__(self, handle: Handle, sandbox: Handle) -> None:
        self._handle = handle
        self._sandbox = sandbox
        self._reading = threading.Lock()
        self._ended = False
        self._iteration_timeout: Duration | None = None

    def fileno(self) -> int:
        """Readable when there may be an event. Poll it only after `read(0)` has timed out."""
        return int(self._handle.get(f"{self._handle.kind}_fd"))

    def read(self, timeout: Duration | None = None) -> T:
        """The next event, or TimedOutError."""
        return in_slices(self._read_alone, timeout)

    def __iter__(self) -> Iterator[T]:
        while not self._ended:
            yield self.read(self._iteration_timeout)

    def _read_alone(self, wait_ms: int) -> T:
        # An event's bytes are good only until the next read.
        with self._reading, self._handle.use():
            return self._read(wait_ms)

    def _read(self, wait_ms: int) -> T:
        raise NotImplementedError


def write_some(handle: Handle, data: memoryview, wait_ms: int) -> int:
    """Offers the start of `data` to a process or a file, and returns how much it took."""
    piece = bytes(data[:WRITE_BYTES])
    written = ctypes.c_uint64()
    handle.call(f"{handle.kind}_write", piece, len(piece), wait_ms, ctypes.byref(written))
    return written.value


def write_all(handle: Handle, data: bytes | str, timeout: Duration | None) -> None:
    """`timeout` is for each wait in which nothing moves."""
    rest = memoryview(_values.data(data))
    while rest:
        rest = rest[in_slices(functools.partial(write_some, handle, rest), timeout) :]

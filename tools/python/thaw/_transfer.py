"""A Python file as one end of a stream between two stores."""

from __future__ import annotations

import ctypes
import errno
from typing import Protocol, TypeVar

from ._waiting import Deadline
from .errors import Error

E = TypeVar("E", bound="_End")

_Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> int | None: ...


class _End:
    """An exception cannot pass through C, so the `with` block raises it afterwards."""

    def __init__(self) -> None:
        self.moved = 0
        self.callback = _Callback(self._call)
        self._failure: BaseException | None = None

    def _move(self, address: int, size: int) -> int:
        raise NotImplementedError

    def _call(self, _: int | None, address: int, size: int) -> int:
        try:
            count = self._move(address, size)
            Deadline(None).next_slice_ms()  # This raises once the caller has given up.
        except BaseException as failure:
            self._failure = failure
            return -errno.ECANCELED
        self.moved += count
        return count

    def __enter__(self: E) -> E:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Error) and self._failure:
            raise self._failure from None


class Reading(_End):
    def __init__(self, file: Readable) -> None:
        super().__init__()
        self._file = file

    def _move(self, address: int, size: int) -> int:
        data = self._file.read(size)
        if not isinstance(data, bytes) or len(data) > size:
            raise TypeError(f"read({size}) must block, and return at most that many bytes")
        ctypes.memmove(address, data, len(data))
        return len(data)


class Writing(_End):
    def __init__(self, file: Writable) -> None:
        super().__init__()
        self._file = file

    def _move(self, address: int, size: int) -> int:
        # As for pickle and shutil, a write that returns nothing has taken everything.
        count = self._file.write(ctypes.string_at(address, size))
        return size if count is None else count

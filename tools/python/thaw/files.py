"""Files in a sandbox. Relative paths start at its workdir."""

from __future__ import annotations

import builtins
import ctypes
import enum
import errno
import os
import posixpath
import stat
import threading
from dataclasses import dataclass
from typing import Any

from . import _native, _structs, _values
from ._handle import Handle, Resource, Stream, write_all
from ._values import GUEST_TIMEOUT, Duration, Size, StrPath, from_text, text
from .errors import ExistsError, InvalidError, LimitError, NotFoundError

_PARENTS, _APPEND, _RECURSIVE = 1, 2, 4
_READ_BYTES = 256 << 10
_MAX_LINKS = 40  # As many as Linux follows in one path.


@dataclass(frozen=True)
class FileInfo:
    name: str
    mode: int
    """Type and permissions, as in st_mode."""
    size: int
    uid: int
    gid: int
    owner: str
    group: str
    modified_ns: int
    link_target: str | None

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        """Whether it is a regular file."""
        return stat.S_ISREG(self.mode)


def _describe(info: _structs.FileInfo) -> FileInfo:
    return FileInfo(
        name=from_text(info.name),
        mode=info.mode,
        size=info.length,
        uid=info.uid,
        gid=info.gid,
        owner=from_text(info.owner),
        group=from_text(info.group),
        modified_ns=info.modified_ns,
        link_target=None if info.link_target is None else from_text(info.link_target),
    )


def _too_many_links(path: StrPath) -> InvalidError:
    error = InvalidError(f"cannot follow {path}: {os.strerror(errno.ELOOP)}")
    error.errno = errno.ELOOP
    return error


class Change(enum.IntEnum):
    CREATE = 1
    WRITE = 2
    REMOVE = 3
    RENAME = 4
    CHMOD = 5
    OVERFLOW = 6
    """Changes were missed."""


@dataclass(frozen=True)
class WatchEvent:
    change: Change
    name: str


class Watch(Stream[WatchEvent]):
    """The changes in a directory."""

    def _read(self, wait_ms: int) -> WatchEvent:
        event = _structs.WatchEvent()
        self._handle.call("watch_read", wait_ms, ctypes.byref(event))
        return WatchEvent(Change(event.change), from_text(event.name))


class Reader(Stream[bytes]):
    """A file's bytes, a piece at a time. The last piece is empty."""

    def __init__(self, handle: Handle, sandbox: Handle, timeout: Duration) -> None:
        super().__init__(handle, sandbox)
        self._iteration_timeout = timeout

    def _read(self, wait_ms: int) -> bytes:
        buffer, length = ctypes.create_string_buffer(_READ_BYTES), ctypes.c_uint64()
        self._handle.call("file_read", buffer, len(buffer), wait_ms, ctypes.byref(length))
        self._ended = length.value == 0
        return ctypes.string_at(buffer, length.value)


class Writer(Resource):
    """A file being written. A `with` block that ends well calls `finish`."""

    def __init__(self, handle: Handle, sandbox: Handle, timeout: Duration) -> None:
        self._handle = handle
        self._sandbox = sandbox
        self._timeout = timeout
        self._writing = threading.Lock()

    def write(self, data: bytes | str) -> None:
        with self._writing:
            write_all(self._handle, data, self._timeout)

    def finish(self) -> None:
        """Returns once the guest has stored everything, and closes the file."""
        with self._writing:
            try:
                self._handle.wait("file_finish", _values.timeout(self._timeout))
            finally:
                self.close()

    def __exit__(self, *failure: object) -> None:
        if not any(failure) and not self._handle.closed:
            self.finish()
        self.close()


class Files:
    """`Sandbox.files`. Calls act as the sandbox's user; `using` gives them another."""

    def __init__(
        self, sandbox: Handle, user: str | None = None, timeout: Duration = GUEST_TIMEOUT
    ) -> None:
        self._sandbox = sandbox
        self._user = user
        self._timeout = timeout

    def using(self, *, user: str | None = None, timeout: Duration | None = None) -> Files:
        """The same files as another user, or with another limit on each wait for the guest."""
        timeout = self._timeout if timeout is None else timeout
        return Files(self._sandbox, user or self._user, timeout)

    def open(self, path: StrPath) -> Reader:
        handle = self._sandbox.open("file_open", Handle("file"), text(path), self._options())
        return Reader(handle, self._sandbox, self._timeout)

    def create(
        self, path: StrPath, *, mode: int = 0o644, parents: bool = False, append: bool = False
    ) -> Writer:
        options = self._options(_PARENTS * parents | _APPEND * append, mode)
        handle = self._sandbox.open("file_create", Handle("file"), text(path), options)
        return Writer(handle, self._sandbox, self._timeout)

    def read_bytes(self, path: StrPath, *, max_size: Size = "1G") -> bytes:
        """The guest chooses how long a file is, so there is always a `max_size`."""
        content, limit = bytearray(), _values.size(max_size)
        with self.open(path) as reader:
            while piece := reader.read(self._timeout):
                content += piece
                if len(content) > limit:
                    raise LimitError(f"{path} is above {limit} bytes; use open() or copy_out()")
        return bytes(content)

    def read_text(self, path: StrPath, *, max_size: Size = "1G") -> str:
        return self.read_bytes(path, max_size=max_size).decode()

    def write(
        self,
        path: StrPath,
        data: bytes | str,
        *,
        mode: int = 0o644,
        parents: bool = False,
        append: bool = False,
    ) -> None:
        content = _values.data(data)
        with self.create(path, mode=mode, parents=parents, append=append) as writer:
            writer.write(content)

    def stat(self, path: StrPath, *, follow_symlinks: bool = False) -> FileInfo:
        """Describes `path` itself; or, with `follow_symlinks`, what a last link leads to."""
        step = os.fspath(path)
        for _ in range(_MAX_LINKS + 1):
            info = self._visit("file_stat", step)[0]
            if info.link_target is None or not follow_symlinks:
                return info
            step = posixpath.join(posixpath.dirname(step), info.link_target)
        raise _too_many_links(path)

    def realpath(self, path: StrPath = ".") -> str:
        """The absolute path with no links, "." or "..". Names that do not exist stay."""
        workdir = from_text(self._sandbox.get("sandbox_workdir"))
        pending = posixpath.join(workdir, path).split("/")
        resolved, links = "/", 0
        while pending:
            step = posixpath.normpath(posixpath.join(resolved, pending.pop(0)))
            target = None if step == resolved else self._link_target(step)
            if target is None:
                resolved = step
                continue
            links += 1
            if links > _MAX_LINKS:
                raise _too_many_links(path)
            resolved = "/" if posixpath.isabs(target) else resolved
            pending[:0] = target.split("/")
        return resolved

    def exists(self, path: StrPath) -> bool:
        try:
            self.stat(path)
        except NotFoundError:
            return False
        return True

    def list(self, path: StrPath = ".") -> builtins.list[FileInfo]:
        """Sorted by name."""
        return sorted(self._visit("file_list", path), key=lambda info: info.name)

    def mkdir(
        self, path: StrPath, *, mode: int = 0o755, parents: bool = False, exist_ok: bool = False
    ) -> None:
        try:
            self._sandbox.wait("file_mkdir", text(path), self._options(_PARENTS * parents, mode))
        except ExistsError:
            if not (exist_ok and self.stat(path, follow_symlinks=True).is_dir):
                raise

    def move(self, source: StrPath, destination: StrPath, *, parents: bool = False) -> None:
        options = self._options(_PARENTS * parents)
        self._sandbox.wait("file_move", text(source), text(destination), options)

    def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        self._sandbox.wait("file_remove", text(path), self._options(_RECURSIVE * recursive))

    def copy_in(self, host_path: StrPath, guest_path: StrPath, *, parents: bool = False) -> None:
        """Copies a file or a tree, as `cp -a` does."""
        options = self._options(_PARENTS * parents)
        self._sandbox.wait("copy_in", text(host_path), text(guest_path), options)

    def copy_out(
        self, guest_path: StrPath, host_path: StrPath, *, max_size: Size | None = None
    ) -> None:
        """Never writes outside `host_path`, nor more than `max_size`, by default 64 GiB."""
        options = self._options()
        options.contents.max_bytes = _values.size_limit(max_size)
        self._sandbox.wait("copy_out", text(guest_path), text(host_path), options)

    def watch(self, path: StrPath, *, recursive: bool = False) -> Watch:
        """Returns once the watch is in place."""
        options = self._options(_RECURSIVE * recursive)
        handle = self._sandbox.open("watch_start", Handle("watch"), text(path), options)
        return Watch(handle, self._sandbox)

    def _options(self, flags: int = 0, mode: int = 0) -> Any:
        options = _structs.FileOptions(
            flags=flags,
            mode=_values.number(mode),
            user=text(self._user),
            timeout_ms=_values.time_limit(self._timeout),
        )
        return ctypes.pointer(options)

    def _link_target(self, path: str) -> str | None:
        try:
            return self.stat(path).link_target
        except (NotFoundError, InvalidError) as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                raise
        return None

    def _visit(self, function: str, path: StrPath) -> builtins.list[FileInfo]:
        visit, found = _native.collector(_structs.FileInfo, _describe)
        self._sandbox.wait(function, text(path), self._options(), visit, None)
        return found

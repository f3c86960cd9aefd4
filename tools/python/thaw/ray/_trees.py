"""A file or a tree on its way between the caller's machine and a node, in pieces."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from .. import errors
from ._messages import PIECE_BYTES

_ENTRY_BYTES = 512  # Roughly what an item costs beside its data.
_ERRORS: dict[int | None, type[errors.Error]] = {
    errno.ENOENT: errors.NotFoundError,
    errno.EEXIST: errors.ExistsError,
    errno.EACCES: errors.PermissionDeniedError,
    errno.EPERM: errors.PermissionDeniedError,
    errno.ENOSPC: errors.NoSpaceError,
}


@dataclass(frozen=True)
class Item:
    """An entry comes first with no `offset`, then a file's data, and last with `modified_ns`."""

    path: tuple[str, ...]
    mode: int
    data: bytes = b""
    offset: int | None = None
    modified_ns: int | None = None


@contextlib.contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = _ERRORS.get(error.errno, errors.SystemCallError)
        raise kind(f"cannot copy {error.filename or 'a file'}: {error.strerror}") from None


def last_name(path: str) -> str | None:
    """The name under which `cp -a` puts `path` into a directory. None copies its contents."""
    name = os.path.basename(path.rstrip("/"))
    return None if name in ("", ".", "..") else name


def _items(source: str, path: tuple[str, ...], is_staged: bool) -> Iterator[Item]:
    found = os.lstat(source)
    mode = found.st_mode
    if stat.S_ISLNK(mode):
        yield Item(path, mode, os.fsencode(os.readlink(source)))
    elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):
        if is_staged:
            os.chmod(source, stat.S_IRWXU)
        yield Item(path, mode)
        if stat.S_ISDIR(mode):
            for name in sorted(os.listdir(source)):
                yield from _items(os.path.join(source, name), (*path, name), is_staged)
        else:
            with open(source, "rb") as file:
                while data := file.read(PIECE_BYTES):
                    yield Item(path, mode, data, file.tell() - len(data))
    else:
        return
    yield Item(path, mode, modified_ns=found.st_mtime_ns)


def read_tree(source: str, *, is_staged: bool = False) -> Iterator[list[Item]]:
    """A tree that `is_staged` is a copy of our own, which may be made readable."""
    piece: list[Item] = []
    size = 0
    with _own_errors():
        for item in _items(source, (), is_staged):
            piece.append(item)
            size += _ENTRY_BYTES + len(item.data)
            if size >= PIECE_BYTES:
                yield piece
                piece, size = [], 0
    if piece:
        yield piece


def _create(path: str, item: Item) -> None:
    """Each directory comes before its contents, so no link that is in the way is followed."""
    if stat.S_ISDIR(item.mode):
        if os.path.islink(path) or not os.path.isdir(path):
            os.mkdir(path, stat.S_IRWXU)
        return
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    if stat.S_ISLNK(item.mode):
        os.symlink(item.data, path)
    else:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, stat.S_IRUSR | stat.S_IWUSR))


def write_tree(destination: str, piece: list[Item]) -> None:
    with _own_errors():
        for item in piece:
            path = os.path.join(destination, *item.path)
            if item.offset is not None:
                with open(path, "r+b") as file:
                    file.seek(item.offset)
                    file.write(item.data)
            elif item.modified_ns is None:
                _create(path, item)
            else:
                if not stat.S_ISLNK(item.mode):
                    os.chmod(path, stat.S_IMODE(item.mode))
                os.utime(path, ns=(item.modified_ns, item.modified_ns), follow_symlinks=False)

"""File calls as the frameworks expect them, which is as Python's own behave."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator

import thaw


@contextlib.contextmanager
def os_errors(path: str) -> Iterator[None]:
    """Turns the guest's refusal into FileNotFoundError, IsADirectoryError and their kin."""
    try:
        yield
    except thaw.Error as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), path) from error


def refuse_special_file(info: thaw.FileInfo, path: str) -> None:
    """A FIFO would keep a read waiting for its other end, and a device may have no end."""
    if not info.is_file and not info.is_dir:
        raise OSError(errno.EINVAL, "Not a regular file", path)

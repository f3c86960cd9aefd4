"""Keeps the standard streams usable, whatever a cell does to them."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

NAMES = ("stdin", "stdout", "stderr")


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            if stream:
                stream.flush()


def is_unusable(stream: Any) -> bool:
    try:
        return getattr(stream, "closed", False) is True
    except ValueError:  # it was detached
        return True


def open_stream(fd: int) -> Any:
    mode = "w" if fd else "r"
    return open(fd, mode, buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)


class Streams:
    def __init__(self) -> None:
        self.spare_fds = [os.dup(fd) for fd in range(len(NAMES))]
        outputs: Any = (sys.stdout, sys.stderr)
        for stream in outputs:
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)

    def reopen(self) -> None:
        """Replaces those that a cell has closed, as exit() does with stdin."""
        for fd, name in enumerate(NAMES):
            original = f"__{name}__"
            with suppress(Exception):  # a cell may have put anything there
                self.reopen_descriptor(fd)
                if is_unusable(getattr(sys, name)):
                    if is_unusable(getattr(sys, original)):
                        setattr(sys, original, open_stream(fd))
                    setattr(sys, name, getattr(sys, original))

    def reopen_descriptor(self, fd: int) -> None:
        try:
            os.get_inheritable(fd)
        except OSError:
            os.dup2(self.spare_fds[fd], fd)

"""Folders and files of the host that a sandbox can see."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _structs
from ._values import StrPath, from_text, text
from .errors import InvalidError


class MountMode(enum.IntEnum):
    READ_ONLY = 0
    READ_WRITE = 1
    """Writes go to the host, and no reset undoes them."""
    OVERLAY = 2
    """Writes stay in the sandbox, until `Sandbox.apply` takes them to the host."""
    PASSTHROUGH = 3
    """As READ_WRITE, with the files' own owners. It needs root, and rules out saves and forks."""


_MODE_NAMES = {"ro": MountMode.READ_ONLY, "rw": MountMode.READ_WRITE, "overlay": MountMode.OVERLAY}


@dataclass(frozen=True)
class Mount:
    host: StrPath
    guest: StrPath
    mode: MountMode | str = MountMode.READ_ONLY
    """Also "ro", "rw" or "overlay"."""


def _mode(mode: MountMode | str) -> MountMode:
    if not isinstance(mode, str):
        return MountMode(mode)
    if mode.lower() not in _MODE_NAMES:
        raise InvalidError(f"{mode!r} is not one of the modes {', '.join(_MODE_NAMES)}")
    return _MODE_NAMES[mode.lower()]


def mount_to_native(mount: Mount) -> Any:
    if not isinstance(mount, Mount):
        raise TypeError(f"{mount!r} is not a Mount, such as Mount('.', '/src', 'rw')")
    native = _structs.Mount(
        mode=_mode(mount.mode), host_path=text(mount.host), guest_path=text(mount.guest)
    )
    return ctypes.pointer(native)


def mounts_to_native(mounts: Sequence[Mount]) -> Any:
    if isinstance(mounts, (str, Mount)):
        raise TypeError("mounts takes a list")
    return (ctypes.POINTER(_structs.Mount) * (len(mounts) + 1))(*map(mount_to_native, mounts))


def describe(found: _structs.Mount) -> Mount:
    return Mount(from_text(found.host_path), from_text(found.guest_path), MountMode(found.mode))

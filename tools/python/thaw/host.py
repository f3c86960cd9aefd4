"""What this host and this library offer."""

from __future__ import annotations

import ctypes
import enum
from dataclasses import dataclass
from pathlib import Path

from . import _native, _structs, _values


class Kvm(enum.IntEnum):
    NONE = 0
    SOFTWARE = 1
    HARDWARE = 2


class Jail(enum.IntFlag):
    """The layers of the monitor's jail."""

    SECCOMP = 1
    UNPRIVILEGED = 2
    RESOURCE_LIMITS = 4
    NAMESPACES = 8
    LANDLOCK = 16
    ALL = 31


@dataclass(frozen=True)
class HostInfo:
    kvm: Kvm
    kvm_accessible: bool
    jail: Jail
    cpu_limit: bool


def host_info(*, check: bool = True) -> HostInfo:
    """With check=False no monitor is started, and `jail` and `cpu_limit` are left empty."""
    info = _structs.HostInfo()
    _native.call("host_check" if check else "host_probe", ctypes.byref(info))
    return HostInfo(Kvm(info.kvm), bool(info.kvm_accessible), Jail(info.jail), bool(info.cpu_limit))


def version() -> str:
    return _values.from_text(_native.function("version")())


def support_dir() -> Path:
    """The folder with the monitor, the guest kernel and the default image."""
    path = ctypes.c_void_p()
    _native.call("support_dir", ctypes.byref(path))
    return Path(_values.from_text(_native.take_bytes(path)))


def parse_size(text: str) -> int:
    """The bytes in a size such as "1.5G"."""
    return _values.size(text)


def parse_duration(text: str) -> float:
    """The seconds in a time such as "2m"."""
    return _values.milliseconds(text) / 1000

"""The keyword arguments that describe a sandbox."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from . import _structs, _values
from ._values import Duration, Size, StrPath
from .errors import InvalidError
from .host import Jail
from .mounts import Mount, mounts_to_native
from .network import Audit, Network, audit_to_native, network_to_native


class DiskMode(enum.IntEnum):
    PRIVATE = 0
    """The guest's writes stay in the sandbox, and the file is never changed."""
    READ_ONLY = 1
    WRITE_THROUGH = 2
    """Writes go to the file. Such a sandbox cannot be saved, forked or reset."""


@dataclass(frozen=True)
class Disk:
    path: StrPath
    mode: DiskMode = DiskMode.PRIVATE


class Options(TypedDict, total=False):
    """thaw_sandbox_options; docs/python.md has the defaults. None also means the default."""

    cold: bool
    own_agent: bool
    start_timeout: Duration | None
    cpus: int | None
    memory: Size | None
    disk: Size | None
    kernel: StrPath | None
    initrd: StrPath | None
    kernel_args: str | None
    disks: Sequence[Disk | StrPath] | None
    env: Mapping[str, str] | None
    workdir: StrPath | None
    user: str | None
    max_output: Size | None
    disk_rate: Size | None
    lifetime: Duration | None
    idle: Duration | None
    cpu_percent: int | None
    require_jail: Jail | None
    mounts: Sequence[Mount] | None
    network: Network | None
    audit: Audit | StrPath | None
    clear_limits: Sequence[str] | None
    """The keywords of stored limits that a named sandbox shall drop, such as ["lifetime"]."""


def _disks(disks: Sequence[Disk | StrPath]) -> Any:
    if isinstance(disks, str):
        raise TypeError("disks takes a list")
    pointers = (ctypes.POINTER(_structs.Disk) * (len(disks) + 1))()
    for index, given in enumerate(disks):
        disk = given if isinstance(given, Disk) else Disk(given)
        pointers[index] = ctypes.pointer(
            _structs.Disk(mode=disk.mode, path=_values.text(disk.path))
        )
    return pointers


def _jail(layers: Jail) -> int:
    # True would otherwise be read as the first layer alone.
    return Jail.ALL if isinstance(layers, bool) and layers else _values.number(layers)


# In the order of their THAW_LIMIT_ bits.
_LIMITS = ("max_output", "disk_rate", "lifetime", "idle", "cpu_percent", "require_jail")


def _limit_bits(keywords: Sequence[str]) -> int:
    if isinstance(keywords, str):
        raise TypeError("clear_limits takes a list")
    for keyword in keywords:
        if keyword not in _LIMITS:
            raise InvalidError(f"{keyword!r} is not one of the limits {', '.join(_LIMITS)}")
    return sum(1 << bit for bit, keyword in enumerate(_LIMITS) if keyword in keywords)


_FLAGS = {"cold": 1, "own_agent": 2}

# Each keyword's field, and how its value gets there. The struct keeps alive what it is given.
_FIELDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "start_timeout": ("timeout_ms", _values.time_limit),
    "cpus": ("cpus", _values.number),
    "memory": ("memory_bytes", _values.size_limit),
    "disk": ("disk_bytes", _values.size_limit),
    "kernel": ("kernel", _values.text),
    "initrd": ("initrd", _values.text),
    "kernel_args": ("kernel_args", _values.text),
    "disks": ("disks", _disks),
    "env": ("env", _values.environment),
    "workdir": ("workdir", _values.text),
    "user": ("user", _values.text),
    "max_output": ("max_output_bytes", _values.size_limit),
    "disk_rate": ("disk_bytes_per_second", _values.size_limit),
    "lifetime": ("lifetime_ms", _values.time_limit),
    "idle": ("idle_ms", _values.time_limit),
    "cpu_percent": ("cpu_percent", _values.number),
    "require_jail": ("required_jail", _jail),
    "mounts": ("mounts", mounts_to_native),
    "network": ("network", network_to_native),
    "audit": ("audit", audit_to_native),
    "clear_limits": ("clear_limits", _limit_bits),
}


def to_native(source: str | None, options: Options) -> Any:
    """A pointer to the thaw_sandbox_options that say the same."""
    native = _structs.SandboxOptions(**{"from": _values.text(source)})
    for keyword, value in options.items():
        if keyword in _FLAGS:
            native.flags |= _FLAGS[keyword] if value else 0
        elif keyword not in _FIELDS:
            raise TypeError(f"unexpected keyword argument {keyword!r}")
        elif value is not None:
            field, convert = _FIELDS[keyword]
            setattr(native, field, convert(value))
    return ctypes.pointer(native)

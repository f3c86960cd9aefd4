"""Python values as C wants them. ctypes alone would cut strings at a NUL and wrap numbers."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from .errors import InvalidError

StrPath = str | os.PathLike[str]
Size = int | str
"""Bytes, or text such as "512M"."""
Duration = float | str
"""Seconds, or text such as "2m"."""

FOREVER = -1
GUEST_TIMEOUT = 60.0
GATHER_LIMIT = 64 << 20


def text(value: StrPath | None) -> bytes | None:
    if value is None:
        return None
    encoded = os.fspath(value).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise InvalidError(f"{value!r:.60} holds a NUL character")
    return encoded


def from_text(value: bytes | None) -> str:
    """Keeps bytes that are not UTF-8, so that a name can be passed back."""
    return (value or b"").decode(errors="surrogateescape")


def data(value: bytes | str) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(memoryview(value))


def strings(values: Iterable[StrPath]) -> Any:
    encoded = [text(value) for value in values]
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded)


def from_strings(values: Any) -> list[str]:
    found: list[str] = []
    while values and values[len(found)] is not None:
        found.append(from_text(values[len(found)]))
    return found


def environment(variables: Mapping[str, str] | None) -> Any:
    if variables is None:
        return None
    for name in variables:
        if not name or "=" in name:
            raise InvalidError(f"{name!r} is not the name of a variable")
    return strings(f"{name}={value}" for name, value in variables.items())


def number(value: int, bits: int = 32) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << bits:
        raise InvalidError(f"{value!r} is not a whole number from 0 to {(1 << bits) - 1}")
    return value


def _parse(function: str, value: str) -> int:
    result = ctypes.c_uint64()
    _native.call(function, text(value), ctypes.byref(result))
    return result.value


def size(value: Size) -> int:
    return _parse("parse_size", value) if isinstance(value, str) else number(value, bits=64)


def milliseconds(value: Duration) -> int:
    if isinstance(value, str):
        return _parse("parse_duration", value)
    if not 0 <= value < math.inf:
        raise InvalidError(f"{value!r} is not a number of seconds")
    return number(math.ceil(value * 1000), bits=63)


def timeout(value: Duration | None) -> int:
    """For a timeout_ms argument."""
    return FOREVER if value is None else milliseconds(value)


def time_limit(value: Duration | None) -> int:
    """For an options struct, where 0 would mean no limit at all."""
    return 0 if value is None else max(1, milliseconds(value))


def size_limit(value: Size | None) -> int:
    if value is not None and size(value) == 0:
        raise InvalidError("a size must be above 0; None means the default")
    return 0 if value is None else size(value)

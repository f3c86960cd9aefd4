"""Finds libthaw and calls it. ctypes lets go of the GIL for the length of each call."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import byref
from ctypes import c_int32 as i32
from ctypes import c_int64 as i64
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64
from ctypes import c_void_p as ptr
from pathlib import Path
from typing import Any, TypeVar

from . import _structs, errors

T = TypeVar("T")
S = TypeVar("S", bound=ctypes.Structure)

SONAME = "libthaw.so.1"

# The arguments of the calls that return a code, without the final thaw_error.
FALLIBLE: dict[str, tuple[Any, ...]] = {
    "parse_size": (ptr, ptr),
    "parse_duration": (ptr, ptr),
    "support_dir": (ptr,),
    "host_probe": (ptr,),
    "host_check": (ptr,),
    "store_open": (ptr, ptr),
    "store_list": (ptr, ptr, ptr),
    "store_stat": (ptr, ptr, ptr),
    "store_label": (ptr, ptr, ptr, ptr),
    "store_settings": (ptr, ptr, ptr, ptr, i64),
    "store_space": (ptr, ptr, ptr),
    "store_prune": (ptr,),
    "store_remove": (ptr, ptr, i64),
    "store_rename": (ptr, ptr, ptr, i64),
    "store_snapshot": (ptr, ptr, ptr, i64),
    "store_fork": (ptr, ptr, ptr, i64),
    "store_reset": (ptr, ptr, ptr, i64),
    "store_export": (ptr, ptr, ptr, i64),
    "store_export_disks": (ptr, ptr, ptr, i64),
    "store_reboot": (ptr, ptr, ptr),
    "store_verify": (ptr, ptr, ptr, ptr, i64),
    "store_import": (ptr, ptr, ptr),
    "store_layers": (ptr, ptr, ptr),
    "store_send": (ptr, ptr, ptr, u32, ptr, ptr, i64),
    "store_receive": (ptr, ptr, u32, ptr, ptr),
    "store_check_restore": (ptr, ptr, ptr, i64),
    "image_add": (ptr, ptr, ptr, ptr),
    "store_lock": (ptr, ptr, i64, ptr),
    "store_start": (ptr, ptr, ptr),
    "store_stop": (ptr, ptr, u32, i64),
    "store_holder": (ptr, ptr, i64, ptr),
    "sandbox_join": (ptr, ptr, i64, ptr),
    "sandbox_create": (ptr, ptr, ptr),
    "sandbox_open": (ptr, ptr, ptr, ptr),
    "sandbox_pause": (ptr, i64),
    "sandbox_resume": (ptr, i64),
    "sandbox_snapshot": (ptr, ptr, i64),
    "sandbox_save": (ptr, ptr, i64),
    "sandbox_suspend": (ptr, ptr, i64),
    "sandbox_fork": (ptr, u32, ptr, i64),
    "sandbox_reset": (ptr, ptr, i64),
    "sandbox_set_label": (ptr, ptr, ptr),
    "sandbox_check": (ptr,),
    "sandbox_console": (ptr, ptr, ptr),
    "sandbox_usage": (ptr, ptr),
    "vsock_connect": (ptr, u32, i64, ptr),
    "tcp_connect": (ptr, u32, i64, ptr),
    "vsock_listen": (ptr, u32, ptr),
    "listener_accept": (ptr, i64, ptr),
    "pool_create": (ptr, ptr, u32, ptr),
    "pool_take": (ptr, ptr, ptr),
    "pool_wait": (ptr, i64),
    "process_start": (ptr, ptr, ptr),
    "process_attach": (ptr, u32, i64, ptr),
    "process_read": (ptr, i64, ptr),
    "process_write": (ptr, ptr, u64, i64, ptr),
    "process_close_stdin": (ptr, i64),
    "process_signal": (ptr, u32, i32, i64),
    "process_resize": (ptr, u32, u32, u32, i64),
    "process_list": (ptr, ptr, ptr, i64),
    "process_peek": (ptr, u32, ptr, ptr, i64),
    "sandbox_run": (ptr, ptr, ptr, u64, ptr),
    "eval_start": (ptr, ptr, ptr),
    "eval_read": (ptr, i64, ptr),
    "eval_interrupt": (ptr,),
    "eval_forget": (ptr, ptr, i64),
    "file_open": (ptr, ptr, ptr, ptr),
    "file_read": (ptr, ptr, u64, i64, ptr),
    "file_create": (ptr, ptr, ptr, ptr),
    "file_write": (ptr, ptr, u64, i64, ptr),
    "file_finish": (ptr, i64),
    "file_stat": (ptr, ptr, ptr, ptr, ptr),
    "file_list": (ptr, ptr, ptr, ptr, ptr),
    "file_mkdir": (ptr, ptr, ptr),
    "file_move": (ptr, ptr, ptr, ptr),
    "file_remove": (ptr, ptr, ptr),
    "copy_in": (ptr, ptr, ptr, ptr),
    "copy_out": (ptr, ptr, ptr, ptr),
    "watch_start": (ptr, ptr, ptr, ptr),
    "watch_read": (ptr, i64, ptr),
    "mount_check": (ptr,),
    "mount_add": (ptr, ptr, i64),
    "mount_remove": (ptr, ptr, i64),
    "mount_list": (ptr, ptr, ptr),
    "mount_diff": (ptr, ptr, i64, ptr, ptr),
    "mount_apply": (ptr, ptr, i64, ptr),
    "network_check": (ptr,),
    "network_set": (ptr, ptr, i64),
    "network_port": (ptr, u32, ptr),
    "network_denials": (ptr, i64, ptr),
    "audit_read": (ptr, i64, ptr),
    "audit_tool_call": (ptr, ptr, ptr),
    "audit_flush": (ptr, i64),
}

# The result and the arguments of the others.
INFALLIBLE: dict[str, tuple[Any, ...]] = {
    "error_name": (ctypes.c_char_p, i32),
    "error_errno": (i32, ptr),
    "version": (ctypes.c_char_p,),
    "free": (None, ptr),
    "store_close": (None, ptr),
    "store_path": (ctypes.c_char_p, ptr),
    "sandbox_destroy": (None, ptr),
    "sandbox_kill": (None, ptr),
    "sandbox_is_joined": (u32, ptr),
    "sandbox_workdir": (ctypes.c_char_p, ptr),
    "sandbox_fd": (i32, ptr),
    "listener_fd": (i32, ptr),
    "listener_close": (None, ptr),
    "pool_ready": (u32, ptr),
    "pool_destroy": (None, ptr),
    "process_fd": (i32, ptr),
    "process_poll_ms": (i64, ptr),
    "process_close": (None, ptr),
    "eval_fd": (i32, ptr),
    "eval_poll_ms": (i64, ptr),
    "eval_close": (None, ptr),
    "file_fd": (i32, ptr),
    "file_close": (None, ptr),
    "watch_fd": (i32, ptr),
    "watch_close": (None, ptr),
    "audit_fd": (i32, ptr),
}


def prefix() -> Path | None:
    """The folder with lib/ and bin/: inside an installed wheel, or a checkout's build/."""
    package = Path(__file__).resolve().parent
    candidates = [package / "_prefix"]
    if package.match("tools/python/thaw"):
        candidates.append(package.parents[2] / "build")
    return next((path for path in candidates if (path / "lib" / SONAME).exists()), None)


@functools.cache
def _library() -> ctypes.CDLL:
    folder = prefix()
    path = os.environ.get("THAW_LIBRARY") or (str(folder / "lib" / SONAME) if folder else SONAME)
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        advice = "run make, or set THAW_LIBRARY to the library's path"
        raise errors.NotFoundError(f"cannot load libthaw ({error}): {advice}") from None


@functools.cache
def function(name: str) -> Callable[..., Any]:
    """The C function thaw_`name`."""
    result, *arguments = (i32, *FALLIBLE[name], ptr) if name in FALLIBLE else INFALLIBLE[name]
    return ctypes.CFUNCTYPE(result, *arguments)((f"thaw_{name}", _library()))


def call(name: str, *arguments: object) -> None:
    """Calls thaw_`name`, and turns its failure into an exception."""
    error = _structs.Error()
    code = function(name)(*arguments, byref(error))
    if code:
        raise _exception(code, error)


def _exception(code: int, error: _structs.Error) -> errors.Error:
    exception = errors.BY_CODE.get(code, errors.Error)(error.message.decode(errors="replace"))
    exception.errno = function("error_errno")(byref(error)) or None
    return exception


def take_bytes(memory: ptr, length: int = -1) -> bytes:
    """Copies and frees what a call handed over. Without a length, up to its NUL."""
    try:
        return ctypes.string_at(memory, length) if memory else b""
    finally:
        function("free")(memory)


def collector(struct: type[S], convert: Callable[[S], T]) -> tuple[Any, list[T]]:
    """A callback for a call that visits structs, and the list that it fills."""
    found: list[T] = []
    visit = _structs.Callback(lambda _, item: found.append(convert(struct.from_address(item))))
    return visit, found

"""The structs of thaw.h, named as there without the prefix. A test compares the two."""

from __future__ import annotations

import ctypes
from ctypes import c_char, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p

MESSAGE_MAX = 4092
NAME_MAX = 63
PROBLEM_MAX = 512
PUBLISHED_MAX = 64

Strings = ctypes.POINTER(c_char_p)
# Every callback of thaw.h but those of a stream takes a context and one pointer.
Callback = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)


class Error(ctypes.Structure):
    _fields_ = (("code", c_int32), ("message", c_char * MESSAGE_MAX))


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    def __init__(self, **fields: object) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class HostInfo(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("kvm", c_uint32),
        ("kvm_accessible", c_uint32),
        ("jail", c_uint32),
        ("cpu_limit", c_uint32),
    )


class StoreOptions(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("path", c_char_p),
        ("progress", Callback),
        ("progress_context", c_void_p),
    )


class Entry(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("kind", c_uint32),
        ("name", c_char * (NAME_MAX + 1)),
        ("in_use", c_uint32),
        ("damaged", c_uint32),
        ("cpus", c_uint32),
        ("memory_bytes", c_uint64),
        ("disk_bytes", c_uint64),
        ("stored_bytes", c_uint64),
        ("saved_at", c_int64),
        ("damage", c_uint32),
        ("required_jail", c_uint32),
        ("run_state", c_uint64),
    )


class Setting(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("name", c_char_p),
        ("words", Strings),
        ("text", c_char_p),
        ("number", c_uint64),
    )


class Space(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("templates", c_uint32),
        ("used_bytes", c_uint64),
        ("own_bytes", c_uint64),
        ("prunable_bytes", c_uint64),
    )


class Verification(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("damage", c_uint32),
        ("name", c_char * (NAME_MAX + 1)),
        ("problem", c_char * PROBLEM_MAX),
        ("checked_bytes", c_uint64),
        ("unchecked_layers", c_uint32),
    )


class Disk(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("mode", c_uint32),
        ("path", c_char_p),
    )


class Mount(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("mode", c_uint32),
        ("host_path", c_char_p),
        ("guest_path", c_char_p),
    )


class Secret(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("name", c_char_p),
        ("host", c_char_p),
        ("header", c_char_p),
        ("value", c_char_p),
    )


class NetworkOptions(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("bytes_per_second", c_uint64),
        ("allow", Strings),
        ("deny", Strings),
        ("secrets", ctypes.POINTER(ctypes.POINTER(Secret))),
        ("publish", Strings),
        ("resolver", c_char_p),
        ("ca_file", c_char_p),
        ("tap", c_char_p),
        ("tap_fd", c_int32),
        ("address", c_char_p),
        ("router", c_char_p),
        ("dns", c_char_p),
        ("proxy", c_char_p),
        ("no_proxy", c_char_p),
    )


class AuditOptions(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("path", c_char_p),
        ("max_bytes", c_uint64),
    )


class SandboxOptions(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("from", c_char_p),
        ("timeout_ms", c_uint64),
        ("cpus", c_uint32),
        ("memory_bytes", c_uint64),
        ("disk_bytes", c_uint64),
        ("kernel", c_char_p),
        ("initrd", c_char_p),
        ("kernel_args", c_char_p),
        ("disks", ctypes.POINTER(ctypes.POINTER(Disk))),
        ("env", Strings),
        ("workdir", c_char_p),
        ("user", c_char_p),
        ("max_output_bytes", c_uint64),
        ("disk_bytes_per_second", c_uint64),
        ("lifetime_ms", c_uint64),
        ("idle_ms", c_uint64),
        ("cpu_percent", c_uint32),
        ("required_jail", c_uint32),
        ("network", ctypes.POINTER(NetworkOptions)),
        ("audit", ctypes.POINTER(AuditOptions)),
        ("clear_limits", c_uint64),
        ("mounts", ctypes.POINTER(ctypes.POINTER(Mount))),
    )


class Usage(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("cpus", c_uint32),
        ("memory_bytes", c_uint64),
        ("disk_bytes", c_uint64),
        ("monitor_pid", c_int32),
        ("jail", c_uint32),
        ("restored", c_uint32),
        ("paused", c_uint32),
        ("cpu_ns", c_uint64),
        ("private_memory_bytes", c_uint64),
        ("disk_read_bytes", c_uint64),
        ("disk_written_bytes", c_uint64),
        ("changed_disk_bytes", c_uint64),
        ("last_save_bytes", c_uint64),
        ("last_pause_ns", c_uint64),
        ("spawn_ns", c_uint64),
        ("jail_ns", c_uint64),
        ("kvm_setup_ns", c_uint64),
        ("load_state_ns", c_uint64),
    )


class HolderOptions(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("save_interval_ms", c_uint64),
        ("sandbox", ctypes.POINTER(SandboxOptions)),
    )


class HolderInfo(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("asleep", c_uint32),
        ("holder_pid", c_int32),
        ("monitor_pid", c_int32),
        ("uptime_ms", c_uint64),
        ("private_memory_bytes", c_uint64),
        ("save_interval_ms", c_uint64),
        ("idle_ms", c_uint64),
        ("port_count", c_uint64),
        ("host_ports", c_uint32 * PUBLISHED_MAX),
        ("guest_ports", c_uint32 * PUBLISHED_MAX),
    )


class ExecOptions(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("argv", Strings),
        ("env", Strings),
        ("workdir", c_char_p),
        ("user", c_char_p),
        ("timeout_ms", c_uint64),
        ("max_output_bytes", c_uint64),
        ("rows", c_uint32),
        ("columns", c_uint32),
    )


class ProcessEvent(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("type", c_uint32),
        ("data", c_void_p),
        ("length", c_uint64),
        ("pid", c_uint32),
        ("end", c_uint32),
        ("status", c_int32),
        ("signal", c_int32),
    )


class ProcessInfo(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("pid", c_uint32),
        ("flags", c_uint32),
        ("running", c_uint32),
        ("argv", Strings),
        ("env", Strings),
        ("workdir", c_char_p),
    )


class RunResult(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("end", c_uint32),
        ("status", c_int32),
        ("signal", c_int32),
        ("out", c_void_p),
        ("out_length", c_uint64),
        ("err", c_void_p),
        ("err_length", c_uint64),
    )


class EvalOptions(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("code", c_char_p),
        ("context", c_char_p),
        ("workdir", c_char_p),
        ("env", Strings),
        ("timeout_ms", c_uint64),
        ("language", c_char_p),
        ("flags", c_uint64),
    )


class EvalEvent(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("type", c_uint32),
        ("data", c_void_p),
        ("length", c_uint64),
        ("mime", c_char_p),
        ("item", c_uint32),
        ("name", c_char_p),
        ("message", c_char_p),
        ("end", c_uint32),
        ("cell", c_uint32),
    )


class FileOptions(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("mode", c_uint32),
        ("user", c_char_p),
        ("timeout_ms", c_uint64),
        ("max_bytes", c_uint64),
        ("attribute_prefix", c_char_p),
        ("attributes", Strings),
    )


class FileInfo(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("mode", c_uint32),
        ("uid", c_uint32),
        ("gid", c_uint32),
        ("length", c_uint64),
        ("modified_ns", c_int64),
        ("name", c_char_p),
        ("owner", c_char_p),
        ("group", c_char_p),
        ("link_target", c_char_p),
        ("attributes", Strings),
    )


class WatchEvent(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("change", c_uint32),
        ("name", c_char_p),
    )


class AuditEvent(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("source", c_uint32),
        ("type", c_char_p),
        ("json", c_char_p),
    )


class ImageOptions(Sized):
    _fields_ = (
        ("size", c_uint32),
        ("max_bytes", c_uint64),
        ("timeout_ms", c_uint64),
        ("env", Strings),
        ("workdir", c_char_p),
        ("user", c_char_p),
        ("setup", Strings),
        ("setup_sandbox", ctypes.POINTER(SandboxOptions)),
        ("start", Strings),
        ("ready", Strings),
        ("ready_port", c_uint32),
        ("ready_timeout_ms", c_uint64),
        ("dockerfile", c_char_p),
        ("build_args", Strings),
        ("build_target", c_char_p),
        ("warm", Strings),
        ("flags", c_uint64),
    )

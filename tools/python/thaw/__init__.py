"""Runs untrusted code in KVM microVMs that start from a snapshot.

    with thaw.Sandbox() as box:
        print(box.run(["python3", "-c", "print(6*7)"]).stdout)

`thaw.aio` has the same for asyncio.
"""

from .errors import (
    CommandError,
    CorruptError,
    DisconnectedError,
    Error,
    ExistsError,
    IncompatibleError,
    InvalidError,
    LimitError,
    MonitorError,
    NoKvmError,
    NoSpaceError,
    NotFoundError,
    PermissionDeniedError,
    ProtocolError,
    StoppedError,
    SystemCallError,
    TimedOutError,
    UnsupportedError,
)
from .files import Change, FileInfo, Files, Reader, Watch, WatchEvent, Writer
from .host import HostInfo, Jail, Kvm, host_info, parse_duration, parse_size, support_dir, version
from .interpreter import Cell, CellEnd, CellEnded, CellResult, Form, Raised
from .mounts import Mount, MountMode
from .network import Audit, AuditEvent, Network, Secret
from .options import Disk, DiskMode, Options
from .pool import Pool
from .process import End, Ended, Output, Process, ProcessInfo, Result
from .sandbox import Sandbox, Usage
from .store import Entry, Holder, Kind, RunState, Space, Store
from .vsock import Listener

__all__ = [
    "Audit",
    "AuditEvent",
    "Network",
    "Secret",
    "Cell",
    "CellEnd",
    "CellEnded",
    "CellResult",
    "Change",
    "CommandError",
    "CorruptError",
    "DisconnectedError",
    "Disk",
    "DiskMode",
    "End",
    "Ended",
    "Entry",
    "Error",
    "ExistsError",
    "FileInfo",
    "Files",
    "Form",
    "Holder",
    "HostInfo",
    "IncompatibleError",
    "InvalidError",
    "Jail",
    "Kind",
    "Kvm",
    "LimitError",
    "Listener",
    "MonitorError",
    "Mount",
    "MountMode",
    "NoKvmError",
    "NoSpaceError",
    "NotFoundError",
    "Options",
    "Output",
    "PermissionDeniedError",
    "Pool",
    "Process",
    "ProcessInfo",
    "ProtocolError",
    "Raised",
    "Reader",
    "Result",
    "RunState",
    "Sandbox",
    "Space",
    "StoppedError",
    "Store",
    "SystemCallError",
    "TimedOutError",
    "UnsupportedError",
    "Usage",
    "Watch",
    "WatchEvent",
    "Writer",
    "host_info",
    "parse_duration",
    "parse_size",
    "support_dir",
    "version",
]

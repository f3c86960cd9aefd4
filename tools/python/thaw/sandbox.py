"""A running microVM."""

from __future__ import annotations

import ctypes
import dataclasses
import signal as signals
import socket
from typing import TYPE_CHECKING

from . import _native, _structs, _values, interpreter, mounts, network, process, vsock
from ._handle import Handle, Resource
from ._values import GUEST_TIMEOUT, Duration, StrPath, from_text, text
from ._waiting import in_slices, interruptibly
from .errors import CommandError, Error
from .files import Files
from .host import Jail
from .interpreter import Cell, CellOptions, CellResult
from .mounts import Mount
from .network import AuditEvent, Network
from .options import Options, to_native
from .process import Command, CommandOptions, Output, Process, ProcessInfo, Result
from .store import Store

if TYPE_CHECKING:
    from typing import Unpack

# The pointers of a fork's copies are set aside before the library sees their number.
_COPIES_BITS = 20


@dataclasses.dataclass(frozen=True)
class Usage:
    """thaw_usage."""

    cpus: int
    memory_bytes: int
    disk_bytes: int
    monitor_pid: int
    jail: Jail
    restored: bool
    paused: bool
    cpu_ns: int
    private_memory_bytes: int
    disk_read_bytes: int
    disk_written_bytes: int
    changed_disk_bytes: int
    last_save_bytes: int
    last_pause_ns: int
    spawn_ns: int
    jail_ns: int
    kvm_setup_ns: int
    load_state_ns: int


def new_handle(pointer: int | None = None) -> Handle:
    return Handle("sandbox", "destroy", pointer)


class Sandbox(Resource):
    """Starts from `source`: an image, a snapshot or a named sandbox; by default "python".

    Any number of threads may use one sandbox. Closing it ends the guest, and saves nothing.
    """

    def __init__(
        self, source: str | None = None, *, store: Store | None = None, **options: Unpack[Options]
    ) -> None:
        native = to_native(source, options)
        self._handle = (store or Store())._handle.open("sandbox_create", new_handle(), native)

    @classmethod
    def open(cls, name: str, *, store: Store | None = None, **options: Unpack[Options]) -> Sandbox:
        """Resumes a named sandbox, after waiting for its lock. Only a save keeps the work.

        One that is started is joined instead.
        """
        arguments = text(name), to_native(None, options)
        return cls._adopt((store or Store())._handle.open("sandbox_open", new_handle(), *arguments))

    @classmethod
    def join(
        cls, name: str, *, store: Store | None = None, timeout: Duration | None = GUEST_TIMEOUT
    ) -> Sandbox:
        """Joins a sandbox that `Store.start` keeps running. Closing it leaves it running."""
        arguments = text(name), _values.timeout(timeout)
        return cls._adopt((store or Store())._handle.open("sandbox_join", new_handle(), *arguments))

    @property
    def joined(self) -> bool:
        return bool(self._handle.get("sandbox_is_joined"))

    @classmethod
    def _adopt(cls, handle: Handle) -> Sandbox:
        sandbox = cls.__new__(cls)
        sandbox._handle = handle
        return sandbox

    def close(self) -> None:
        """Ends the guest, and with it the calls of other threads."""
        self._handle.close(wake="sandbox_kill")

    def kill(self) -> None:
        """Ends the guest, but keeps `console` and `check` working."""
        self._handle.get("sandbox_kill")

    # Commands

    def run(
        self,
        command: Command,
        *,
        input: bytes | str | None = None,
        check: bool = False,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Runs a command to its end. One that fails raises only with `check`."""
        with self._start(command, process.STDIN * (input is not None), options) as running:
            limit = options.get("max_output") or _values.GATHER_LIMIT
            result = running.wait(input=input, max_output=limit)
        if check and not result.ok:
            raise CommandError(result)
        return result

    def start(
        self,
        command: Command,
        *,
        stdin: bool = False,
        background: bool = False,
        **options: Unpack[CommandOptions],
    ) -> Process:
        """Starts a command. In the `background` it outlives its Process, and is in snapshots."""
        flags = process.STDIN * stdin | process.BACKGROUND * background
        started = self._start(command, flags, options)
        if background:
            _ = started.pid  # It must exist before the caller lets go of it, or takes a snapshot.
        return started

    def _start(self, command: Command, flags: int, options: CommandOptions) -> Process:
        handle = Handle("process")
        native = process.to_native(command, flags, options)
        self._handle.call("process_start", ctypes.byref(native), handle.out)
        return Process(handle, self._handle)

    def attach(self, pid: int, *, timeout: Duration | None = GUEST_TIMEOUT) -> Process:
        """Joins a background command, with the output that nobody has read."""
        arguments = _values.number(pid), _values.timeout(timeout)
        handle = self._handle.open("process_attach", Handle("process"), *arguments)
        return Process(handle, self._handle, pid)

    def processes(self, *, timeout: Duration | None = GUEST_TIMEOUT) -> list[ProcessInfo]:
        visit, found = _native.collector(_structs.ProcessInfo, process.describe)
        self._handle.wait("process_list", visit, None, _values.timeout(timeout))
        return found

    def peek(self, pid: int, *, timeout: Duration | None = GUEST_TIMEOUT) -> list[Output]:
        """The output that a background command has kept, which stays for the next `attach`."""
        visit, found = _native.collector(_structs.ProcessEvent, process.to_output)
        self._handle.wait(
            "process_peek", _values.number(pid), visit, None, _values.timeout(timeout)
        )
        return found

    def signal(
        self, pid: int, signal: int = signals.SIGTERM, *, timeout: Duration | None = GUEST_TIMEOUT
    ) -> None:
        process.send_signal(self._handle, pid, signal, timeout)

    # The live interpreter

    def eval(self, code: str, **options: Unpack[CellOptions]) -> CellResult:
        """Runs Python code. Variables stay for the next call, and an exception is a result."""
        with self.start_eval(code, **options) as cell:
            return cell.wait()

    def start_eval(self, code: str, **options: Unpack[CellOptions]) -> Cell:
        handle = Handle("eval")
        native = interpreter.to_native(code, options)
        self._handle.call("eval_start", ctypes.byref(native), handle.out)
        return Cell(handle, self._handle)

    def forget(
        self, context: str | None = None, *, timeout: Duration | None = GUEST_TIMEOUT
    ) -> None:
        """Ends a context's interpreter, and its variables with it."""
        self._handle.wait("eval_forget", text(context), _values.timeout(timeout))

    # Files and sockets

    @property
    def files(self) -> Files:
        return Files(self._handle)

    def connect(self, port: int, *, timeout: Duration | None = GUEST_TIMEOUT) -> socket.socket:
        """Connects to a vsock port of the guest."""
        arguments = _values.number(port), _values.timeout(timeout)
        return interruptibly(lambda: vsock.open_socket(self._handle, "vsock_connect", *arguments))

    def connect_tcp(self, port: int, *, timeout: Duration | None = GUEST_TIMEOUT) -> socket.socket:
        """Connects to a TCP port of the guest's loopback. That takes no network."""
        arguments = _values.number(port), _values.timeout(timeout)
        return interruptibly(lambda: vsock.open_socket(self._handle, "tcp_connect", *arguments))

    def listen(self, port: int) -> vsock.Listener:
        """Takes the guest's vsock connections to a port of the host."""
        handle = self._handle.open("vsock_listen", Handle("listener"), _values.number(port))
        return vsock.Listener(handle, self._handle)

    # Shared folders

    def mount(self, mount: Mount, *, timeout: Duration | None = GUEST_TIMEOUT) -> None:
        """Shares a folder or a file, in place of any at the same path of the guest."""
        self._handle.wait("mount_add", mounts.mount_to_native(mount), _values.timeout(timeout))

    def unmount(self, guest: StrPath, *, timeout: Duration | None = GUEST_TIMEOUT) -> None:
        """An overlay's changes are discarded."""
        self._handle.wait("mount_remove", text(guest), _values.timeout(timeout))

    def mounts(self) -> list[Mount]:
        visit, found = _native.collector(_structs.Mount, mounts.describe)
        self._handle.wait("mount_list", visit, None)
        return found

    def diff(self, guest: StrPath | None = None, *, timeout: Duration | None = None) -> bytes:
        """The changes in the overlay at `guest`, or in the only one, as a patch for `git apply`."""
        memory, length = ctypes.c_void_p(), ctypes.c_uint64()
        results = ctypes.byref(memory), ctypes.byref(length)
        self._handle.wait("mount_diff", text(guest), _values.timeout(timeout), *results)
        return _native.take_bytes(memory, length.value)

    def apply(self, guest: StrPath | None = None, *, timeout: Duration | None = None) -> list[str]:
        """Writes those changes to the host, and returns a line for each file.

        If one of them has changed there meanwhile, it raises ExistsError and writes none.
        """
        memory = ctypes.c_void_p()
        self._handle.wait(
            "mount_apply", text(guest), _values.timeout(timeout), ctypes.byref(memory)
        )
        return from_text(_native.take_bytes(memory)).split("\n")[:-1]

    # The network and the behaviour log

    def set_network(self, rules: Network, *, timeout: Duration | None = GUEST_TIMEOUT) -> None:
        """Replaces all network options. Connections that the new rules deny are reset."""
        native = network.network_to_native(rules)
        self._handle.wait("network_set", native, _values.timeout(timeout))

    def host_port(self, guest_port: int) -> int:
        """The port of 127.0.0.1 that leads to a published port."""
        port = ctypes.c_uint32()
        self._handle.call("network_port", _values.number(guest_port), ctypes.byref(port))
        return port.value

    def denials(self, *, timeout: Duration | None = GUEST_TIMEOUT) -> list[str]:
        """What the gateway has denied since the last call, and why."""
        memory = ctypes.c_void_p()
        self._handle.wait("network_denials", _values.timeout(timeout), ctypes.byref(memory))
        return _native.take_bytes(memory, len(ctypes.string_at(memory))).decode().splitlines()

    def read_event(self, timeout: Duration | None = None) -> AuditEvent:
        """The next event of `Audit(stream=True)`; or TimedOutError, or at the end StoppedError."""
        return in_slices(lambda wait_ms: network.read_event(self._handle, wait_ms), timeout)

    def flush_audit(self, *, timeout: Duration | None = GUEST_TIMEOUT) -> None:
        """Waits until all that has happened so far is logged."""
        self._handle.wait("audit_flush", _values.timeout(timeout))

    # State

    def pause(self, *, timeout: Duration | None = None) -> None:
        self._handle.wait("sandbox_pause", _values.timeout(timeout))

    def resume(self, *, timeout: Duration | None = None) -> None:
        self._handle.wait("sandbox_resume", _values.timeout(timeout))

    def snapshot(self, name: str, *, timeout: Duration | None = None) -> None:
        """Stores the present state, for `Sandbox(name)` and `reset(name)`."""
        self._handle.wait("sandbox_snapshot", text(name), _values.timeout(timeout))

    def save(self, name: str | None = None, *, timeout: Duration | None = None) -> None:
        """Makes the present state the one that `Sandbox.open` resumes. The first needs a name."""
        self._handle.wait("sandbox_save", text(name), _values.timeout(timeout))

    def suspend(self, name: str | None = None, *, timeout: Duration | None = None) -> None:
        """Saves, and ends the guest."""
        self._handle.wait("sandbox_suspend", text(name), _values.timeout(timeout))

    def reset(self, snapshot: str | None = None, *, timeout: Duration | None = None) -> None:
        """Rolls memory and disks back, to `snapshot` or to where this sandbox started."""
        self._handle.wait("sandbox_reset", text(snapshot), _values.timeout(timeout))

    def fork(self, count: int = 1, *, timeout: Duration | None = None) -> list[Sandbox]:
        """Running copies, which the caller closes."""
        pointers = (ctypes.c_void_p * _values.number(count, _COPIES_BITS))()

        def work() -> list[Sandbox]:
            self._handle.call("sandbox_fork", count, pointers, _values.timeout(timeout))
            return [self._adopt(new_handle(pointer)) for pointer in pointers]

        return interruptibly(work)

    def set_label(self, key: str, value: str | None) -> None:
        """Text of the caller's own, stored with the next save. None removes it."""
        self._handle.call("sandbox_set_label", text(key), text(value))

    # Health

    def check(self) -> None:
        """Raises the error that says why the sandbox has ended, if it has."""
        self._handle.call("sandbox_check")

    @property
    def alive(self) -> bool:
        try:
            self.check()
        except Error:
            return False
        return True

    def fileno(self) -> int:
        """Becomes readable when the sandbox has ended."""
        return int(self._handle.get("sandbox_fd"))

    def console(self) -> str:
        """The end of the serial console. The guest wrote it, so it may hold control codes."""
        memory, length = ctypes.c_void_p(), ctypes.c_uint64()
        self._handle.call("sandbox_console", ctypes.byref(memory), ctypes.byref(length))
        return _native.take_bytes(memory, length.value).decode(errors="replace")

    def usage(self) -> Usage:
        native = _structs.Usage()
        self._handle.call("sandbox_usage", ctypes.byref(native))
        values = {field.name: getattr(native, field.name) for field in dataclasses.fields(Usage)}
        values.update(
            jail=Jail(native.jail), restored=bool(native.restored), paused=bool(native.paused)
        )
        return Usage(**values)

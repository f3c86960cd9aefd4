"""Commands in a sandbox."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import select
import signal as signals
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from . import _structs, _values
from ._handle import Handle, Stream, write_all, write_some
from ._values import GUEST_TIMEOUT, Duration, Size, StrPath
from ._waiting import Deadline, in_slices
from .errors import DisconnectedError, NotFoundError, TimedOutError

Command = str | Sequence[StrPath]
"""A program and its arguments, or one line for /bin/sh."""

STDIN, PTY, BACKGROUND = 1, 2, 4
_STARTED, _STDOUT, _STDERR, _ENDED = 1, 2, 3, 4


class CommandOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    workdir: StrPath | None
    user: str | None
    timeout: Duration | None
    """Ends the whole process tree."""
    max_output: Size | None
    pty: bool
    rows: int
    columns: int


class End(enum.IntEnum):
    EXITED = 1
    SIGNALED = 2
    TIMEOUT = 3
    OUT_OF_MEMORY = 4
    OUTPUT_LIMIT = 5
    NOT_FOUND = 6
    CANNOT_RUN = 7


@dataclass(frozen=True)
class Output:
    """A piece of output, which may end in the middle of a character."""

    data: bytes
    is_stderr: bool


@dataclass(frozen=True)
class Ended:
    status: int
    """As a shell gives it: the exit code, 124, 126, 127 or 128 + signal."""
    end: End
    signal: int
    reason: str
    """Why the command could not start, if so."""


@dataclass(frozen=True)
class Result:
    status: int
    end: End
    signal: int
    stdout_bytes: bytes
    stderr_bytes: bytes

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class ProcessInfo:
    pid: int
    running: bool
    background: bool
    pty: bool
    argv: list[str]
    env: dict[str, str]
    workdir: str


def describe(info: _structs.ProcessInfo) -> ProcessInfo:
    variables = (item.partition("=") for item in _values.from_strings(info.env))
    return ProcessInfo(
        pid=info.pid,
        running=bool(info.running),
        background=bool(info.flags & BACKGROUND),
        pty=bool(info.flags & PTY),
        argv=_values.from_strings(info.argv),
        env={name: value for name, _, value in variables},
        workdir=_values.from_text(info.workdir),
    )


def to_output(event: _structs.ProcessEvent) -> Output:
    return Output(ctypes.string_at(event.data, event.length), is_stderr=event.type == _STDERR)


def to_argv(command: Command) -> object:
    return _values.strings(["/bin/sh", "-c", command] if isinstance(command, str) else command)


def to_native(command: Command, flags: int, options: CommandOptions) -> _structs.ExecOptions:
    for keyword in options.keys() - CommandOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {keyword!r}")
    return _structs.ExecOptions(
        flags=flags | (PTY if options.get("pty") else 0),
        argv=to_argv(command),
        env=_values.environment(options.get("env")),
        workdir=_values.text(options.get("workdir")),
        user=_values.text(options.get("user")),
        timeout_ms=_values.time_limit(options.get("timeout")),
        max_output_bytes=_values.size_limit(options.get("max_output")),
        rows=_values.number(options.get("rows", 0)),
        columns=_values.number(options.get("columns", 0)),
    )


def send_signal(sandbox: Handle, pid: int, signal: int, timeout: Duration | None) -> None:
    number = _values.number(signal, bits=31)
    sandbox.wait("process_signal", _values.number(pid), number, _values.timeout(timeout))


class Process(Stream[Output | Ended]):
    """A running command. Closing it kills the command, unless that runs in the background."""

    def __init__(self, handle: Handle, sandbox: Handle, pid: int = 0) -> None:
        super().__init__(handle, sandbox)
        self._pid = pid
        self._writing = threading.Lock()
        self._end: Ended | None = None
        self._gathered = {False: bytearray(), True: bytearray()}

    @property
    def pid(self) -> int:
        """In the guest; 0 if the command could not start."""
        if not self._pid:
            in_slices(self._await_start, GUEST_TIMEOUT)
        return self._pid

    def write(self, data: bytes | str, *, timeout: Duration | None = None) -> None:
        """Sends all of `data` to stdin. Read meanwhile, if the command answers at length."""
        with self._writing:
            write_all(self._handle, data, timeout)

    def close_stdin(self, *, timeout: Duration | None = None) -> None:
        with self._writing:
            in_slices(lambda ms: self._handle.call("process_close_stdin", ms), timeout)

    def signal(self, signal: int, *, timeout: Duration | None = GUEST_TIMEOUT) -> None:
        send_signal(self._sandbox, self._running_pid(), signal, timeout)

    def kill(self) -> None:
        """Does nothing if the command has ended."""
        with contextlib.suppress(NotFoundError):
            self.signal(signals.SIGKILL)

    def resize(self, rows: int, columns: int, *, timeout: Duration | None = GUEST_TIMEOUT) -> None:
        size = _values.number(rows), _values.number(columns)
        self._sandbox.wait("process_resize", self._running_pid(), *size, _values.timeout(timeout))

    def wait(
        self,
        timeout: Duration | None = None,
        *,
        input: bytes | str | None = None,
        max_output: Size = _values.GATHER_LIMIT,
    ) -> Result:
        """Gathers the output that has not been read, until the command ends.

        `input` is sent meanwhile, and stdin is then closed. After TimedOutError the command runs
        on, and the next `wait` has all of its output. Above `max_output` this handle is closed.
        """
        deadline, limit = Deadline(timeout), _values.size(max_output)
        unsent = None if input is None else memoryview(_values.data(input))
        while not self._end:
            wait_ms = deadline.next_slice_ms()
            unsent = None if unsent is None else self._feed(unsent)
            if not self._gather(limit):
                self._poll(wait_ms, writing=unsent is not None)
            if wait_ms == 0 and not self._end:
                raise TimedOutError("the command is still running")
        end, gathered = self._end, self._gathered
        stderr = bytes(gathered[True]) + (f"{end.reason}\n".encode() if end.reason else b"")
        return Result(end.status, end.end, end.signal, bytes(gathered[False]), stderr)

    def _running_pid(self) -> int:
        if not self.pid or self._end:
            raise NotFoundError("the command has ended")
        return self._pid

    def _feed(self, unsent: memoryview) -> memoryview | None:
        """Sends what fits. Returns the rest, or None once stdin is closed."""
        try:
            with self._writing:
                if unsent:
                    return unsent[write_some(self._handle, unsent, 0) :]
                self._handle.call("process_close_stdin", 0)
        except TimedOutError:
            return unsent
        except DisconnectedError:
            pass  # The next read says how the command ended.
        return None

    def _gather(self, limit: int) -> bool:
        """Takes one event, if there is one."""
        try:
            event = self._read_alone(0)
        except TimedOutError:
            return False
        if isinstance(event, Output):
            room = limit - sum(map(len, self._gathered.values()))
            self._gathered[event.is_stderr] += event.data[: max(room, 0)]
            if len(event.data) > room:
                self.close()
                self._finish(Ended(128 + signals.SIGKILL, End.OUTPUT_LIMIT, signals.SIGKILL, ""))
        return True

    def _poll(self, wait_ms: int, *, writing: bool) -> None:
        with self._handle.use():
            poller = select.poll()
            poller.register(self.fileno(), select.POLLIN | (select.POLLOUT if writing else 0))
            poller.poll(wait_ms)

    def _finish(self, end: Ended) -> Ended:
        self._end, self._ended = end, True
        return end

    def _await_start(self, wait_ms: int) -> None:
        with self._reading, self._handle.use():
            if not self._pid and not self._end:
                self._next(wait_ms)
                # One that could not start has its end still to be read.
                self._ended = False

    def _read(self, wait_ms: int) -> Output | Ended:
        if self._end:
            return self._finish(self._end)
        while not (event := self._next(wait_ms)):
            pass
        return event

    def _next(self, wait_ms: int) -> Output | Ended | None:
        event = _structs.ProcessEvent()
        self._handle.call("process_read", wait_ms, ctypes.byref(event))
        if event.type == _STARTED:
            self._pid = event.pid
        elif event.type in (_STDOUT, _STDERR):
            return to_output(event)
        elif event.type == _ENDED:
            reason = ctypes.string_at(event.data, event.length).decode(errors="replace")
            return self._finish(Ended(event.status, End(event.end), event.signal, reason))
        return None

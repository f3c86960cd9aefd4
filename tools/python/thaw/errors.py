"""One exception for each of libthaw's error codes."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from .process import Result


class Error(Exception):
    """The base of everything that thaw raises. `code` is the THAW_E_ number."""

    code: ClassVar[int] = 0
    errno: int | None = None
    """Of the system call that failed, on the host or in the guest, if one did."""


class InvalidError(Error, ValueError):
    """A bad argument, or a handle that was closed."""

    code = 1


class NotFoundError(Error, LookupError):
    """No such name, file, process or port."""

    code = 2


class ExistsError(Error):
    """The name or file is taken."""

    code = 3


class PermissionDeniedError(Error):
    """On the host or in the guest."""

    code = 4


class NoSpaceError(Error):
    """A disk is full, on the host or in the guest."""

    code = 5


class TimedOutError(Error, TimeoutError):
    """The call's own timeout passed."""

    code = 6


class NoKvmError(Error):
    """This host cannot run the guest. The message says what to do."""

    code = 7


class CorruptError(Error):
    """A damaged or truncated snapshot, image or export."""

    code = 8


class IncompatibleError(Error):
    """Made by another format version, architecture or CPU."""

    code = 9


class UnsupportedError(Error):
    """This host, or this sandbox, cannot do what was asked."""

    code = 10


class StoppedError(Error):
    """The guest ended or met a limit."""

    code = 11


class MonitorError(Error):
    """The monitor failed or was killed."""

    code = 12


class ProtocolError(Error):
    """The guest sent nonsense."""

    code = 13


class DisconnectedError(Error):
    """A stream broke, as on a reset, but the sandbox lives."""

    code = 14


class LimitError(Error):
    """Above a stated limit."""

    code = 15


class SystemCallError(Error):
    """Any other failed system call."""

    code = 16


BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


class CommandError(Error):
    """Raised by `run(check=True)` for a command that failed."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        summary = f"the command failed with status {result.status} ({result.end.name.lower()})"
        return "\n".join([summary, *result.stderr.splitlines()[-10:]])

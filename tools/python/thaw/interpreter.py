"""Cells for the live Python interpreter in a sandbox."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from . import _structs, _values
from ._handle import Stream
from ._values import Duration, Size, StrPath
from .errors import LimitError
from .process import Output

_STDOUT, _STDERR, _VALUE, _DISPLAY, _EXCEPTION = 1, 2, 3, 4, 5
_DATA_FORMS = 1
# What an event costs the host beside its bytes, so that a flood of empty ones has an end too.
_EVENT_BYTES = 64


class CellOptions(TypedDict, total=False):
    context: str | None
    """Each name has an interpreter of its own."""
    workdir: StrPath | None
    env: Mapping[str, str] | None
    timeout: Duration | None
    """Interrupts the cell, and keeps the variables."""
    language: str | None
    """One of python, which is the default, bash and javascript."""
    data_forms: bool
    """Also give the content of data frames, figures, lists and dicts as JSON."""


class CellEnd(enum.IntEnum):
    OK = 1
    EXCEPTION = 2
    INTERRUPTED = 3
    TIMEOUT = 4
    CRASHED = 5
    """The variables are gone, and the next cell gets a new interpreter."""


@dataclass(frozen=True)
class Form:
    """One form of the last expression's value, or of something shown, such as a figure."""

    mime: str
    data: bytes
    item: int
    """Forms of one object share this number."""
    is_value: bool


@dataclass(frozen=True)
class Raised:
    name: str
    message: str
    traceback: str


@dataclass(frozen=True)
class CellEnded:
    end: CellEnd
    cell: int
    reason: str
    """How the interpreter crashed, if so."""


@dataclass
class CellResult:
    end: CellEnd = CellEnd.OK
    cell: int = 0
    stdout: str = ""
    stderr: str = ""
    forms: dict[str, bytes] = field(default_factory=dict)
    """The last expression's value, by MIME type."""
    displays: list[dict[str, bytes]] = field(default_factory=list)
    """Each object that was shown, by MIME type."""
    exception: Raised | None = None
    reason: str = ""

    @property
    def ok(self) -> bool:
        return self.end == CellEnd.OK

    @property
    def value(self) -> str | None:
        """The repr of the last expression, or None if there is none."""
        plain = self.forms.get("text/plain")
        return None if plain is None else plain.decode(errors="replace")

    @property
    def images(self) -> list[bytes]:
        """Every PNG, shown or returned."""
        return [item["image/png"] for item in [*self.displays, self.forms] if "image/png" in item]


def to_native(code: str, options: CellOptions) -> _structs.EvalOptions:
    for keyword in options.keys() - CellOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {keyword!r}")
    return _structs.EvalOptions(
        code=_values.text(code),
        context=_values.text(options.get("context")),
        workdir=_values.text(options.get("workdir")),
        env=_values.environment(options.get("env")),
        timeout_ms=_values.time_limit(options.get("timeout")),
        language=_values.text(options.get("language")),
        flags=_DATA_FORMS if options.get("data_forms") else 0,
    )


def _readable(data: bytes | bytearray | None) -> str:
    return (data or b"").decode(errors="replace")


CellEvent = Output | Form | Raised | CellEnded


class Cell(Stream[CellEvent]):
    """A running cell. Closing it interrupts the cell."""

    def interrupt(self) -> None:
        self._handle.call("eval_interrupt")

    def wait(self, *, max_output: Size = _values.GATHER_LIMIT) -> CellResult:
        """Gathers the events that have not been read, until the cell ends."""
        result, room = CellResult(), _values.size(max_output)
        output = {False: bytearray(), True: bytearray()}
        displays: dict[int, dict[str, bytes]] = {}
        for event in self:
            if isinstance(event, Output):
                output[event.is_stderr] += event.data
            elif isinstance(event, Form):
                forms = result.forms if event.is_value else displays.setdefault(event.item, {})
                forms[event.mime] = event.data
            elif isinstance(event, Raised):
                result.exception = event
            else:
                result.end, result.cell, result.reason = event.end, event.cell, event.reason
            room -= _EVENT_BYTES + (len(event.data) if isinstance(event, Output | Form) else 0)
            if room < 0:
                self.close()
                raise LimitError(f"the cell's output is above {_values.size(max_output)} bytes")
        result.stdout, result.stderr = _readable(output[False]), _readable(output[True])
        result.displays = list(displays.values())
        return result

    def _read(self, wait_ms: int) -> CellEvent:
        event = _structs.EvalEvent()
        self._handle.call("eval_read", wait_ms, ctypes.byref(event))
        data = ctypes.string_at(event.data, event.length) if event.length else b""
        if event.type in (_STDOUT, _STDERR):
            return Output(data, is_stderr=event.type == _STDERR)
        if event.type in (_VALUE, _DISPLAY):
            return Form(_readable(event.mime), data, event.item, is_value=event.type == _VALUE)
        if event.type == _EXCEPTION:
            return Raised(_readable(event.name), _readable(event.message), _readable(data))
        self._ended = True
        return CellEnded(CellEnd(event.end), event.cell, _readable(data))

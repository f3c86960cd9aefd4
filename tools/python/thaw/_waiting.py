"""Keeps waits inside libthaw open to Ctrl-C and to asyncio's cancellation."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Generic, TypeVar

from . import _values
from ._values import Duration
from .errors import LimitError, TimedOutError

T = TypeVar("T")

SLICE_MS = 100


class Job(threading.Thread, Generic[T]):
    """Work on a thread of its own. Once abandoned, it stops at its next wait."""

    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__(name="thaw", daemon=True)
        self.abandoned = False
        self.outcome: Future[T] = Future()
        self.outcome.set_running_or_notify_cancel()
        self._work = work
        try:
            self.start()
        except RuntimeError as error:
            limit = "the host's limit on tasks is reached (pids.max, TasksMax or ulimit -u)"
            raise LimitError(f"cannot start a thread: {limit}") from error

    def run(self) -> None:
        try:
            self.outcome.set_result(self._work())
        except BaseException as error:
            self.outcome.set_exception(error)


def interruptibly(work: Callable[[], T]) -> T:
    """Makes a call that cannot be cut short. On Ctrl-C it runs on, and its result is dropped."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    try:
        job = Job(work)
    except LimitError:
        return work()  # Only Ctrl-C has to wait, and a save is not lost for want of a thread.
    try:
        return job.outcome.result()
    finally:
        job.abandoned = True


class Deadline:
    def __init__(self, timeout: Duration | None) -> None:
        seconds = math.inf if timeout is None else _values.milliseconds(timeout) / 1000
        self._end = time.monotonic() + seconds

    def next_slice_ms(self) -> int:
        """How long to wait before looking up again; 0 once the time has passed."""
        if getattr(threading.current_thread(), "abandoned", False):
            raise CancelledError
        return math.ceil(min(SLICE_MS, max(0.0, self._end - time.monotonic()) * 1000))


def in_slices(attempt: Callable[[int], T], timeout: Duration | None) -> T:
    """Repeats a call that takes a timeout_ms, and that changes nothing when it times out."""
    deadline = Deadline(timeout)
    while True:
        wait_ms = deadline.next_slice_ms()
        try:
            return attempt(wait_ms)
        except TimedOutError:
            if wait_ms == 0:
                raise

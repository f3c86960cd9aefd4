"""Runs a function for each of many items, each time with a sandbox of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Generic, TypeVar

from .errors import NodeLostError
from .sandbox import Sandbox

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Progress:
    finished: int
    """Those that failed included."""
    failed: int
    total: int


class Batch(Generic[Item, Outcome]):
    """The function runs on the caller's threads, which mostly wait for guests and models."""

    def __init__(
        self,
        function: Callable[[Sandbox, Item], Outcome],
        start: Callable[[], Sandbox],
        retries: int,
    ) -> None:
        self._function = function
        self._start = start
        self._retries = retries
        self._lock = threading.Lock()
        self._running: set[Sandbox] = set()
        self._is_over = False

    def _try(self, item: Item) -> Outcome:
        with self._start() as box:
            with self._lock:
                if self._is_over:
                    raise CancelledError
                self._running.add(box)
            try:
                return self._function(box, item)
            except (OSError, EOFError):
                box.check()  # A socket can only break, and this says whether its node is lost.
                raise
            finally:
                with self._lock:
                    self._running.remove(box)

    def _do(self, item: Item) -> Outcome:
        for _ in range(self._retries):
            try:
                return self._try(item)
            except NodeLostError:
                continue
        return self._try(item)

    def run(
        self,
        items: list[Item],
        concurrency: int,
        progress: Callable[[Progress], object] | None,
        return_exceptions: bool,
    ) -> list[Outcome | BaseException]:
        pool = ThreadPoolExecutor(concurrency, thread_name_prefix="thaw-map")
        try:
            tasks = [pool.submit(self._do, item) for item in items]
            failed = 0
            for finished, task in enumerate(as_completed(tasks), start=1):
                failed += task.exception() is not None
                if progress:
                    progress(Progress(finished, failed, len(tasks)))
                if not return_exceptions:
                    task.result()
            return [task.exception() or task.result() for task in tasks]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            with self._lock:
                self._is_over = True
                abandoned = list(self._running)
            for box in abandoned:
                box.close()

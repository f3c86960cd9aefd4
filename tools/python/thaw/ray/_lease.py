"""Keeps a node that is cut off from running a named sandbox which may have resumed elsewhere."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from .. import aio
from ..errors import Error

RENEWAL_SECONDS = 1.0
LEASE_SECONDS = 4.0
HANDOVER_SECONDS = LEASE_SECONDS + 2.0
"""How long after a renewal the coordinator may give a name away. The rest is time to pause in."""
_LOOK_SECONDS = 0.1


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # It counts while the machine is suspended.


class Lease:
    """A node's end. It counts from when a renewal was asked for, and so ends first."""

    def __init__(self) -> None:
        self._ends = 0.0
        self._is_open = asyncio.Event()

    @property
    def seconds_left(self) -> float:
        return self._ends - _now()

    async def renew(self, ask: Callable[[], Awaitable[bool]]) -> bool:
        asked = _now()
        if not await ask():
            return False
        self._ends = asked + LEASE_SECONDS
        return True

    async def held(self) -> None:
        """Returns once named sandboxes may be used."""
        await self._is_open.wait()
        while self.seconds_left <= 0:  # The whole process was held up, and `fence` with it.
            await asyncio.sleep(_LOOK_SECONDS)
            await self._is_open.wait()

    async def fence(self, named: Callable[[], set[aio.Sandbox]]) -> None:
        """Keeps those paused whenever the lease has lapsed, and never returns."""
        while True:
            were_running: dict[aio.Sandbox, bool] = {}
            while self.seconds_left <= 0:
                new = list(named() - were_running.keys())
                were_running.update(zip(new, await asyncio.gather(*map(_pause, new)), strict=True))
                await asyncio.sleep(_LOOK_SECONDS)
            resumed = (box.resume() for box, was_running in were_running.items() if was_running)
            await asyncio.gather(*resumed, return_exceptions=True)
            self._is_open.set()
            while (seconds := self.seconds_left) > 0:
                await asyncio.sleep(seconds)
            self._is_open.clear()


async def _pause(box: aio.Sandbox) -> bool:
    """Whether it was running."""
    with contextlib.suppress(Error):
        if not (await box.usage()).paused:
            await box.pause()
            return True
    return False

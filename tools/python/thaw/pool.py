"""Sandboxes that are started ahead of need."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _values
from ._handle import Handle, Resource
from ._values import Duration
from ._waiting import in_slices
from .options import Options, to_native
from .sandbox import Sandbox, new_handle
from .store import Store

if TYPE_CHECKING:
    from typing import Unpack

_OF_A_TENANT = {"env", "workdir", "user", "network", "audit", "mounts"}


class Pool(Resource):
    """Keeps `count` sandboxes ready. Those that were taken outlive it."""

    def __init__(
        self,
        count: int,
        source: str | None = None,
        *,
        store: Store | None = None,
        **options: Unpack[Options],
    ) -> None:
        arguments = to_native(source, options), _values.number(count)
        handle = Handle("pool", "destroy")
        self._handle = (store or Store())._handle.open("pool_create", handle, *arguments)

    def take(self, **options: Unpack[Options]) -> Sandbox:
        """A sandbox that nobody has used. The machine and the limits are the pool's."""
        for keyword in options.keys() - _OF_A_TENANT:
            raise TypeError(f"{keyword!r} is set for the whole pool, not by take()")
        handle = new_handle()
        self._handle.call("pool_take", to_native(None, options), handle.out)
        return Sandbox._adopt(handle)

    @property
    def ready(self) -> int:
        return int(self._handle.get("pool_ready"))

    def wait(self, timeout: Duration | None = None) -> None:
        """Waits until the pool is full."""
        in_slices(lambda ms: self._handle.call("pool_wait", ms), timeout)

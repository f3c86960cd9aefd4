"""What stands for an object on a node, and takes its methods from the local class."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import ray

from ._calls import answer, submit
from ._messages import Address, FilesOf, Hosted
from .errors import NodeLostError

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound="Closable")


class Remote:
    def __init__(self, address: Address, target: Hosted | FilesOf | None, parent: object) -> None:
        self._address = address
        self._target = target
        self._parent = parent  # Or the sandbox would be closed as garbage.

    def _call(self, method: str, /, *args: object, **kwargs: object) -> Any:
        call = _send(self._address, self._target, method, args, kwargs)
        try:
            return answer(call, self._address.place)
        except KeyboardInterrupt:
            ray.cancel(call)  # As on one machine, this kills a command and interrupts a cell.
            raise


def _send(address: Address, target: object, method: str, args: object, kwargs: object) -> Any:
    return submit(address.node, "call", address.sandbox_id, target, method, args, kwargs)


def _unless_lost(action: Callable[[], object]) -> None:
    with contextlib.suppress(NodeLostError):
        action()


class Closable(Remote):
    """Closed by `close()` or `with`, and as garbage unless a pickled copy may be in use."""

    _as_garbage: weakref.finalize[..., Any] | None = None

    def _close_as_garbage(self, action: Callable[[], object]) -> None:
        self._as_garbage = weakref.finalize(self, _unless_lost, action)
        self._as_garbage.atexit = False

    def _keep(self) -> None:
        if self._as_garbage:
            self._as_garbage.detach()

    def __getstate__(self) -> dict[str, object]:
        self._keep()
        return {**vars(self), "_as_garbage": None}

    def _close(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._keep()
        _unless_lost(self._close)

    def __enter__(self: C) -> C:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Handle(Closable):
    """For something that was opened in a sandbox."""

    def __init__(self, opener: Remote, hosted: Hosted) -> None:
        super().__init__(opener._address, hosted, opener)
        self._close_as_garbage(functools.partial(_send, self._address, hosted, "close", (), {}))

    def _close(self) -> None:
        self._call("close")


def opening(
    method: Callable[Concatenate[Any, P], object], wrap: Callable[[Remote, Any], T]
) -> Callable[Concatenate[Remote, P], T]:
    @functools.wraps(method)
    def call(self: Remote, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return wrap(self, self._call(method.__name__, *args, **kwargs))

    return call


def forwarded(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Remote, P], T]:
    return opening(method, lambda _, result: result)

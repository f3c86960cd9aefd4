"""Calls to actors, whose failures come back as thaw's own exceptions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from .errors import NodeLostError

Actor = Any
"""A handle to one of Ray's actors."""

# A command is not safe to repeat, so Ray must repeat no call. Nor may a call wait for another.
ACTOR_OPTIONS = {
    "num_cpus": 0,
    "max_restarts": 0,
    "max_task_retries": 0,
    "max_concurrency": 1_000_000,
}


@contextlib.contextmanager
def _own_errors(place: str) -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise NodeLostError(f"{place} has died, or cannot be reached") from error


def submit(actor: Actor, method: str, *args: object) -> Any:
    if not ray.is_initialized():  # Or the call would start Ray again.
        raise NodeLostError("Ray has been shut down")
    with _own_errors("the cluster that it was made on"):
        return getattr(actor, method).remote(*args)


def answer(call: Any, place: str) -> Any:
    """Waits for a call to the actor at `place`."""
    with _own_errors(place):
        return ray.get(call)


async def answered(call: Any, place: str) -> Any:
    with _own_errors(place):
        return await call

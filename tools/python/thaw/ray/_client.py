"""One program's link to the cluster's coordinator."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._calls import ACTOR_OPTIONS, Actor, answer, submit
from ._coordinator import Coordinator, Lifeline
from ._members import new_id
from ._messages import Address
from .errors import NodeLostError

_COORDINATOR = {"name": "coordinator", "namespace": "thaw"}
# The cluster ends with its head anyway, so the coordinator is no further way to fail there.
_ON_HEAD_NODE = {"node:__internal_head__": 0.001}

_starting_ray = threading.Lock()


def ensure_ray() -> None:
    with _starting_ray:
        if not ray.is_initialized():
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            ray.init(include_dashboard=False)


def end_coordinator() -> None:
    ensure_ray()
    with contextlib.suppress(ValueError):  # There is none.
        ray.kill(ray.get_actor(**_COORDINATOR))


class Client:
    """Its sandboxes end when it is closed, or with its process. A pickled copy owns nothing."""

    def __init__(self) -> None:
        ensure_ray()
        self.id = new_id()
        options = {"get_if_exists": True, "lifetime": "detached", "resources": _ON_HEAD_NODE}
        self._coordinator: Actor = (
            ray.remote(Coordinator).options(**ACTOR_OPTIONS, **_COORDINATOR, **options).remote()
        )
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._lifeline: Actor = (
            ray.remote(Lifeline).options(**ACTOR_OPTIONS, scheduling_strategy=here).remote()
        )
        self.ask("join", self.id, self._lifeline)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_lifeline": None}

    def tell(self, method: str, *args: object) -> Any:
        return submit(self._coordinator, method, *args)

    def ask(self, method: str, *args: object) -> Any:
        return answer(self.tell(method, *args), "the fleet's coordinator")

    def start(self, method: str, *args: object) -> list[Address]:
        """Makes a call that starts sandboxes. After Ctrl-C they are closed as they come."""
        call = self.tell(method, *args)
        try:
            started: list[Address] = answer(call, "the fleet's coordinator")
        except KeyboardInterrupt:
            self.tell("discard", call)
            raise
        return started

    def close(self) -> None:
        if self._lifeline:
            with contextlib.suppress(NodeLostError):
                self.ask("leave", self.id)
                ray.kill(self._lifeline)
        self._lifeline = None


_default: dict[str, Client] = {}
_choosing_default = threading.Lock()


def default_client() -> Client:
    """One for each connection to Ray."""
    with _choosing_default:
        ensure_ray()
        context = ray.get_runtime_context()
        key = f"{context.get_node_id()} {context.get_job_id()}"
        if key not in _default:
            _default.clear()
            _default[key] = Client()
        return _default[key]


def forget_default_client() -> None:
    with _choosing_default:
        while _default:
            _default.popitem()[1].close()

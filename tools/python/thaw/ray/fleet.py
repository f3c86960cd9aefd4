"""A Ray cluster as a place for sandboxes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

from .._values import Duration
from ..host import Kvm
from ..options import Options
from ._batch import Batch, Item, Outcome, Progress
from ._client import Client, end_coordinator, forget_default_client
from ._messages import NodeInfo
from .sandbox import Sandbox, at_least_one, seconds

if TYPE_CHECKING:
    from typing import Unpack


class Fleet:
    """Uses the cluster that Ray is connected to, or else starts a local one.

    Its sandboxes end when it is closed, or with this process. What they stored stays.
    """

    def __init__(self) -> None:
        self._client = Client()

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Fleet:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def nodes(self) -> list[NodeInfo]:
        return list(self._client.ask("nodes"))

    def names(self) -> list[str]:
        """Each image, snapshot and named sandbox that some node has."""
        return list(self._client.ask("names"))

    def holders(self, name: str) -> list[str]:
        """The ids of the nodes that have `name`."""
        return list(self._client.ask("holders", name))

    def replicate(self, name: str, copies: int) -> None:
        """Returns once that many nodes have `name`."""
        self._client.ask("replicate", name, at_least_one(copies, "copies"))

    def remove(self, name: str, *, timeout: Duration | None = None) -> None:
        """Removes it from every node. `timeout` is how long to wait for one that is open."""
        self._client.ask("remove", name, math.inf if timeout is None else seconds(timeout))

    @overload
    def map(
        self,
        function: Callable[[Sandbox, Item], Outcome],
        items: Iterable[Item],
        source: str | None = None,
        *,
        concurrency: int | None = None,
        progress: Callable[[Progress], object] | None = None,
        retries: int = 0,
        return_exceptions: Literal[False] = False,
        **options: Unpack[Options],
    ) -> list[Outcome]: ...

    @overload
    def map(
        self,
        function: Callable[[Sandbox, Item], Outcome],
        items: Iterable[Item],
        source: str | None = None,
        *,
        concurrency: int | None = None,
        progress: Callable[[Progress], object] | None = None,
        retries: int = 0,
        return_exceptions: bool,
        **options: Unpack[Options],
    ) -> list[Outcome | BaseException]: ...

    def map(
        self,
        function: Callable[[Sandbox, Item], Outcome],
        items: Iterable[Item],
        source: str | None = None,
        *,
        concurrency: int | None = None,
        progress: Callable[[Progress], object] | None = None,
        retries: int = 0,
        return_exceptions: bool = False,
        **options: Unpack[Options],
    ) -> list[Any]:
        """Calls `function(sandbox, item)` with a new clone for each item, and returns the results.

        By default as many run at once as the nodes have CPUs. An item whose node is lost runs
        again only as often as `retries` allows. The first failure ends the rest and is raised,
        unless `return_exceptions` makes each one a result.
        """
        if concurrency is None:
            concurrency = sum(node.cpus for node in self.nodes() if node.kvm != Kvm.NONE) or 1
        batch = Batch(function, lambda: Sandbox(source, fleet=self, **options), retries)
        concurrency = at_least_one(concurrency, "concurrency")
        return batch.run(list(items), concurrency, progress, return_exceptions)


def shutdown() -> None:
    """Ends thaw's actors on the cluster, and with them every program's sandboxes."""
    forget_default_client()
    end_coordinator()

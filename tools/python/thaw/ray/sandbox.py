"""A running microVM on some node."""

from __future__ import annotations

import dataclasses
import functools
import os
from typing import TYPE_CHECKING

from .. import _values, sandbox
from .._values import Duration
from ..errors import Error, InvalidError
from ..network import Network
from ..options import Options, to_native
from ._client import Client, default_client
from ._messages import Address, FilesOf, Request
from ._remote import Closable, forwarded, opening
from ._sockets import bridge
from .files import Files
from .streams import Cell, Listener, Process

if TYPE_CHECKING:
    from typing import Unpack

    from .fleet import Fleet

_START_SECONDS = 600


def seconds(duration: Duration | None) -> float | None:
    return None if duration is None else _values.milliseconds(duration) / 1000


def at_least_one(count: int, what: str) -> int:
    if _values.number(count) == 0:
        raise InvalidError(f"{what} must be at least 1")
    return count


def _for_a_node(rules: Network) -> Network:
    """A secret with no value is in the caller's environment, and not in the node's."""
    if isinstance(rules.tap, int):
        raise InvalidError("a descriptor means nothing on another node; name the TAP device")
    secrets = []
    for secret in rules.secrets:
        value = os.environ.get(secret.name) if secret.value is None else secret.value
        if value is None:
            raise InvalidError(f"the secret {secret.name} is not set in the environment")
        secrets.append(dataclasses.replace(secret, value=value))
    return dataclasses.replace(rules, secrets=secrets)


def _request(client: Client, source: str | None, options: Options) -> Request:
    to_native(source, options)  # A mistake is refused before a snapshot is moved for it.
    if rules := options.get("network"):
        options = {**options, "network": _for_a_node(rules)}
    memory, timeout = options.get("memory"), seconds(options.get("start_timeout"))
    size = None if memory is None else _values.size(memory)
    return Request(client.id, source, options, size, _START_SECONDS if timeout is None else timeout)


def _client_of(fleet: Fleet | None) -> Client:
    return fleet._client if fleet else default_client()


class Sandbox(Closable):
    """`thaw.Sandbox`, on whichever node suits it. It may be pickled, and used from Ray's tasks.

    Without a `fleet`, it is on the cluster that Ray is connected to, or else on a new local one.
    """

    def __init__(
        self, source: str | None = None, *, fleet: Fleet | None = None, **options: Unpack[Options]
    ) -> None:
        client = _client_of(fleet)
        self._adopt(client, *client.start("start", _request(client, source, options)))

    def _adopt(self, client: Client, address: Address, *, joined: bool = False) -> Sandbox:
        super().__init__(address, None, None)
        self._client = client
        self._joined = joined
        if not joined:
            self._close_as_garbage(functools.partial(client.tell, "close", address.sandbox_id))
        return self

    @classmethod
    def open(cls, name: str, *, fleet: Fleet | None = None, **options: Unpack[Options]) -> Sandbox:
        """Resumes a named sandbox from its last save, once it is sure to run nowhere else."""
        client = _client_of(fleet)
        started = client.start("open", name, _request(client, None, options))
        return cls.__new__(cls)._adopt(client, *started)

    @classmethod
    def join(cls, name: str, *, fleet: Fleet | None = None) -> Sandbox:
        """Joins a named sandbox that someone has open. Closing this leaves it running."""
        client = _client_of(fleet)
        return cls.__new__(cls)._adopt(client, client.ask("running", name), joined=True)

    @property
    def joined(self) -> bool:
        return self._joined

    @property
    def node(self) -> str:
        """Ray's id of the node that it runs on."""
        return self._address.node_id

    def _ask(self, method: str, *args: object) -> None:
        self._client.ask(method, self._address.sandbox_id, *args)

    def _close(self) -> None:
        if not self._joined:
            self._ask("close")

    def kill(self) -> None:
        """Ends the guest, but keeps `console` and `check` working."""
        if not self._joined:
            self._ask("kill")

    run = forwarded(sandbox.Sandbox.run)
    start = opening(sandbox.Sandbox.start, Process)
    attach = opening(sandbox.Sandbox.attach, Process)
    processes = forwarded(sandbox.Sandbox.processes)
    peek = forwarded(sandbox.Sandbox.peek)
    signal = forwarded(sandbox.Sandbox.signal)
    eval = forwarded(sandbox.Sandbox.eval)
    start_eval = opening(sandbox.Sandbox.start_eval, Cell)
    forget = forwarded(sandbox.Sandbox.forget)
    connect = opening(sandbox.Sandbox.connect, bridge)
    connect_tcp = opening(sandbox.Sandbox.connect_tcp, bridge)
    listen = opening(sandbox.Sandbox.listen, Listener)
    mount = forwarded(sandbox.Sandbox.mount)
    unmount = forwarded(sandbox.Sandbox.unmount)
    mounts = forwarded(sandbox.Sandbox.mounts)
    diff = forwarded(sandbox.Sandbox.diff)
    apply = forwarded(sandbox.Sandbox.apply)
    host_port = forwarded(sandbox.Sandbox.host_port)
    denials = forwarded(sandbox.Sandbox.denials)
    read_event = forwarded(sandbox.Sandbox.read_event)
    flush_audit = forwarded(sandbox.Sandbox.flush_audit)
    pause = forwarded(sandbox.Sandbox.pause)
    resume = forwarded(sandbox.Sandbox.resume)
    set_label = forwarded(sandbox.Sandbox.set_label)
    check = forwarded(sandbox.Sandbox.check)
    console = forwarded(sandbox.Sandbox.console)
    usage = forwarded(sandbox.Sandbox.usage)

    @property
    def files(self) -> Files:
        return Files(self._address, FilesOf(), self)

    @property
    def alive(self) -> bool:
        try:
            self.check()
        except Error:
            return False
        return True

    def set_network(
        self, rules: Network, *, timeout: Duration | None = _values.GUEST_TIMEOUT
    ) -> None:
        """Replaces all network options. Connections that the new rules deny are reset."""
        self._call("set_network", _for_a_node(rules), timeout=timeout)

    def snapshot(self, name: str, *, timeout: Duration | None = None) -> None:
        """Stores the present state on this node, from where the others fetch it."""
        self._ask("snapshot", name, seconds(timeout))

    def save(
        self, name: str | None = None, *, copies: int | None = None, timeout: Duration | None = None
    ) -> None:
        """Returns once `copies` nodes have the state that `open` resumes: by default two."""
        self._store("save", name, copies, timeout)

    def suspend(
        self, name: str | None = None, *, copies: int | None = None, timeout: Duration | None = None
    ) -> None:
        """Saves, and ends the guest."""
        self._store("save" if self._joined else "suspend", name, copies, timeout)

    def _store(
        self, method: str, name: str | None, copies: int | None, timeout: Duration | None
    ) -> None:
        copies = None if copies is None else at_least_one(copies, "copies")
        self._ask(method, name, copies, seconds(timeout))

    def reset(self, snapshot: str | None = None, *, timeout: Duration | None = None) -> None:
        """Rolls memory and disks back, to `snapshot` or to where this sandbox started."""
        if snapshot is None:
            self._call("reset", timeout=timeout)
        else:
            self._ask("reset", snapshot, seconds(timeout))

    def fork(self, count: int = 1, *, timeout: Duration | None = None) -> list[Sandbox]:
        """Running copies on the same node, which the caller closes."""
        arguments = self._address.sandbox_id, at_least_one(count, "count"), seconds(timeout)
        started = self._client.start("fork", *arguments)
        return [self.__new__(type(self))._adopt(self._client, address) for address in started]

"""What callers, the coordinator and the nodes tell each other."""

from __future__ import annotations

from dataclasses import dataclass

from .._values import Duration
from ..errors import NotFoundError
from ..host import Kvm
from ..options import Options
from ._calls import Actor

DEFAULT_IMAGE = "python"

PIECE_BYTES = 1 << 20
"""The most that one call carries of a snapshot, a file or a connection."""


class StaleError(NotFoundError):
    """A node's store was changed from outside, and no longer has what the coordinator noted."""


@dataclass(frozen=True)
class NodeInfo:
    id: str
    """As Ray knows it."""
    address: str
    kvm: Kvm
    cpus: int
    free_memory: int
    """How many bytes of guest memory it would still take."""
    sandboxes: int
    received_bytes: int
    """Of snapshots, from other nodes."""


@dataclass(frozen=True)
class Stored:
    """A snapshot or an image in a node's store."""

    name: str
    layers: tuple[str, ...]
    """They tell it from another of that name. Empty for the default image, which each node has."""
    cpus: int
    memory_bytes: int
    state: bytes
    """For `Store.check_restore`. Empty for an image."""


@dataclass(frozen=True)
class Request:
    """For a new sandbox."""

    client: str
    source: str | None
    options: Options
    memory_bytes: int | None
    timeout: float


@dataclass(frozen=True)
class Address:
    """Where a sandbox runs."""

    node: Actor
    node_id: str
    place: str
    sandbox_id: str


@dataclass(frozen=True)
class Hosted:
    """Stands for a stream or a socket, which stays on its node."""

    number: int


@dataclass(frozen=True)
class FilesOf:
    """Stands for `Sandbox.files.using(...)`."""

    user: str | None = None
    timeout: Duration | None = None

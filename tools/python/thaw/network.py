"""What a sandbox may reach, and the log of what it does."""

from __future__ import annotations

import ctypes
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from . import _structs, _values
from ._handle import Handle
from ._values import Size, StrPath, text

_WHOLE_HEADER = 1
_OBSERVE, _TAP_FD = 1, 2
_STREAM, _HOST_ONLY = 1, 2

AuditEvent = dict[str, Any]
"""One line of the log; docs/audit.md has the keys."""


@dataclasses.dataclass(frozen=True)
class Secret:
    """A value for one header of HTTPS requests to `host`. The guest's $`name` is a placeholder."""

    name: str
    host: str
    header: str = "Authorization"
    value: str | None = dataclasses.field(default=None, repr=False)
    """By default, this process's environment variable `name`."""
    whole_header: bool = False
    """Sets the header to the value in every request, with no placeholder."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Network:
    """thaw_network_options. docs/network.md describes the rules."""

    allow: Sequence[str] = ()
    secrets: Sequence[Secret] = ()
    publish: Sequence[int | str] = ()
    observe: bool = False
    deny: Sequence[str] = ()
    rate: Size | None = None
    resolver: str | None = None
    ca_file: StrPath | None = None
    proxy: str | None = dataclasses.field(default=None, repr=False)
    """A URL, or "" for none. By default, this process's $HTTPS_PROXY and $HTTP_PROXY."""
    no_proxy: str | Sequence[str] | None = None
    """The hosts to reach without it, as a list or with commas. By default, $NO_PROXY."""
    tap: str | int | None = None
    """A TAP device's name or descriptor, in place of all the above but `rate`."""
    address: str | None = None
    router: str | None = None
    dns: str | None = None


@dataclasses.dataclass(frozen=True)
class Audit:
    """thaw_audit_options."""

    path: StrPath | None = None
    stream: bool = False
    """Queues events for `Sandbox.read_event`."""
    host_only: bool = False
    max_size: Size | None = None


def _list(values: Sequence[int | str]) -> Any:
    if isinstance(values, str):
        raise TypeError(f"{values!r} must be in a list")
    return _values.strings(str(value) for value in values)


def _secrets(secrets: Sequence[Secret]) -> Any:
    pointers = (ctypes.POINTER(_structs.Secret) * (len(secrets) + 1))()
    for index, secret in enumerate(secrets):
        # Checked here, because the usual message would quote the value.
        if "\0" in (secret.value or ""):
            raise ValueError(f"the secret {secret.name} holds a NUL character")
        pointers[index] = ctypes.pointer(
            _structs.Secret(
                flags=_WHOLE_HEADER * secret.whole_header,
                name=text(secret.name),
                host=text(secret.host),
                header=text(secret.header),
                value=text(secret.value),
            )
        )
    return pointers


def network_to_native(network: Network) -> Any:
    tap, direct = network.tap, network.no_proxy
    # Checked here, because the usual message would quote the password.
    if "\0" in (network.proxy or ""):
        raise ValueError("the proxy's URL holds a NUL character")
    native = _structs.NetworkOptions(
        flags=_OBSERVE * network.observe | _TAP_FD * isinstance(tap, int),
        bytes_per_second=_values.size_limit(network.rate),
        allow=_list(network.allow),
        deny=_list(network.deny),
        secrets=_secrets(network.secrets),
        publish=_list(network.publish),
        resolver=text(network.resolver),
        ca_file=text(network.ca_file),
        proxy=text(network.proxy),
        no_proxy=text(direct if direct is None or isinstance(direct, str) else ",".join(direct)),
        tap=None if isinstance(tap, int) else text(tap),
        tap_fd=_values.number(tap, bits=31) if isinstance(tap, int) else 0,
        address=text(network.address),
        router=text(network.router),
        dns=text(network.dns),
    )
    return ctypes.pointer(native)


def audit_to_native(given: Audit | StrPath) -> Any:
    audit = given if isinstance(given, Audit) else Audit(given)
    native = _structs.AuditOptions(
        flags=_STREAM * audit.stream | _HOST_ONLY * audit.host_only,
        path=text(audit.path),
        max_bytes=_values.size_limit(audit.max_size),
    )
    return ctypes.pointer(native)


def read_event(sandbox: Handle, wait_ms: int) -> AuditEvent:
    event = _structs.AuditEvent()
    # An event's bytes are good only until the next read.
    with sandbox.reading, sandbox.use():
        sandbox.call("audit_read", wait_ms, ctypes.byref(event))
        parsed: AuditEvent = json.loads(event.json)
    return parsed

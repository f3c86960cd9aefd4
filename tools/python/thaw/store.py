"""Images, snapshots and named sandboxes on disk. Only a build, a reboot and a start need a VM."""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import enum
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from . import _native, _structs, _values
from ._handle import Handle, Resource
from ._transfer import Readable, Reading, Writable, Writing
from ._values import GUEST_TIMEOUT, Duration, Size, StrPath, from_text, text
from ._waiting import in_slices, interruptibly
from .errors import CorruptError, NotFoundError
from .host import Jail
from .options import Options, to_native
from .process import Command, to_argv

if TYPE_CHECKING:
    from typing import Unpack

_NO_LAYERS = Jail(0)
_STOP_DISCARD = 1
_SEND_STATE_ONLY, _SEND_UNCOMPRESSED = 1, 2
_RECEIVE_ISOLATED = 1
_IMAGE_REPLACE = 1


class Kind(enum.IntEnum):
    IMAGE = 1
    SNAPSHOT = 2
    SANDBOX = 3


class Damage(enum.IntEnum):
    """With HOST and MEMORY the disks are whole, and `Store.reboot` makes the name usable again."""

    NONE = 0
    HOST = 1
    """This host refused the last restore, as after a change of CPU."""
    MEMORY = 2
    DISK = 3
    STATE = 4


class RunState(enum.IntEnum):
    STOPPED = 0
    STARTED = 1
    LOST = 2
    """Its holder ended without saving it, and nobody has used it since."""


@dataclass(frozen=True)
class Holder:
    """thaw_holder_info. Times are in seconds."""

    asleep: bool
    holder_pid: int
    monitor_pid: int
    uptime: float
    private_memory_bytes: int
    save_every: float
    idle: float | None
    ports: Mapping[int, int]
    """The port of 127.0.0.1 for each published port of the guest."""


def _holder(found: _structs.HolderInfo) -> Holder:
    count = found.port_count
    return Holder(
        asleep=bool(found.asleep),
        holder_pid=found.holder_pid,
        monitor_pid=found.monitor_pid,
        uptime=found.uptime_ms / 1000,
        private_memory_bytes=found.private_memory_bytes,
        save_every=found.save_interval_ms / 1000,
        idle=found.idle_ms / 1000 or None,
        ports=dict(zip(found.guest_ports[:count], found.host_ports[:count], strict=True)),
    )


@dataclass(frozen=True)
class Entry:
    name: str
    kind: Kind | None
    """None when the entry is too damaged to tell."""
    in_use: bool
    damaged: bool
    cpus: int
    memory_bytes: int
    disk_bytes: int
    stored_bytes: int
    saved_at: int
    damage: Damage = Damage.NONE
    required_jail: Jail = _NO_LAYERS
    run_state: RunState = RunState.STOPPED


def _entry(found: _structs.Entry) -> Entry:
    return Entry(
        name=from_text(found.name),
        kind=Kind(found.kind) if found.kind else None,
        in_use=bool(found.in_use),
        damaged=bool(found.damaged),
        cpus=found.cpus,
        memory_bytes=found.memory_bytes,
        disk_bytes=found.disk_bytes,
        stored_bytes=found.stored_bytes,
        saved_at=found.saved_at,
        damage=Damage(found.damage),
        required_jail=Jail(found.required_jail),
        run_state=RunState(found.run_state),
    )


@dataclass(frozen=True)
class Verification:
    name: str
    damage: Damage
    problem: str
    """The damage and its remedy, or empty."""
    checked_bytes: int
    unchecked_layers: int
    """Those of format version 1, which has no checksums."""


def _verification(found: _structs.Verification) -> Verification:
    return Verification(
        name=from_text(found.name),
        damage=Damage(found.damage),
        problem=from_text(found.problem),
        checked_bytes=found.checked_bytes,
        unchecked_layers=found.unchecked_layers,
    )


@dataclass(frozen=True)
class Space:
    """Room on the host's disk. A file that several names share counts once."""

    templates: int
    used_bytes: int
    own_bytes: int
    """What removing it would free."""
    prunable_bytes: int


def _setting(found: _structs.Setting) -> tuple[str, list[str] | str | int]:
    text_or_number = from_text(found.text) if found.text is not None else int(found.number)
    return from_text(found.name), _values.from_strings(found.words) or text_or_number


class Store(Resource):
    """The folder at `path`: by default $THAW_HOME, or thaw in the XDG data directory.

    `progress` is told about slow work, a line at a time, possibly on another thread. A `timeout`
    is how long to wait for a named sandbox that someone has open.
    """

    def __init__(
        self, path: StrPath | None = None, *, progress: Callable[[str], object] | None = None
    ) -> None:
        options = _structs.StoreOptions(path=text(path))
        if progress:
            options.progress = _forward_to(progress)
        self._handle = Handle("store")
        _native.call("store_open", ctypes.byref(options), self._handle.out)

    @property
    def path(self) -> Path:
        return Path(from_text(self._handle.get("store_path")))

    def list(self) -> builtins.list[Entry]:
        visit, entries = _native.collector(_structs.Entry, _entry)
        self._handle.wait("store_list", visit, None)
        return entries

    def stat(self, name: str) -> Entry:
        found = _structs.Entry()
        self._handle.call("store_stat", text(name), ctypes.byref(found))
        return _entry(found)

    def __contains__(self, name: str) -> bool:
        try:
            self.stat(name)
        except NotFoundError:
            return False
        return True

    def label(self, name: str, key: str) -> str:
        """What `Sandbox.set_label` stored."""
        value = ctypes.c_void_p()
        self._handle.call("store_label", text(name), text(key), ctypes.byref(value))
        return from_text(_native.take_bytes(value))

    def settings(
        self, name: str, *, timeout: Duration | None = None
    ) -> dict[str, builtins.list[str] | str | int]:
        """What is stored with `name`, under the keys of `thaw inspect`."""
        visit, found = _native.collector(_structs.Setting, _setting)
        self._handle.wait("store_settings", text(name), visit, None, _values.timeout(timeout))
        return dict(found)

    def space(self, name: str | None = None) -> Space:
        """Of one name with its templates, or of the whole store."""
        found = _structs.Space()
        self._handle.wait("store_space", text(name), ctypes.byref(found))
        return Space(found.templates, found.used_bytes, found.own_bytes, found.prunable_bytes)

    def prune(self) -> None:
        """Removes all templates, which the next start makes again."""
        self._handle.wait("store_prune")

    def rename(self, name: str, new_name: str, *, timeout: Duration | None = None) -> None:
        self._in_turn("store_rename", timeout, name, new_name)

    def remove(self, name: str, *, timeout: Duration | None = None) -> None:
        """Whatever was made from `name`, stored or running, is unharmed."""
        self._in_turn("store_remove", timeout, name)

    def snapshot(self, sandbox: str, name: str, *, timeout: Duration | None = None) -> None:
        self._in_turn("store_snapshot", timeout, sandbox, name)

    def fork(self, sandbox: str, name: str, *, timeout: Duration | None = None) -> None:
        self._in_turn("store_fork", timeout, sandbox, name)

    def reset(
        self, sandbox: str, snapshot: str | None = None, *, timeout: Duration | None = None
    ) -> None:
        """Rolls back to `snapshot`, or to the state in which the sandbox got its name."""
        self._in_turn("store_reset", timeout, sandbox, snapshot)

    def reboot(self, name: str, **options: Unpack[Options]) -> None:
        """Boots a sandbox or a snapshot from its disks, and stores it under the same name.

        Its processes are lost, and all else is kept. After a failure it is as it was.
        """
        self._handle.wait("store_reboot", text(name), to_native(None, options))

    def start(
        self, name: str, *, save_every: Duration | None = None, **options: Unpack[Options]
    ) -> None:
        """Keeps a named sandbox running in a process of its own, which outlives this one.

        It is saved every minute, or as often as `save_every` says, if it has changed.
        """
        native = _structs.HolderOptions(
            save_interval_ms=_values.time_limit(save_every), sandbox=to_native(None, options)
        )
        self._handle.wait("store_start", text(name), ctypes.byref(native))

    def stop(self, name: str, *, discard: bool = False, timeout: Duration | None = None) -> None:
        """Saves a started sandbox, unless its work is to be discarded, and ends it."""
        flags = _STOP_DISCARD if discard else 0
        self._handle.wait("store_stop", text(name), flags, _values.timeout(timeout))

    def holder(self, name: str, *, timeout: Duration | None = GUEST_TIMEOUT) -> Holder:
        """The figures of a started sandbox, without waking it; or NotFoundError."""
        found = _structs.HolderInfo()
        self._handle.wait("store_holder", text(name), _values.timeout(timeout), ctypes.byref(found))
        return _holder(found)

    def add_image(
        self,
        name: str,
        source: StrPath,
        *,
        env: Mapping[str, str] | None = None,
        workdir: StrPath | None = None,
        user: str | None = None,
        setup: Command | None = None,
        setup_options: Options | None = None,
        start: Command | None = None,
        ready: Command | None = None,
        ready_port: int | None = None,
        ready_timeout: Duration | None = None,
        warm: Command | None = None,
        dockerfile: StrPath | None = None,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        max_size: Size | None = None,
        replace: bool = False,
        timeout: Duration | None = None,
    ) -> None:
        """Stores a container image or a root file system, as `thaw image add` does.

        With `dockerfile`, `source` is the build's context. `setup_options` holds the keywords of
        `Sandbox` for the guests that build it and that run `setup`.
        """
        native = _structs.ImageOptions(
            max_bytes=_values.size_limit(max_size),
            timeout_ms=_values.time_limit(timeout),
            env=_values.environment(env),
            workdir=text(workdir),
            user=text(user),
            setup=None if setup is None else to_argv(setup),
            setup_sandbox=to_native(None, setup_options or {}),
            start=None if start is None else to_argv(start),
            ready=None if ready is None else to_argv(ready),
            ready_port=_values.number(ready_port or 0),
            ready_timeout_ms=_values.time_limit(ready_timeout),
            dockerfile=text(dockerfile),
            build_args=_values.environment(build_args),
            build_target=text(target),
            warm=None if warm is None else to_argv(warm),
            flags=_IMAGE_REPLACE * replace,
        )
        self._handle.wait("image_add", text(name), text(source), ctypes.byref(native))

    def export_file(
        self, name: str, path: StrPath, *, disk_only: bool = False, timeout: Duration | None = None
    ) -> None:
        """`disk_only` leaves out the memory, which may be damaged, and so exports an image."""
        self._in_turn("store_export_disks" if disk_only else "store_export", timeout, name, path)

    def import_file(self, path: StrPath, name: str) -> None:
        self._handle.wait("store_import", text(path), text(name))

    def layers(self, *names: str) -> builtins.list[str]:
        """The layers of `names`, or of the whole store, for another store's `send`."""
        memory = ctypes.c_void_p()
        chosen = _values.strings(names) if names else None
        self._handle.wait("store_layers", chosen, ctypes.byref(memory))
        return from_text(_native.take_bytes(memory)).split()

    def send(
        self,
        name: str,
        file: Writable,
        *,
        without: Iterable[str] = (),
        state_only: bool = False,
        compress: bool = True,
        timeout: Duration | None = None,
    ) -> int:
        """Writes a stream for another store's `receive`, and returns its length.

        `without` is that store's `layers()`. With `state_only` it does only for `check_restore`.
        """
        listed = text(without if isinstance(without, str) else "\n".join(without))
        flags = _SEND_STATE_ONLY * state_only | _SEND_UNCOMPRESSED * (not compress)
        with Writing(file) as end:
            arguments = text(name), listed, flags, end.callback, None

            def attempt(wait_ms: int) -> None:
                self._handle.call("store_send", *arguments, wait_ms)

            interruptibly(lambda: in_slices(attempt, timeout))
        return end.moved

    def receive(self, name: str, file: Readable, *, isolated: bool = False) -> None:
        """Reads a stream or an export to its end, checks it, and only then stores it.

        One that is `isolated` shares no layer with anything else, as after `import_file`.
        """
        flags = _RECEIVE_ISOLATED * isolated
        with Reading(file) as end:
            self._handle.wait("store_receive", text(name), flags, end.callback, None)

    def check_restore(self, file: Readable, *, timeout: Duration | None = GUEST_TIMEOUT) -> None:
        """Raises what a restore on this host would, from the start of a stream or an export."""
        with Reading(file) as end:
            self._handle.wait("store_check_restore", end.callback, None, _values.timeout(timeout))

    def verify(
        self, *names: str, check: bool = True, timeout: Duration | None = None
    ) -> builtins.list[Verification]:
        """Compares all layers of `names`, or of the whole store, with their checksums.

        Damage raises CorruptError, unless `check` is false.
        """
        visit, results = _native.collector(_structs.Verification, _verification)
        chosen = _values.strings(names) if names else None
        try:
            self._handle.wait("store_verify", chosen, visit, None, _values.timeout(timeout))
        except CorruptError:
            if check:
                raise
        return results

    @contextlib.contextmanager
    def lock(self, name: str, *, timeout: Duration | None = None) -> Iterator[None]:
        """Holds a named sandbox's lock without opening it."""
        fd = ctypes.c_int32(-1)
        try:
            in_slices(
                lambda ms: self._handle.call("store_lock", text(name), ms, ctypes.byref(fd)),
                timeout,
            )
            yield
        finally:
            if fd.value >= 0:
                os.close(fd.value)

    def _in_turn(self, function: str, timeout: Duration | None, *names: StrPath | None) -> None:
        def attempt(wait_ms: int) -> None:
            self._handle.call(function, *map(text, names), wait_ms)

        interruptibly(lambda: in_slices(attempt, timeout))


# Sandboxes and pools may outlive their Store object and still report, so these are never freed.
_progress_callbacks: list[object] = []


def _forward_to(progress: Callable[[str], object]) -> object:
    def forward(_: int | None, message: int) -> None:
        progress(from_text(ctypes.string_at(message)))

    _progress_callbacks.append(callback := _structs.Callback(forward))
    return callback

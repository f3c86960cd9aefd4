"""A workspace for Pydantic AI: `pip install 'thaw[pydantic-ai]'`.

Each workspace is a named sandbox that keeps running, so any process can attach to it by its ref.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import posixpath
import re
import threading
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_ai.workspaces.protocol import validate_timeout

import thaw
from thaw import aio

from ._files import os_errors, refuse_special_file

if TYPE_CHECKING:
    from typing import Unpack

_PROVIDER = "thaw"
_NAME_PREFIX = "pydantic-ai-"
_NAME = re.compile(rf"{_NAME_PREFIX}[0-9a-f]{{32}}")
_SLEEP_AFTER = "10m"
_MAX_OUTPUT_BYTES = 64 << 20


class ThawBackend:
    """Makes a sandbox of `source` at its first use, or attaches to the one that `ref` names.

    The keywords are those of `thaw.Sandbox`. The sandbox lasts until `destroy`.
    """

    def __init__(
        self,
        source: str | None = None,
        *,
        ref: WorkspaceRef | None = None,
        store: thaw.Store | None = None,
        **options: Unpack[thaw.Options],
    ) -> None:
        # A ref may come from a client's message history, and must not reach other sandboxes.
        if ref is not None and (ref.provider != _PROVIDER or not _NAME.fullmatch(ref.id)):
            raise ValueError(f"{ref} does not name one of thaw's workspaces")
        self._source = source
        self._ref = ref
        self._store = store
        self._options = options
        self._sandbox: thaw.Sandbox | None = None
        self._connecting = threading.Lock()

    @property
    def ref(self) -> WorkspaceRef | None:
        """Its `id` is the sandbox's name."""
        return self._ref

    async def destroy(self) -> None:
        """Ends the sandbox, and removes it from the store."""
        await asyncio.to_thread(self._destroy)

    async def working_dir(self) -> str:
        return await self.realpath(".")

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("give a string with shell=True, or a list of arguments without it")
        validate_timeout(timeout)
        async with self._connected() as sandbox:
            result = await sandbox.run(
                command, env=env, timeout=timeout, max_output=_MAX_OUTPUT_BYTES
            )
        stdout, stderr = result.stdout, result.stderr
        if result.end is thaw.End.TIMEOUT:
            message = f"the command was killed after {timeout} s"
            raise WorkspaceTimeoutError(message, stdout=stdout, stderr=stderr)
        if result.end is thaw.End.OUTPUT_LIMIT:
            message = f"the command was killed after {_MAX_OUTPUT_BYTES} bytes of output"
            raise WorkspaceOutputLimitError(
                message, limit=_MAX_OUTPUT_BYTES, stdout=stdout, stderr=stderr
            )
        return CommandResult(exit_code=result.status, stdout=stdout, stderr=stderr)

    async def read_bytes(self, path: str) -> bytes:
        async with self._files(path) as files:
            refuse_special_file(await files.stat(path, follow_symlinks=True), path)
            return await files.read_bytes(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._files(path) as files:
            await files.write(path, data, parents=True)

    async def stat(self, path: str) -> FileEntry:
        async with self._files(path) as files:
            return _entry(path, await files.stat(path, follow_symlinks=True))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        async with self._files(path) as files:
            listed = await files.list(path)
        return [await self._follow(posixpath.join(path, info.name), info) for info in listed]

    async def make_dir(self, path: str) -> None:
        async with self._files(path) as files:
            await files.mkdir(path, parents=True, exist_ok=True)

    async def remove(self, path: str) -> None:
        async with self._files(path) as files:
            if (await files.stat(path)).is_dir:
                workdir = PurePosixPath(await files.realpath())
                if workdir.is_relative_to(await files.realpath(path)):
                    raise ValueError(f"{path} holds the working directory, and is not removed")
            await files.remove(path, recursive=True)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    async def realpath(self, path: str) -> str:
        async with self._files(path) as files:
            return await files.realpath(path)

    async def _follow(self, path: str, info: thaw.FileInfo) -> FileEntry:
        """A link that leads nowhere is listed as itself."""
        if info.link_target is not None:
            with contextlib.suppress(OSError):
                return await self.stat(path)
        return _entry(path, info)

    @contextlib.asynccontextmanager
    async def _files(self, path: str) -> AsyncIterator[aio.Files]:
        async with self._connected() as sandbox:
            with os_errors(path):
                yield sandbox.files

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[aio.Sandbox]:
        sandbox = await asyncio.to_thread(self._connect)
        try:
            yield aio.Sandbox(sandbox)
        except (thaw.StoppedError, thaw.MonitorError, thaw.DisconnectedError) as error:
            raise WorkspaceUnavailableError(str(error)) from error

    def _connect(self) -> thaw.Sandbox:
        """On a thread, so that a caller that is cancelled cannot lose a new sandbox's ref."""
        with self._connecting:
            if self._sandbox is None or not self._sandbox.alive:
                store = self._store or thaw.Store()
                self._ref = self._ref or self._create(store)
                self._sandbox = self._join(store, self._ref.id)
            return self._sandbox

    def _create(self, store: thaw.Store) -> WorkspaceRef:
        name = _NAME_PREFIX + uuid.uuid4().hex
        with thaw.Sandbox(self._source, store=store, **self._options) as sandbox:
            sandbox.suspend(name)
        return WorkspaceRef(provider=_PROVIDER, id=name)

    def _join(self, store: thaw.Store, name: str) -> thaw.Sandbox:
        options = self._options
        try:
            with contextlib.suppress(thaw.ExistsError):
                store.start(
                    name,
                    network=options.get("network"),
                    audit=options.get("audit"),
                    idle=options.get("idle", _SLEEP_AFTER),
                )
            return thaw.Sandbox.join(name, store=store)
        except thaw.NotFoundError as error:
            raise WorkspaceUnavailableError(str(error)) from error

    def _destroy(self) -> None:
        with self._connecting:
            if self._ref is not None:
                store = self._store or thaw.Store()
                with contextlib.suppress(thaw.NotFoundError):
                    store.stop(self._ref.id, discard=True)
                with contextlib.suppress(thaw.NotFoundError):
                    store.remove(self._ref.id)


def _entry(path: str, info: thaw.FileInfo) -> FileEntry:
    size = info.size if info.is_file else None
    return FileEntry(name=posixpath.basename(path), path=path, is_dir=info.is_dir, size=size)


@dataclasses.dataclass
class ThawWorkspace(AbstractCapability[Any]):
    """Gives each conversation of an agent its own sandbox, which later runs find again."""

    source: str | None = None
    options: thaw.Options = dataclasses.field(default_factory=thaw.Options)
    store: thaw.Store | None = None

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> ThawBackend | None:
        if ref is not None and ref.provider != _PROVIDER:
            return None
        return ThawBackend(self.source, ref=ref, store=self.store, **self.options)
